"""People measured before and after treatment, with a model's prediction of their outcome at both times."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Group:
    """One row per person. Both predictions are of the same final outcome."""

    x_pre: np.ndarray
    """Measurements before treatment, people by features."""
    x_post: np.ndarray
    """Measurements after treatment, or at the same time for controls."""
    pred_pre: np.ndarray
    pred_post: np.ndarray
    outcome: np.ndarray
    """NaN where the person is unlabelled."""

    def __len__(self) -> int:
        return len(self.outcome)

    def __getitem__(self, people: np.ndarray | slice) -> "Group":
        return Group(*(column[people] for column in vars(self).values()))

    @property
    def labeled(self) -> "Group":
        return self[np.flatnonzero(~np.isnan(self.outcome))]

    @property
    def unlabeled(self) -> "Group":
        return self[np.flatnonzero(np.isnan(self.outcome))]


@dataclass(frozen=True)
class BeforeAfter:
    """The surrogate model was trained on untreated people who are in neither group."""

    treated: Group
    controls: Group
