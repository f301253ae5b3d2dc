"""Which events would have been seen whatever the treatment, for each candidate blip psi = intercept + slope z.

From row k a person would have lived H = sum over their rows j >= k of length_j exp(psi_j A_j) untreated. The event
counts if H < C, the least untreated time that the rest of follow-up could hold. C must not depend on the treatment
at k, or on anything that it affects, such as the person's own later covariates or visit times.

For a given slope, H is linear in y = exp(intercept) and C is concave, so an event counts on one interval of y.
"""

import numpy as np

from causalarena.problems import Visits
from causalarena_estimators.survival.histories import Histories
from causalarena_estimators.survival.likelihood import CannotEstimate

STRICTLY = 1 + 1e-9
"""An event at the very end of follow-up has H = C, and must not count by a rounding error."""


class ArtificialCensoring:
    """For the `rows` of people with an event; nobody else's can count."""

    def __init__(self, data: Visits, modifier: np.ndarray) -> None:
        end = data.require_planned_end()
        had_event = data.event[data.is_last][data.is_first.cumsum() - 1]
        self.rows = rows = np.flatnonzero(had_event)
        if not len(rows):
            raise CannotEstimate("there are no events")
        self.histories = Histories(data.is_first[rows])
        self._modifier, self._start, self._end = modifier[rows], data.start[rows], end[rows]
        length = (data.stop[rows] - self._start) * STRICTLY
        self._treated_length = length * data.treatment[rows]
        self._untreated_time = self.histories.from_here(length - self._treated_length)

        self._extremes: np.ndarray | None = None
        self._schedule: np.ndarray | None = None
        if (modifier != modifier[data.first_row]).any():
            self._schedule = data.schedule
            groups = [modifier] if self._schedule is None else [modifier[data.start == t] for t in self._schedule]
            self._extremes = np.array([(group.min(), group.max()) for group in groups]).T

    def intervals(self, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The open interval of intercepts on which each row's event counts, slopes by rows."""
        own = np.exp(np.multiply.outer(slopes, self._modifier).clip(-100, 100))
        treated_time = self.histories.from_here(self._treated_length * own)
        if self._extremes is None:  # the person's blip is known for good
            return _solve(treated_time, self._untreated_time, self._end - self._start, own)
        smallest = np.exp(np.multiply.outer(slopes, self._extremes).min(axis=1).clip(-100, 100))
        if self._schedule is None:  # the next visit could come at once, with any blip
            return _solve(treated_time, self._untreated_time, self._end - self._start, smallest)

        lower, upper = np.empty((2, *own.shape))
        bounds = np.append(self._schedule, np.inf)
        for k, time in enumerate(self._schedule):
            here = np.flatnonzero(self._start == time)
            lengths = np.diff(np.minimum(bounds[k:, None], self._end[here]), axis=0)
            lower[:, here], upper[:, here] = _solve(
                treated_time.take(here, axis=1),
                self._untreated_time[here],
                lengths[0],
                own.take(here, axis=1),
                later=(lengths[1:], smallest[:, k + 1 :]),
            )
        return lower, upper


def _solve(
    treated: np.ndarray,
    untreated: np.ndarray,
    length: np.ndarray,
    rate: np.ndarray,
    later: tuple[np.ndarray, np.ndarray] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Solve treated y + untreated < the sum over pieces of length min(1, rate y), for log y.

    The first piece has `length` and `rate`; `later` holds the lengths (pieces by rows) and rates (slopes by pieces)
    of the others. The sum is the least of the lines that cap some pieces at 1, and caps bind in the order of rates.
    """
    lower, upper = np.zeros_like(treated), np.full_like(treated, np.inf)
    gradient, room = treated, -untreated if later is None else later[0].sum(axis=0) - untreated
    first = length * rate
    order = () if later is None else np.argsort(later[1], axis=1).T
    with np.errstate(divide="ignore", invalid="ignore"):
        for step in range(len(order) + 1):
            if step and later is not None:
                piece = order[step - 1]
                uncapped = later[0][piece]
                gradient = gradient - uncapped * np.take_along_axis(later[1], piece[:, None], axis=1)
                room = room - uncapped
            for a, b in ((gradient, room + length), (gradient - first, room)):  # a y < b
                bound, rises = b / a, a >= 0
                np.minimum(upper, np.where(rises, bound, np.inf), out=upper)
                np.maximum(lower, np.where(rises, 0, bound), out=lower)
        empty = ~(lower < upper)
        return np.where(empty, np.inf, np.log(lower)), np.where(empty, np.inf, np.log(upper))
