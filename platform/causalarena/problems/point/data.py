"""Units with covariates, one binary treatment and an outcome."""

from dataclasses import dataclass, field, replace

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
        names: The covariates' names, if they come from a table.
        source: In a bootstrap resample, the unit or cluster that each unit was copied from. Copies belong in one fold.

    >>> len(Point(np.ones((3, 2)), np.array([True, False, True]), np.zeros(3)).cate_covariates)
    3
    """

    covariates: np.ndarray
    treated: np.ndarray
    outcome: np.ndarray
    cluster: np.ndarray | None = field(default=None, metadata={"optional": True})
    new_covariates: np.ndarray | None = field(default=None, metadata={"optional": True})
    names: tuple[str, ...] | None = field(default=None, metadata={"optional": True})
    source: np.ndarray | None = field(default=None, metadata={"optional": True})

    def __len__(self) -> int:
        return len(self.outcome)

    @property
    def cate_covariates(self) -> np.ndarray:
        """The covariates of the units whose `cate` is asked for."""
        return self.covariates if self.new_covariates is None else self.new_covariates

    @property
    def binary(self) -> bool:
        """Whether every outcome is 0 or 1."""
        return bool(((self.outcome == 0) | (self.outcome == 1)).all())

    def take(self, rows: np.ndarray) -> "Point":
        """Return the units at these positions, or in this mask, with their clusters numbered from 0 again."""
        return replace(
            self,
            covariates=self.covariates[rows],
            treated=self.treated[rows],
            outcome=self.outcome[rows],
            cluster=None if self.cluster is None else np.unique(self.cluster[rows], return_inverse=True)[1],
            source=None if self.source is None else self.source[rows],
        )
