"""The scenario `surrogacy`, and its variants with a hidden confounder and with a covariate shift."""

from dataclasses import replace
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field, model_validator

from causalarena import Context, NotApplicable, Sample, Scenario
from causalarena.problems import BeforeAfter, Group
from causalarena_scenarios.before_after.process import PROCESSES, SPANS, Process, ShiftedTreatment, Treatment
from causalarena_scenarios.before_after.sampling import (
    draw_cohort,
    draw_paths,
    figures_against_training,
    label,
    label_by_risk,
)
from causalarena_scenarios.before_after.truth import Subgroup, population_att

Correlation = Annotated[float, Field(ge=0, le=1)]
Learner = Literal["sklearn", "grid", "xgboost", "linear"]
Rule = Annotated[str, AfterValidator(lambda rule: str(Subgroup.parse(rule)))]


class Surrogacy(Scenario[BeforeAfter]):
    """A randomised treatment, seen through measurements that may miss its effect.

    Each person's outcome depends on a hidden state with two coordinates, each of which is measured. Treatment moves
    only the first. So `rho_x1` sets how much of the effect the predictions show, while `rho_x2` changes how accurate
    they are and nothing else.
    """

    name = "surrogacy"
    estimands = ("att", "catt")
    shared_across: ClassVar[tuple[str, ...]] = (
        *("labeled_fraction", "controls", "truth", "n", "subgroup", "checks", "effect", "n_labeled", "labels"),
        *("known_probabilities", "cluster_size", "prediction_shift", "prediction_scale", "irrelevant", "measurements"),
    )
    easy_case: ClassVar = {"learner": "linear", "n": 2000, "labeled_fraction": 0.3, "n_train": 200, "n_holdout": 42}

    dynamics: Literal["linear", "nonlinear"] = "linear"
    """How each latent coordinate z changes in a step: to 1.01 z, or if nonlinear to 0.85 z + 0.25 tanh z."""
    rho_x1: Correlation = 1.0
    """How well the first coordinate, which treatment moves, is measured: from 0, all noise, to 1, without noise."""
    rho_x2: Correlation = 1.0
    """How well the second coordinate is measured: from 0, all noise, to 1, without noise."""
    labeled_fraction: Annotated[float, Field(gt=0, le=1)] = 0.05
    """The share of the treated whose outcome is known. At least 2 people are labelled."""
    controls: Literal["all", "matched"] = "all"
    """Whether the controls are all the untreated, or only as many as there are labelled treated people."""
    truth: Literal["population", "sample"] = "population"
    """Whether the true `att` is that of the population, or that of the treated people in this sample."""
    learner: Learner = "sklearn"
    """The surrogate's model: boosted trees (`sklearn`, `xgboost`, or our faster `grid`), or a wrong `linear` one."""
    n: Annotated[int, Field(ge=50, le=10_000_000)] = 10_000
    """The number of people in the study, treated or not."""
    n_train: Annotated[int, Field(ge=10, le=1_000_000)] = 20_000
    """The number of people that the surrogate is trained on. Each is followed over time and gives 42 training rows."""
    n_holdout: Annotated[int, Field(ge=2)] = 5_000
    """The number of training rows that are held out to score the surrogate."""
    outcome: Literal["quadratic", "heavy-tailed", "binary", "rare", "skewed"] = "quadratic"
    """The outcome: quadratic with normal noise, wavy with heavy tails, a common or a rare event, or log-normal."""
    subgroup: Rule | None = None
    """A rule on a first measurement, such as `x2 > 0`, that restricts the data and the truth to a subgroup."""
    checks: bool = False
    """Whether to add the figures of the assumption checks to the diagnostics."""
    effect: Annotated[float, Field(ge=-2, le=2)] = 1.0
    """A factor on how far treatment moves the first coordinate. With 0 it has no effect."""
    n_labeled: Annotated[int, Field(ge=2)] | None = None
    """The number of labelled treated people, in place of `labeled_fraction`."""
    labels: Literal["random", "risk", "top"] = "random"
    """Whom labels favour: nobody, people with a higher later prediction, or the quarter with the highest."""
    known_probabilities: bool = False
    """Whether the data hold each treated person's probability of being labelled."""
    cluster_size: Annotated[int, Field(ge=1)] = 1
    """The number of people in a cluster, who share their treatment and half the variance of their latent state."""
    prediction_shift: Annotated[float, Field(ge=-1000, le=1000)] = 0.0
    """A constant that is added to every prediction."""
    prediction_scale: Annotated[float, Field(gt=0, le=1000)] = 1.0
    """A factor on every prediction, applied before the shift."""
    irrelevant: Annotated[int, Field(ge=0, le=100)] = 0
    """The number of added covariates, which are coin flips that bear on nothing."""
    measurements: bool = True
    """Whether estimators see the measurements, or only the predictions and the added covariates."""

    @model_validator(mode="after")
    def _leaves_rows_to_train_on(self) -> Self:
        if self.n_holdout > (most := self.n_train * len(SPANS) // 2):
            raise ValueError(
                f"n_holdout is {self.n_holdout}, but n_train = {self.n_train} allows at most {most}, half its rows"
            )
        return self

    @model_validator(mode="after")
    def _has_enough_clusters(self) -> Self:
        if self.cluster_size > (most := self.n // 10):
            raise ValueError(f"cluster_size is {self.cluster_size}, but n = {self.n} allows at most {most}, a tenth")
        return self

    def process(self) -> Process:
        return PROCESSES[self.outcome](self.dynamics, (self.rho_x1, self.rho_x2), confounding=0.0)

    def treatment(self) -> Treatment:
        return Treatment(bump=0.5 * self.effect)

    def simulate(self, context: Context) -> Sample[BeforeAfter]:
        training = (self.learner, self.n_train, self.n_holdout)
        clusters = (self.cluster_size,) if self.cluster_size > 1 else ()  # The arguments seed the step.
        cohort = context.shared(draw_cohort, self.process(), self.treatment(), self.n, training, *clusters)
        if not len(cohort.treated):
            raise NotApplicable("nobody was treated")
        treated, n_labeled = self._label(context, cohort.treated)
        controls = cohort.untreated[:n_labeled] if self.controls == "matched" else cohort.untreated
        effects, catt, diagnostics = cohort.effects, cohort.catt, cohort.diagnostics
        if self.checks:
            everyone = BeforeAfter(cohort.treated, cohort.untreated)
            diagnostics |= context.shared(figures_against_training, everyone, self.process())

        if subgroup := self._subgroup():
            inside = subgroup.holds(treated.x_pre)
            if not inside.any():
                raise NotApplicable(f"no treated person has {subgroup}")
            treated, effects, catt = treated.where(inside), effects[inside], catt[inside]
            controls = controls.where(subgroup.holds(controls.x_pre))

        att = effects.mean() if self.truth == "sample" else population_att(self.process(), self.treatment(), subgroup)
        data = BeforeAfter(self._as_shown(context, treated), self._as_shown(context, controls))
        return Sample(data, {"att": att, "catt": catt}, diagnostics)

    def _label(self, context: Context, everyone: Group) -> tuple[Group, int]:
        """Return the treated with most outcomes hidden, and the number that are expected to remain."""
        n = len(everyone)
        treated, n_labeled = label(everyone, min(self.n_labeled / n, 1) if self.n_labeled else self.labeled_fraction)
        if self.labels == "random":
            treated = replace(treated, label_probability=np.full(n, min(n_labeled / n, 1)))
        else:
            treated = label_by_risk(context.rng, everyone, n_labeled, self.labels)
        return treated if self.known_probabilities else replace(treated, label_probability=None), n_labeled

    def _as_shown(self, context: Context, group: Group) -> Group:
        """Return the measurements and predictions that estimators get."""
        if not self.measurements:
            group = replace(group, x_pre=group.x_pre[:, :0], x_post=group.x_post[:, :0])
        if self.irrelevant:
            flips = context.rng.integers(2, size=(len(group), self.irrelevant))
            group = replace(group, x_pre=np.hstack([group.x_pre, flips]), x_post=np.hstack([group.x_post, flips]))
        pre, post = (self.prediction_scale * x + self.prediction_shift for x in (group.pred_pre, group.pred_post))
        return replace(group, pred_pre=pre, pred_post=post)

    def oracle(self, context: Context) -> dict[str, float]:
        """Find the mean effect on 2,000,000 simulated people. The mean of `catt` over the treated is `att`."""
        paths = draw_paths(context.rng, self.process(), self.treatment(), 2_000_000)
        inside = subgroup.holds(paths.x_pre) if (subgroup := self._subgroup()) else np.True_
        return dict.fromkeys(self.estimands, paths.effect[paths.treated & inside].mean())

    def violates(self) -> dict[str, str]:
        broken = {"an exact model": "the model is fitted to a finite sample, and may have the wrong form"}
        if self.rho_x1 < 1 and self.effect:
            broken["full mediation"] = "the measurements show only part of the effect"
        if min(self.rho_x1, self.rho_x2) < 1:
            broken |= dict.fromkeys(("Markov sufficiency", "baseline sufficiency"), "the measurements are noisy")
        if not self.measurements and (self.dynamics, self.learner) != ("linear", "linear"):
            broken |= dict.fromkeys(("Markov sufficiency", "baseline sufficiency"), "the measurements are hidden")
        return broken

    def _subgroup(self) -> Subgroup | None:
        return Subgroup.parse(self.subgroup) if self.subgroup else None


class Confounded(Surrogacy):
    """As `surrogacy`, with a hidden cause of both treatment and the outcome.

    The hidden cause acts through the second coordinate, so the measurements reveal it only when `rho_x2` is 1.
    """

    name = "confounded"
    shared_across = (*Surrogacy.shared_across, "as_published")

    as_published: bool = False
    """Whether treated people's first coordinate restarts from zero, as in the paper's tables but not its text."""

    def process(self) -> Process:
        return replace(super().process(), confounding=0.5)

    def treatment(self) -> Treatment:
        return Treatment(bump=(0.8 if self.dynamics == "linear" else 0.5) * self.effect, reset=self.as_published)

    def violates(self) -> dict[str, str]:
        broken = super().violates() | {"equal baselines": "the confounder makes the groups differ at baseline"}
        if self.rho_x2 < 1:
            broken["no hidden confounding"] = "the measurements show only part of the confounder"
        if not self.measurements:
            reason = "the predictions show only part of the confounder"
            broken |= dict.fromkeys(("no hidden confounding", "like measurement errors"), reason)
        if self.as_published:
            broken["linear later odds"] = "the restart leaves the treated people's later measurements far less spread"
        return broken


class CovariateShift(Surrogacy):
    """As `surrogacy`, but the treated start with higher measurements than the controls.

    The measurements relate to the latent state in the same way in both groups, so weighting the controls removes the
    bias. The default learner is wrong on purpose: a good surrogate has the same mean error everywhere, and then even
    the unweighted `ppi` is unbiased.
    """

    name = "covariate-shift"
    shared_across = (*Surrogacy.shared_across, "shift")

    learner: Learner = "linear"
    """The surrogate's model: boosted trees (`sklearn`, `xgboost`, or our faster `grid`), or a wrong `linear` one."""
    shift: Annotated[float, Field(ge=-2, le=2)] = 0.4
    """How much higher the treated people's first measurements are, in SDs."""

    def treatment(self) -> Treatment:
        return ShiftedTreatment(bump=0.5 * self.effect, shift=self.shift)

    def violates(self) -> dict[str, str]:
        broken = super().violates()
        if self.shift:
            broken["equal baselines"] = "the groups' baselines are shifted apart"
        if self.shift and min(self.rho_x1, self.rho_x2) < 1:
            broken["like measurement errors"] = "part of the shift is in the treated people's errors of measurement"
        # Treatment follows the sum of the measurements. Only a linear model of two like ones predicts by that sum.
        if self.shift and not self.measurements and (self.learner != "linear" or self.rho_x1 != self.rho_x2):
            broken["no hidden confounding"] = "the predictions show only part of the shift"
        return broken
