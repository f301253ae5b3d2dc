import math
from dataclasses import replace
from functools import cache
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from causalarena import Context, Sample, Scenario
from causalarena.problems import BeforeAfter
from causalarena_scenarios.before_after.cohort import draw_cohort, draw_paths
from causalarena_scenarios.before_after.process import Process, Treatment, population_att
from causalarena_scenarios.before_after.surrogate import SPANS

Correlation = Annotated[float, Field(ge=0, le=1)]
known_att = cache(population_att)


class Surrogacy(Scenario[BeforeAfter]):
    """A randomised treatment, seen through measurements that may miss its effect.

    Treatment moves the first latent coordinate only. So `rho_x1` sets how good a surrogate the predictions
    are, while `rho_x2` changes how accurate they are and nothing else.
    """

    name = "surrogacy"
    estimands = ("att",)
    shared_across: ClassVar[tuple[str, ...]] = ("labeled_fraction", "controls", "truth", "n")

    dynamics: Literal["linear", "nonlinear"] = "linear"
    rho_x1: Correlation = 1.0
    rho_x2: Correlation = 1.0
    labeled_fraction: Annotated[float, Field(gt=0, le=1)] = 0.05
    controls: Literal["all", "matched"] = "all"
    truth: Literal["population", "sample"] = "population"
    learner: Literal["sklearn", "xgboost", "linear"] = "sklearn"
    n: Annotated[int, Field(ge=50, le=10_000_000)] = 10_000
    n_train: Annotated[int, Field(ge=10, le=1_000_000)] = 20_000
    n_holdout: Annotated[int, Field(ge=2)] = 5_000

    @model_validator(mode="after")
    def _leaves_rows_to_train_on(self) -> Self:
        if self.n_holdout > (most := self.n_train * len(SPANS) // 2):
            raise ValueError(
                f"n_holdout is {self.n_holdout}, but n_train = {self.n_train} allows at most {most}, half its rows"
            )
        return self

    def process(self) -> Process:
        return Process(self.dynamics, (self.rho_x1, self.rho_x2), confounding=0.0)

    def treatment(self) -> Treatment:
        return Treatment(bump=0.5)

    def simulate(self, context: Context) -> Sample[BeforeAfter]:
        training = (self.learner, self.n_train, self.n_holdout)
        cohort = context.shared(draw_cohort, self.process(), self.treatment(), self.n, training)

        # People are drawn independently, so the first few of a group are a random subset of it.
        n_labeled = max(2, math.floor(round(self.labeled_fraction * len(cohort.treated), 6)))
        is_labeled = np.arange(len(cohort.treated)) < n_labeled
        treated = replace(cohort.treated, outcome=np.where(is_labeled, cohort.treated.outcome, np.nan))
        controls = cohort.untreated[:n_labeled] if self.controls == "matched" else cohort.untreated

        att = cohort.sample_att if self.truth == "sample" else known_att(self.process(), self.treatment())
        return Sample(BeforeAfter(treated, controls), {"att": att}, cohort.diagnostics)

    def oracle(self, context: Context) -> dict[str, float]:
        paths = draw_paths(context.rng, self.process(), self.treatment(), 2_000_000)
        return {"att": paths.effect[paths.treated].mean()}
