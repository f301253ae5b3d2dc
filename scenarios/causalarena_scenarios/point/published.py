"""Three simulation studies from the literature: `nie-wager`, `irm` and `kang-schafer`."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from causalarena_scenarios.numerics import expit
from causalarena_scenarios.point.population import CONFOUNDED, NOT_LINEAR, NOT_LOGISTIC, Population, Units, correlated

Size = Annotated[int, Field(ge=20, le=10_000_000)]


class NieWager(Population):
    """The four set-ups of Nie and Wager, "Quasi-oracle estimation of heterogeneous treatment effects".

    A has strong confounding and a simple effect. B is a randomised trial. C has a simple propensity, a difficult
    baseline and a constant effect. In D the two arms' outcomes are unrelated. As in the paper, `cate` is asked of a
    fresh sample of n units.
    """

    name = "nie-wager"

    setup: Literal["A", "B", "C", "D"] = "A"
    """Which of the paper's set-ups."""
    n: Size = 1000
    """The number of units. The paper has 500 and 1,000."""
    d: Annotated[int, Field(ge=5, le=1000)] = 6
    """The number of covariates, of which the first 5 matter. The paper has 6 and 12."""
    sigma: Annotated[float, Field(gt=0, le=1000)] = 1.0
    """The SD of the noise. The paper has 0.5, 1, 2 and 4."""

    def sizes(self) -> tuple[int, int, int]:
        return self.n, self.d, 5

    def units(self, normals: np.ndarray) -> Units:
        from scipy.special import ndtr

        x = ndtr(normals) if self.setup == "A" else normals
        x1, x2, x3, x4, x5 = x.T[:5]
        if self.setup == "A":
            wave = np.sin(np.pi * x1 * x2)
            mean, propensity, effect = wave + 2 * (x3 - 0.5) ** 2 + x4 + x5 / 2, wave.clip(0.1, 0.9), (x1 + x2) / 2
        elif self.setup == "B":
            mean = np.maximum(x1 + x2, x3).clip(0) + (x4 + x5).clip(0)
            propensity, effect = np.full(len(x), 0.5), x1 + np.logaddexp(0, x2)
        elif self.setup == "C":
            mean, propensity, effect = 2 * np.logaddexp(0, x1 + x2 + x3), expit(-x2 - x3), np.ones(len(x))
        else:
            u, v = (x1 + x2 + x3).clip(0), (x4 + x5).clip(0)
            mean, propensity, effect = (u + v) / 2, 1 / (1 + np.exp(-x1) + np.exp(-x2)), u - v
        return Units(x, propensity, mean - effect / 2, effect)

    def noise(self, rng: np.random.Generator, n: int) -> np.ndarray:
        return self.sigma * super().noise(rng, n)

    def new_units(self, rng: np.random.Generator) -> Units:
        return self.units(rng.standard_normal((self.n, self.d)))

    def violates(self) -> dict[str, str]:
        return NOT_LINEAR | ({} if self.setup == "B" else CONFOUNDED) | (NOT_LOGISTIC if self.setup in "AD" else {})


class Irm(Population):
    """The interactive regression model of DoubleML's coverage study: linear outcomes and a logistic propensity.

    One weighted sum of the covariates drives both treatment and its effect, whose mean is 0.5.
    """

    name = "irm"

    n: Size = 500
    """The number of units."""
    d: Annotated[int, Field(ge=1, le=1000)] = 20
    """The number of covariates. The j-th has the weight 1 / j²."""

    def sizes(self) -> tuple[int, int, int]:
        return self.n, self.d, self.d

    def units(self, normals: np.ndarray) -> Units:
        x, j = correlated(normals, 0.5), np.arange(1, normals.shape[1] + 1)
        weights = 1 / j**2
        index = x @ weights / np.sqrt(weights @ 0.5 ** np.abs(j - j[:, None]) @ weights)
        return Units(x, expit(index * np.pi / 3**0.5), np.zeros(len(x)), 0.5 + index)

    def average_effects(self) -> dict[str, float]:
        """The index is standard normal whatever the number of covariates, so one is enough to integrate over."""
        return {"ate": 0.5, "att": Population.average_effects(Irm(d=1))["att"]}

    def violates(self) -> dict[str, str]:
        return CONFOUNDED | {"overlap": "about 1 unit in 10 has a propensity below 0.05 or above 0.95"}


class KangSchafer(Population):
    """The study of Kang and Schafer, "Demystifying double robustness", with a treatment that has no effect.

    The outcome is linear and the propensity logistic in 4 normal covariates, which the analyst may see only after
    non-linear transformations.
    """

    name = "kang-schafer"

    n: Size = 1000
    """The number of units."""
    transformed: bool = True
    """Whether estimators see the transformed covariates, in which a linear and a logistic model are both wrong."""

    def sizes(self) -> tuple[int, int, int]:
        return self.n, 4, 4

    def units(self, normals: np.ndarray) -> Units:
        z1, z2, z3, z4 = normals.T
        seen = np.exp(z1 / 2), z2 / (1 + np.exp(z1)) + 10, (z1 * z3 / 25 + 0.6) ** 3, (z2 + z4 + 20) ** 2
        return Units(
            np.column_stack(seen) if self.transformed else normals,
            expit(-z1 + 0.5 * z2 - 0.25 * z3 - 0.1 * z4),
            210 + 27.4 * z1 + 13.7 * (z2 + z3 + z4),
            np.zeros(len(normals)),
        )

    def violates(self) -> dict[str, str]:
        return CONFOUNDED | (NOT_LINEAR | NOT_LOGISTIC if self.transformed else {})
