"""The declarations of the problem `point`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from causalarena.base import Estimand
from causalarena.exhibits import Exhibit
from causalarena.problems.base import AssumptionCheck, Problem, Study
from causalarena.problems.clusters import draw_clusters
from causalarena.problems.point import assumptions
from causalarena.problems.point.data import Point

if TYPE_CHECKING:
    from causalarena.tables import TableReader


class PointProblem(Problem[Point]):
    """The effect of one binary treatment on an outcome, adjusted for covariates.

    The table has one row per unit, such as a person. The outcome is a number, or yes and no.
    """

    name = "point"
    estimands = (
        Estimand("ate", "the average effect of treatment in the population that the rows come from", mean_of="cate"),
        Estimand("att", "the average effect in the treated part of that population"),
        Estimand("satt", "the average effect on the very units that are treated in this table"),
        Estimand("cate", "the average effect on units with the same covariates; shown as its mean over the rows"),
    )
    roles = ("treatment", "outcome")
    optional_roles = ("id", "cluster")
    covariate_roles = ("cluster",)
    default_estimators = ("adaptive",)
    untestable = {
        "No hidden confounding": "The covariates must hold every common cause of treatment and the outcome, and "
        "nothing that treatment itself affects.",
        "No interference": "One unit's treatment must not change another's outcome.",
    }
    scaffolds = Path(__file__).with_name("templates")

    def read(self, reader: "TableReader") -> Study[Point]:
        from causalarena.problems.point.reading import read_point  # it imports pandas, which workers never need

        return read_point(reader)

    def subgroup(self, data: Point, rows: np.ndarray) -> Point:
        return data.take(rows)

    def resample(self, data: Point, size: int, rng: np.random.Generator) -> tuple[Point, np.ndarray]:
        """Draw whole clusters, or else units within each arm."""
        if data.cluster is not None:
            rows, cluster = draw_clusters(data.cluster, data.treated, rng)
            return replace(data.take(rows), cluster=cluster, source=data.cluster[rows]), rows
        arms = np.flatnonzero(data.treated), np.flatnonzero(~data.treated)
        rows = np.sort(np.concatenate([rng.choice(arm, len(arm)) for arm in arms]))
        return replace(data.take(rows), source=rows), rows

    def check(self, data: Point, seed: int) -> list[AssumptionCheck]:
        return assumptions.checks(data)

    def explain(self, data: Point) -> list[Exhibit]:
        return assumptions.exhibits(data)
