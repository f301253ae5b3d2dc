"""The G-test, and the artificial censoring that decides which events count in it.

At the true blip, whether an event counts is unrelated to the treatment A just decided, whose probability is p. The
statistic is U' V^-1 U. The score U sums g (A - p) over the decisions at which the event counts, where g is 1, or (1, z)
with a modifier z. Where treatment can change at any time, a change takes the place of A, and its hazard that of p. The
variance V allows for the fitted nuisance models. U and the parts of V are all sums over those decisions, so one pass
gives the statistic at every intercept, and no model is refitted.
"""

import numpy as np

from causalarena.problems import Visits
from causalarena_estimators.survival.decisions import Decisions
from causalarena_estimators.survival.nuisance import Nuisances
from causalarena_estimators.survival.rows import (
    Histories,
    independent_units,
    require_events_in_both_arms,
    sum_where_active,
    total_by,
)

SINGULAR = 1e-8
CHUNK = 40_000
"""The number of rows times slopes in one pass, chosen so that its arrays stay in the processor's cache."""

STRICT_MARGIN = 1 + 1e-9
"""Times are lengthened by this factor, so that rounding cannot make an event at the very end of follow-up count."""
LOW_SHARE = 0.05
"""With unshared visits, this quantile of the blips stands for the lowest that a person's later visits could bring."""


class ScoreTest:
    """The G-test of the blip intercept + slope x `modifier`, or of a constant blip if there is no modifier.

    V is S - (L R' + R L') / 2 for three sums S, L and R. It is that of the logistic score test where the decisions are
    uncorrelated. With censoring weights, clusters or changes between visits it is a sandwich.
    """

    def __init__(self, nuisances: Nuisances, modifier: np.ndarray | None = None) -> None:
        data, pieces = nuisances.data, nuisances.pieces
        data.require_planned_end()
        require_events_in_both_arms(data)
        at = Decisions(nuisances, among=nuisances.histories.from_here(pieces.event) > 0)  # others add nothing to U
        rows, treatment, censoring = at.rows, at.treatment, at.censoring
        z = np.zeros(len(data)) if modifier is None else modifier
        self._censoring = ArtificialCensoring(data, z, rows, at.time, at.followed_until())

        g = np.array([at.weight] + ([] if modifier is None else [at.weight * modifier[rows]]))
        self._u = u = g * at.residual
        left = g[:, None] * at.slopes()

        self._unit = None
        if not censoring and data.cluster is None and not at.share.any():
            parts = [u, _products(g * at.variance, g), left]
        else:
            # V is the sum over independent units of (a + L s)(a + L s)'. Here a is the unit's part of U, s holds its
            # scores in all the nuisance models, and L is the derivative of U in those models' coefficients.
            unit = independent_units(pieces)
            through_weights = [u[:, None] * at.still_to_come(model, model.design * model.mean) for model in censoring]
            left = np.concatenate([-left, *through_weights], axis=1)
            scores = np.vstack([total_by(unit, model.design * model.residual) for model in treatment + censoring])
            self._unit = unit[at.piece]
            right = -2 * u[:, None] * scores.take(self._unit, axis=1) - scores @ scores.T @ left
            parts = [u, np.zeros_like(_products(u, u)), left, right]  # S is no sum here; see `_squared_totals`
        self._terms = np.ascontiguousarray(np.vstack([part.reshape(-1, len(rows)) for part in parts]).T)
        self._shape = left.shape[:2]
        self._singular = SINGULAR * g[0] ** 2 @ at.variance

    def step_function(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the exact statistic of a constant blip: its breaks from -inf to inf, and its value between them."""
        ends = np.concatenate([*self._censoring.intervals(np.zeros(1)), [[-np.inf, np.inf]]], axis=1)
        breaks, places = np.unique(ends.round(7), return_inverse=True)
        opens, closes = np.split(places.reshape(1, -1)[:, :-2], 2, axis=1)
        return breaks, self._statistic(opens, closes, len(breaks) - 1)[0]

    def on_grid(self, slopes: np.ndarray, first: float, step: float = 1, points: int = 1) -> np.ndarray:
        """Return the statistic for each slope (rows) and each intercept first + step * arange(points) (columns)."""
        lines = []
        for chunk in np.array_split(slopes, min(len(slopes), -(-len(slopes) * len(self._terms) // CHUNK))):
            ends = np.array(self._censoring.intervals(chunk))
            opens, closes = np.ceil((ends - first) / step).clip(0, points).astype(np.int32)
            lines.append(self._statistic(opens, closes, points))
        return np.vstack(lines)

    def _statistic(self, opens: np.ndarray, closes: np.ndarray, points: int) -> np.ndarray:
        """Return the statistic at `points` intercepts, where each row counts from index `opens` until `closes`."""
        sums = sum_where_active(opens, closes, self._terms, points)
        size, nuisances = self._shape
        u, s, rest = np.split(sums, [size, 3 * size - 1], axis=-1)
        if self._unit is not None:
            s = _squared_totals(opens, closes, self._u, self._unit, points)
        halves = rest.reshape(*rest.shape[:2], -1, size, nuisances)
        left, right = halves[:, :, 0], halves[:, :, -1]

        def across(i: int, j: int) -> np.ndarray:
            return np.einsum("abk,abk->ab", left[:, :, i], right[:, :, j])

        with np.errstate(divide="ignore", invalid="ignore"):
            variance = s[..., 0] - across(0, 0)
            statistic = np.where(variance > self._singular, u[..., 0] ** 2 / variance, np.inf)
            if size == 2:  # add the second score, given the first
                covariance = s[..., 1] - (across(0, 1) + across(1, 0)) / 2
                residual = u[..., 1] - u[..., 0] * covariance / variance
                left_over = s[..., 2] - across(1, 1) - covariance**2 / variance
                statistic += np.where(left_over > self._singular, residual**2 / left_over, np.inf)
        return statistic.round(8)  # so that the same events give the same statistic, whatever the order of the sums


def _products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the upper triangle of a b', for each row of the table."""
    return np.array([a[i] * b[j] for i in range(len(a)) for j in range(i, len(a))])


def _squared_totals(opens: np.ndarray, closes: np.ndarray, u: np.ndarray, unit: np.ndarray, points: int) -> np.ndarray:
    """Return the sum over units of a a' at each grid point, where a is the total of a unit's `u` that count there.

    A unit's total changes only where one of its terms opens or closes, and is 0 after the last. So one running sum over
    the changes, sorted by unit and place, passes through every total.
    """
    places = np.hstack([opens, np.maximum(opens, closes)])
    order = np.argsort(np.tile(unit, 2) * (points + 1) + places, axis=1)
    totals = np.hstack([u, -u])[:, order].cumsum(axis=-1)
    changes = np.diff(_products(totals, totals), prepend=0)
    cells = (np.take_along_axis(places, order, axis=1) + (points + 1) * np.arange(len(places))[:, None]).ravel()
    sums = np.array([np.bincount(cells, change.ravel(), len(places) * (points + 1)) for change in changes])
    return sums.T.reshape(len(places), points + 1, -1).cumsum(axis=1)[:, :-1]


class ArtificialCensoring:
    """Finds the blips psi = intercept + slope z under which an event would have been seen whatever the treatment.

    Untreated, a person would have lived from row k for H = the sum over their rows j >= k of length_j exp(psi_j A_j).
    The event counts if H < C, where C is the least untreated time that the rest of follow-up could hold. C must not
    depend on the treatment at k, or on anything that it affects, such as the person's own later covariates or visit
    times.

    For a given slope, H is linear in y = exp(intercept) and C is concave, so an event counts on one interval of y. It
    is found for each `time` in one of `rows`, which must belong to people with an event and is followed until `end`.
    """

    def __init__(self, data: Visits, modifier: np.ndarray, rows: np.ndarray, time: np.ndarray, end: np.ndarray) -> None:
        had_event = np.flatnonzero(data.event[data.is_last][data.is_first.cumsum() - 1])
        self._histories, self._rows = Histories(data.is_first[had_event]), np.searchsorted(had_event, rows)
        self._modifier, self._time, self._end = modifier[had_event], time, end
        length, passed = (data.stop - data.start)[had_event] * STRICT_MARGIN, time - data.start[rows]
        self._treated_length, self._treated_passed = length * data.treatment[had_event], passed * data.treatment[rows]
        untreated = self._histories.from_here(length - self._treated_length)
        left = untreated[self._rows] - (passed - self._treated_passed)
        # A change of treatment ends its row. The margin must not leave it a sliver of untreated time, which would stop
        # its event from counting at a very low psi, so that the test would accept that psi.
        self._untreated_time = np.where(left < 2 * (STRICT_MARGIN - 1) * passed, 0, left)

        self._extremes: np.ndarray | None = None
        self._schedule: np.ndarray | None = None
        if (modifier != modifier[data.first_row]).any():
            self._schedule = data.schedule
            if self._schedule is None:
                self._extremes = np.quantile(modifier, [[LOW_SHARE], [1 - LOW_SHARE]])
            else:
                groups = [modifier[data.start == visit] for visit in self._schedule]
                self._extremes = np.array([(group.min(), group.max()) for group in groups]).T

    def intervals(self, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the ends of the open interval of intercepts on which an event counts, for each slope and time."""
        rates = np.exp(np.multiply.outer(slopes, self._modifier).clip(-100, 100))
        own, treated_time = (
            x.take(self._rows, axis=1) for x in (rates, self._histories.from_here(self._treated_length * rates))
        )
        treated_time -= self._treated_passed * own
        if self._extremes is None:  # the modifier never changes, so the person's later blips are known
            return _solve(treated_time, self._untreated_time, self._end - self._time, own)
        smallest = np.exp(np.multiply.outer(slopes, self._extremes).min(axis=1).clip(-100, 100))
        if self._schedule is None:
            # The next visit could come at once. The lowest blip of all would leave a steep slope too few events to be
            # rejected. The quantile misjudges only people who stay both treated and beyond it until the end.
            return _solve(treated_time, self._untreated_time, self._end - self._time, np.minimum(own, smallest))

        lower, upper = np.empty((2, *own.shape))
        bounds = np.append(self._schedule, np.inf)
        for k in range(len(self._schedule)):
            here = np.flatnonzero((bounds[k] <= self._time) & (self._time < bounds[k + 1]))
            lengths = np.diff(bounds[k:, None].clip(self._time[here], self._end[here]), axis=0)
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
    """Return the interval of log y on which treated y + untreated < the sum over pieces of length min(1, rate y).

    A piece is one interval of the remaining follow-up. The first has `length` and `rate`, and `later` holds the others'
    lengths (pieces by rows) and rates (slopes by pieces). As y grows, the pieces reach their cap of 1 in the order of
    their rates. So the sum is the least of a few straight lines, and each line gives one bound on y.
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
