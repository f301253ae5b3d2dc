"""A number of replicates that is left to the results: as many as a wanted Monte Carlo SE takes."""

import math
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

Measure = Literal[
    "bias", "relative_bias", "empirical_se", "model_se", "model_se_error", "mse", "rmse", "mae",
    "coverage", "bias_eliminated_coverage", "width", "interval_score", "power", "failure_rate",
]  # fmt: skip
COVERAGES, OTHER_SHARES = ("coverage", "bias_eliminated_coverage"), ("power", "failure_rate")
USUAL_MINIMUM = 100
LEAST_GROWTH, MOST_GROWTH = 1.05, 4


class Precision(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    min: Annotated[int, Field(ge=2, strict=True)] | None = None
    max: Annotated[int, Field(ge=2, strict=True)]
    mcse: Annotated[dict[Measure, Annotated[float, Field(ge=1e-12, strict=True)]], Field(min_length=1)]

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.min and self.min > self.max:
            raise ValueError(f"min ({self.min}) is above max ({self.max})")
        return self

    def first_stop(self, level: float) -> int:
        """Where every cell is first looked at.

        The SE of a share is smallest after a lucky streak, and stopping there would flatter coverage. So the first
        look is late enough for any estimator within two SEs of the level to stop at it, whatever its luck.
        """
        least = self.min or USUAL_MINIMUM
        for wanted in (wanted for measure, wanted in self.mcse.items() if measure in COVERAGES):
            share = max(0.5, max(level, 1 - level) - 2 * wanted)
            least = max(least, math.ceil(share * (1 - share) / wanted**2))
        return min(least, self.max)

    def shortfall(self, measure: Measure, value: np.ndarray, mcse: np.ndarray, n: np.ndarray) -> np.ndarray:
        """The SE over the wanted one. A share that has no level to expect is taken at its least favourable limit."""
        if measure in OTHER_SHARES:
            rare = np.minimum(value, 1 - value)
            limit = np.minimum(
                0.5, (rare * n + 2 + 2 * np.sqrt(n * rare * (1 - rare) + 1)) / (n + 4)
            )  # Wilson's, z = 2
            mcse = np.sqrt(limit * (1 - limit) / n)
        return mcse / self.mcse[measure]

    def next_stop(self, replicates: int, shortfall: float) -> int:
        """`shortfall` is the largest ratio of an SE to the wanted one; NaN where there is no SE."""
        if not shortfall > 1:
            return replicates
        return min(self.max, math.ceil(replicates * min(max(shortfall**2, LEAST_GROWTH), MOST_GROWTH)))
