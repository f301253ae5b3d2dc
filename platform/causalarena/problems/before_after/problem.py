"""The declarations of the problem `before-after`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from causalarena.base import Estimand
from causalarena.exhibits import Histogram
from causalarena.problems.base import AssumptionCheck, Names, Problem, Study
from causalarena.problems.before_after.assumptions import TITLES, check_assumptions
from causalarena.problems.before_after.data import BeforeAfter
from causalarena.problems.clusters import draw_clusters

if TYPE_CHECKING:
    from causalarena.tables import TableReader


class BeforeAfterProblem(Problem[BeforeAfter]):
    """The effect on the treated, from predictions of their outcome.

    The table has one row per person, and the outcome is empty where the person is unlabelled.
    """

    name = "before-after"
    estimands = (
        Estimand(
            "att", "the average effect of treatment on the outcome of those who were treated, in the outcome's unit"
        ),
        Estimand("catt", "the effect on a treated person, given their baseline; shown as its mean over the treated"),
    )
    roles = ("treated", "pred_pre", "pred_post", "outcome")
    optional_roles = ("id", "cluster", "label_probability")
    covariate_roles = ("pred_pre", "cluster")
    untestable = {
        "Comparability": "Given the baseline measurements, the treated would have fared as the controls did, "
        "untreated.",
        "Ignorable labels": "Among people with the same predictions, or the same label_probability if that is given, "
        "whose outcome was measured must not depend on that outcome.",
        "A separate model": "Nobody in this table may be among those on whom the predicting model was trained.",
    }
    scaffolds = Path(__file__).with_name("templates")

    pre: Names = ()
    """The measurements behind pred_pre."""
    post: Names = ()
    """The measurements behind pred_post."""

    def read(self, reader: "TableReader") -> Study[BeforeAfter]:
        from causalarena.problems.before_after.reading import read_before_after  # it imports pandas

        return read_before_after(reader, self.pre, self.post)

    def subgroup(self, data: BeforeAfter, rows: np.ndarray) -> BeforeAfter:
        """The rows are the treated, and then the controls."""
        treated = rows < len(data.treated)
        return BeforeAfter(data.treated[rows[treated]], data.controls[rows[~treated] - len(data.treated)])

    def resample(self, data: BeforeAfter, size: int, rng: np.random.Generator) -> tuple[BeforeAfter, np.ndarray]:
        """The numbers of labelled and unlabelled people in each arm are set by design, and so are kept.

        Clusters are drawn whole, and the numbers that hold the treated, controls or both are kept instead.
        """
        if data.treated.cluster is not None and data.controls.cluster is not None:
            everyone = np.append(data.treated.cluster, data.controls.cluster)
            drawn, cluster = draw_clusters(everyone, np.arange(size) < len(data.treated), rng)
            people = self.subgroup(data, drawn)
            treated, controls = np.split(cluster, [len(people.treated)])
            return BeforeAfter(
                replace(people.treated, cluster=treated), replace(people.controls, cluster=controls)
            ), drawn
        unlabeled = np.isnan(np.append(data.treated.outcome, data.controls.outcome))
        stratum = 2 * (np.arange(size) >= len(data.treated)) + unlabeled
        strata = [np.flatnonzero(stratum == kind) for kind in range(4)]
        drawn = np.concatenate([rng.choice(rows, len(rows)) for rows in strata if len(rows)])
        return self.subgroup(data, drawn), drawn

    def check(self, data: BeforeAfter, seed: int) -> list[AssumptionCheck]:
        return [replace(check, name=TITLES[check.name]) for check in check_assumptions(data, seed=seed)]

    def explain(self, data: BeforeAfter) -> list[Histogram]:
        caption = (
            "The predictions from before treatment. Where the arms differ, the controls stand for the treated poorly."
        )
        arms = {"controls": data.controls.pred_pre, "treated": data.treated.pred_pre}
        return [Histogram("Overlap", caption, "pred_pre", arms)]
