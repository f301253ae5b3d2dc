"""A user's data as estimators take it, with the subgroups asked for. Workers import this, so it needs no pandas."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic

import numpy as np

from causalarena.plugin.contract import Data
from causalarena.problems import BeforeAfter, Visits

Subgroups = dict[str, np.ndarray]
"""By name, which rows belong."""


@dataclass(frozen=True)
class Cohort(ABC, Generic[Data]):
    data: Data
    subgroups: Subgroups

    @property
    @abstractmethod
    def units(self) -> int:
        """Individual effects are those of the first so many rows."""

    @abstractmethod
    def parts(self) -> dict[str, Data]:
        """The subgroups that can be analysed alone."""

    @abstractmethod
    def resampled(self, rng: np.random.Generator) -> "Cohort[Data]":
        """As many people, drawn with replacement."""


class VisitsCohort(Cohort[Visits]):
    @property
    def units(self) -> int:
        return len(self.data)

    def parts(self) -> dict[str, Visits]:
        """A subgroup of intervals is no cohort."""
        return {}

    def resampled(self, rng: np.random.Generator) -> "VisitsCohort":
        people = int(self.data.is_first.sum())
        drawn = self.data.of_people(np.sort(rng.integers(people, size=people)))
        return VisitsCohort(drawn, {name: rows[drawn.row] for name, rows in self.subgroups.items()})


class BeforeAfterCohort(Cohort[BeforeAfter]):
    """Its rows are the treated, and then the controls."""

    @property
    def units(self) -> int:
        return len(self.data.treated)

    def parts(self) -> dict[str, BeforeAfter]:
        return {name: self._of(np.flatnonzero(rows)) for name, rows in self.subgroups.items()}

    def resampled(self, rng: np.random.Generator) -> "BeforeAfterCohort":
        """The numbers of labelled and unlabelled people in each arm are set by design, and so are kept."""
        unlabeled = np.isnan(np.append(self.data.treated.outcome, self.data.controls.outcome))
        stratum = 2 * (np.arange(len(unlabeled)) >= self.units) + unlabeled
        strata = [np.flatnonzero(stratum == kind) for kind in range(4)]
        drawn = np.concatenate([rng.choice(rows, len(rows)) for rows in strata if len(rows)])
        return BeforeAfterCohort(self._of(drawn), {name: rows[drawn] for name, rows in self.subgroups.items()})

    def _of(self, rows: np.ndarray) -> BeforeAfter:
        treated = rows < self.units
        return BeforeAfter(self.data.treated[rows[treated]], self.data.controls[rows[~treated] - self.units])
