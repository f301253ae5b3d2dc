"""A problem type from nothing: a trial in which people are encouraged at random, and choose for themselves."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from causalarena import Context, Estimate, Estimator, Sample, Scenario


@dataclass(frozen=True)
class Encouraged:
    """One row per person."""

    encouraged: np.ndarray
    treated: np.ndarray
    outcome: np.ndarray


class Encouragement(Scenario[Encouraged]):
    """The healthiest always take the treatment, the frailest never do, and compliers do if encouraged."""

    name = "encouragement"
    estimands = ("complier_effect",)

    n: Annotated[int, Field(ge=10)] = 1000
    compliers: Annotated[float, Field(gt=0, le=1)] = 0.5

    def people(self, rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray]:
        """Each one's treatment without and with encouragement, and outcome without and with treatment."""
        health = rng.uniform(-1, 1, n)
        untreated = health + rng.normal(0, 1, n)
        takes = np.array([health > self.compliers, health > -self.compliers])
        return takes, np.array([untreated, untreated + 1 + health**2])

    def simulate(self, context: Context) -> Sample[Encouraged]:
        takes, outcomes = self.people(context.rng, self.n)
        encouraged = context.rng.random(self.n) < 0.5
        treated = np.choose(encouraged, takes)
        data = Encouraged(encouraged, treated, np.choose(treated, outcomes))
        return Sample(data, truth={"complier_effect": 1 + self.compliers**2 / 3})

    def oracle(self, context: Context) -> dict[str, float]:
        takes, outcomes = self.people(context.rng, 200_000)
        return {"complier_effect": (outcomes[1] - outcomes[0])[takes[1] > takes[0]].mean()}


def contrast(values: np.ndarray, group: np.ndarray) -> tuple[float, float]:
    """The mean in the group less that outside it, and its SE."""
    inside, outside = values[group], values[~group]
    variance = inside.var(ddof=1) / len(inside) + outside.var(ddof=1) / len(outside)
    return inside.mean() - outside.mean(), variance**0.5


class Wald(Estimator[Encouraged]):
    """The effect of encouragement on the outcome, over its effect on treatment."""

    name = "wald"
    estimands = ("complier_effect",)

    def estimate(self, data: Encouraged, context: Context) -> Estimate:
        uptake, _ = contrast(data.treated, data.encouraged)
        effect = contrast(data.outcome, data.encouraged)[0] / uptake
        _, se = contrast(data.outcome - effect * data.treated, data.encouraged)
        return Estimate("complier_effect", effect, se=se / abs(uptake), diagnostics={"uptake": uptake})


class AsTreated(Estimator[Encouraged]):
    """The treated against the untreated."""

    name = "as-treated"
    estimands = ("complier_effect",)
    biased_on: ClassVar = {"encouragement": "healthier people choose treatment"}

    def estimate(self, data: Encouraged, context: Context) -> Estimate:
        return Estimate("complier_effect", *contrast(data.outcome, data.treated))
