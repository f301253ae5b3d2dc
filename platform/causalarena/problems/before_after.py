"""People measured before and after treatment, with a model's prediction of their outcome at both times."""

import logging
from dataclasses import dataclass

import numpy as np

from causalarena.errors import InputError

FEW_LABELS = 100

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Group:
    """One row per person. Both predictions are of the same final outcome."""

    x_pre: np.ndarray
    """Measurements before treatment, people by features. There may be no features."""
    x_post: np.ndarray
    """Measurements after treatment, or at the same time for controls. Like `pred_post`, NaN if a control has none."""
    pred_pre: np.ndarray
    pred_post: np.ndarray
    outcome: np.ndarray
    """NaN where the person is unlabelled."""

    def __len__(self) -> int:
        return len(self.outcome)

    def __getitem__(self, people: np.ndarray | slice) -> "Group":
        return Group(*(column[people] for column in vars(self).values()))

    def where(self, chosen: np.ndarray) -> "Group":
        return Group(*(column.compress(chosen, axis=0) for column in vars(self).values()))

    @property
    def labeled(self) -> "Group":
        return self.where(~np.isnan(self.outcome))

    @property
    def unlabeled(self) -> "Group":
        return self.where(np.isnan(self.outcome))

    @property
    def features_pre(self) -> np.ndarray:
        """The measurements or, where there are none, the prediction as the only one."""
        return self.x_pre if self.x_pre.shape[1] else self.pred_pre[:, None]

    @property
    def features_post(self) -> np.ndarray:
        return self.x_post if self.x_post.shape[1] else self.pred_post[:, None]


@dataclass(frozen=True)
class BeforeAfter:
    """The surrogate model was trained on untreated people who are in neither group."""

    treated: Group
    controls: Group

    def subgroup(self, treated: np.ndarray, controls: np.ndarray) -> "BeforeAfter":
        """The people in two masks. Any estimator then gives their effect, if the rule uses nothing after treatment."""
        groups = []
        for name, group, mask in (("treated", self.treated, treated), ("controls", self.controls, controls)):
            mask = np.asarray(mask)
            if mask.dtype != bool or mask.shape != (len(group),):
                raise InputError(
                    f"a subgroup needs True or False for each of the {len(group)} {name}, "
                    f"not {mask.dtype} values of shape {mask.shape}"
                )
            groups.append(group.where(mask))
        if (labels := len(groups[0].labeled)) < FEW_LABELS:
            logger.warning(
                "The subgroup has %d labelled treated people. Under %d, intervals may be too narrow.",
                labels,
                FEW_LABELS,
            )
        return BeforeAfter(*groups)
