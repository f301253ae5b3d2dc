"""People measured before and after treatment, with a model's prediction of their outcome at both times."""

from dataclasses import dataclass, field

import numpy as np

from causalarena.errors import InputError


@dataclass(frozen=True)
class Group:
    """One row per person. Both predictions are of the same final outcome.

    Args:
        x_pre: Measurements before treatment, people by features. There may be no features.
        x_post: Measurements after treatment, or at the same time for controls. NaN if a control has none.
        pred_pre: The prediction from before treatment.
        pred_post: The prediction from after it. NaN if a control has none.
        outcome: NaN where the person is unlabelled.
        cluster: Each person's cluster, as a number from 0 that means the same in both groups. None if people are
            independent.
        label_probability: Each person's chance of being labelled, which may be NaN for the unlabelled. None if unknown.

    >>> x = np.array([0.2, 0.9])
    >>> len(Group(x[:, None], x[:, None], x, x, outcome=np.array([1.0, np.nan])).labeled)
    1
    """

    x_pre: np.ndarray
    x_post: np.ndarray
    pred_pre: np.ndarray
    pred_post: np.ndarray
    outcome: np.ndarray
    cluster: np.ndarray | None = field(default=None, metadata={"optional": True})
    label_probability: np.ndarray | None = field(default=None, metadata={"optional": True})

    def __len__(self) -> int:
        return len(self.outcome)

    def __getitem__(self, people: np.ndarray | slice) -> "Group":
        return Group(**{name: column[people] for name, column in vars(self).items() if column is not None})

    def where(self, chosen: np.ndarray) -> "Group":
        """Return the people for whom `chosen` is true."""
        return Group(**{name: x.compress(chosen, axis=0) for name, x in vars(self).items() if x is not None})

    @property
    def labeled(self) -> "Group":
        """The people whose outcome is recorded."""
        return self.where(~missing) if (missing := np.isnan(self.outcome)).any() else self

    @property
    def unlabeled(self) -> "Group":
        """The people whose outcome is not recorded."""
        return self.where(np.isnan(self.outcome))

    @property
    def features_pre(self) -> np.ndarray:
        """All that is known before treatment: the measurements, and then the prediction."""
        return np.column_stack([self.x_pre, self.pred_pre])

    @property
    def features_post(self) -> np.ndarray:
        """The later measurements, with the prediction from them as the last column."""
        return np.column_stack([self.x_post, self.pred_post])


@dataclass(frozen=True)
class BeforeAfter:
    """Treated people and untreated controls. Only some are labelled, which means that their outcome is known. A model,
    the surrogate, predicts each outcome twice: from measurements taken before treatment, and from those taken after.
    It was trained on other, untreated people.

    Args:
        treated: Those who were treated between the two measurements.
        controls: Those who were not.

    >>> group = Group(np.ones((300, 1)), np.ones((300, 1)), np.ones(300), np.ones(300), np.ones(300))
    >>> len(BeforeAfter(group, group).subgroup(np.arange(300) < 200, np.arange(300) < 50).controls)
    50
    """

    treated: Group
    controls: Group

    def subgroup(self, treated: np.ndarray, controls: np.ndarray) -> "BeforeAfter":
        """Return the people in two masks, which must depend on nothing after treatment."""
        groups = []
        for name, group, mask in (("treated", self.treated, treated), ("controls", self.controls, controls)):
            mask = np.asarray(mask)
            if mask.dtype != bool or mask.shape != (len(group),):
                raise InputError(
                    f"a subgroup needs True or False for each of the {len(group)} {name}, "
                    f"not {mask.dtype} values of shape {mask.shape}"
                )
            groups.append(group.where(mask))
        return BeforeAfter(*groups)
