"""Units with covariates, one binary treatment and an outcome."""

from dataclasses import dataclass, field, replace

import numpy as np


@dataclass(frozen=True)
class Point:
    """One row per unit. The covariates were measured before treatment, and hold every confounder.

    Args:
        covariates: Finite numbers, units by covariates. A category has a column of 0 and 1 for each level but one.
        treated: True, or 1, for each unit that was treated. It is stored as booleans.
        outcome: A finite number for each unit. If all are 0 or 1, effects are differences in risk.
        cluster: The label of each unit's cluster, which is stored as a number from 0. None if units are independent.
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
    new_covariates: np.ndarray | None = field(default=None, metadata={"optional": True, "own_table": True})
    names: tuple[str, ...] | None = field(default=None, metadata={"optional": True, "own_table": True})
    source: np.ndarray | None = field(default=None, metadata={"optional": True})

    def __post_init__(self) -> None:
        held = {name: _finite(name, getattr(self, name)) for name in ("covariates", "treated", "outcome")}
        if self.new_covariates is not None:
            held["new_covariates"] = _finite("new_covariates", self.new_covariates)
        if self.cluster is not None:
            held["cluster"] = np.unique(self.cluster, return_inverse=True)[1]
        units, width = len(held["outcome"]), held["covariates"].shape[1]
        for name, values in held.items():
            shape = {"covariates": (units, width), "new_covariates": (len(values), width)}.get(name, (units,))
            if values.shape != shape:
                raise ValueError(f"{name} has the shape {values.shape}, but the other arrays call for {shape}")
        if not np.isin(held["treated"], (0, 1)).all():
            raise ValueError("treated must be true or false, or 1 or 0")
        vars(self).update(held, treated=held["treated"] == 1)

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
            cluster=None if self.cluster is None else self.cluster[rows],
            source=None if self.source is None else self.source[rows],
        )


def _finite(name: str, values: np.ndarray) -> np.ndarray:
    """Return floats. A single covariate may be given as a vector, and becomes a column."""
    numbers = np.atleast_1d(np.asarray(values, dtype=float))
    if not np.isfinite(numbers).all():
        raise ValueError(f"{name} has a missing or infinite value in row {np.argwhere(~np.isfinite(numbers))[0, 0]}")
    return numbers[:, None] if name.endswith("covariates") and numbers.ndim == 1 else numbers
