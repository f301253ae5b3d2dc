"""Units with covariates, one binary treatment and an outcome."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Point:
    """One row per unit. The covariates were measured before treatment, and hold every confounder.

    Args:
        covariates: Finite numbers, units by covariates. A category has a column of 0 and 1 for each level but one.
        treated: True for each unit that was treated.
        outcome: A finite number for each unit. If all are 0 or 1, effects are differences in risk.
        cluster: Each unit's cluster, as a number from 0. None if units are independent.
        new_covariates: The covariates of other units. If given, `cate` is asked of those in place of the sample's.

    >>> len(Point(np.ones((3, 2)), np.array([True, False, True]), np.zeros(3)).cate_covariates)
    3
    """

    covariates: np.ndarray
    treated: np.ndarray
    outcome: np.ndarray
    cluster: np.ndarray | None = field(default=None, metadata={"optional": True})
    new_covariates: np.ndarray | None = field(default=None, metadata={"optional": True})

    def __len__(self) -> int:
        return len(self.outcome)

    @property
    def cate_covariates(self) -> np.ndarray:
        """The covariates of the units whose `cate` is asked for."""
        return self.covariates if self.new_covariates is None else self.new_covariates
