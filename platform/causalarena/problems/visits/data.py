"""People followed over visits, with a treatment that may change at each, until an event or the end."""

import re
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from causalarena.errors import MissingInput

Clock = Literal["calendar", "age"]
LAYOUT = (
    "The table needs a row for each person and interval. If it is wide, with a column for each visit, reshape it to "
    "long with pandas.wide_to_long, R's pivot_longer or Stata's reshape long. Give each row its visit's time as start "
    "and the next visit's as stop, end each person's last row at their event or exit, and set event to 1 only there."
)
TOLERANCE = 1e-9
"""Times that differ by less than this share of the longest follow-up are equal, whatever their unit."""


class FaultyRow(ValueError):
    """A row is wrong. `row` is its place in the input, and `fault` has a placeholder for each column's name."""

    def __init__(self, person: object, row: int, fault: str, covariate: str = "") -> None:
        super().__init__(person, row, fault, covariate)
        self.person, self.row, self.fault, self.covariate = person, row, fault, covariate

    def worded(self, columns: Mapping[str, str]) -> str:
        """Return the fault, with the caller's own names for the columns."""
        names = {"covariate": self.covariate, **columns}
        return re.sub(r"{(\w+)}", lambda argument: names.get(argument[1], argument[1]), self.fault)

    def __str__(self) -> str:
        return f"for person {self.person}, {self.worded({})}"


class PlannedEndMissing(MissingInput):
    """An estimator needs `Visits.planned_end`, and the data have none.

    >>> Visits([1], [0], [2], [1], [1]).require_planned_end()  # doctest: +IGNORE_EXCEPTION_DETAIL
    Traceback (most recent call last):
    PlannedEndMissing: G-estimation needs planned_end
    """

    advice = (
        "the planned end of follow-up: when each person's would have ended, as fixed at entry, had they neither had "
        "the event nor left. Give it as a number or a column with --follow-up (follow_up= in Python). The last time "
        "at which a person was seen is no substitute"
    )


@dataclass(frozen=True, init=False, eq=False)
class Visits:
    """One row per person and interval. Covariates are measured at its start, then treatment is set and held.

    The rows may come in any order and on any clock. They are sorted by person and time, and time is counted
    from each person's first start; `row` gives each one's place in the input.

    Args:
        person: Whose row it is.
        start, stop: The times at which the interval begins and ends.
        treatment: Whether the person is treated in the interval.
        event: Whether the event ended the interval.
        covariates: Numeric columns by name.
        planned_end: The end of follow-up as fixed at entry, known also for those who have the event or leave.
        dropout: Whether the person was lost at the end of the interval. By default, those who stop early with no event.
        competing: Whether a competing event, after which the event cannot happen, ended the interval.
        cluster: The label of the person's cluster, such as a hospital. It is stored as a number from 0.
        arm: Whether the person was randomised to treatment.
        entry: The person's first start on the time scale, such as age. Give it only if risk runs on that scale and
            not on the time since entry. `start` and `stop` still count from entry.
        at_visit: Whether the row starts at a visit, and not merely where treatment changes. By default it is inferred;
            see `is_visit`.

    >>> Visits(person=[7, 7], start=[11, 10], stop=[13, 11], treatment=[1, 0], event=[1, 0]).stop
    array([1., 3.])
    """

    row: np.ndarray
    person: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    treatment: np.ndarray
    event: np.ndarray
    covariates: dict[str, np.ndarray]
    planned_end: np.ndarray | None
    dropout: np.ndarray
    competing: np.ndarray | None = field(default=None, metadata={"optional": True})
    cluster: np.ndarray | None = field(default=None, metadata={"optional": True})
    arm: np.ndarray | None = field(default=None, metadata={"optional": True})
    entry: np.ndarray | None = field(default=None, metadata={"optional": True})
    at_visit: np.ndarray | None = field(default=None, metadata={"optional": True})

    def __init__(
        self,
        person: ArrayLike,
        start: ArrayLike,
        stop: ArrayLike,
        treatment: ArrayLike,
        event: ArrayLike,
        covariates: Mapping[str, ArrayLike] | None = None,
        planned_end: ArrayLike | None = None,
        dropout: ArrayLike | None = None,
        *,
        competing: ArrayLike | None = None,
        cluster: ArrayLike | None = None,
        arm: ArrayLike | None = None,
        entry: ArrayLike | None = None,
        at_visit: ArrayLike | None = None,
    ) -> None:
        if not np.size(person) or np.shape(start) != np.shape(person) or np.ndim(person) != 1:
            raise ValueError("person and start must hold one value for each row, and there must be rows")
        row = np.lexsort((np.asarray(start), np.asarray(person)))
        held = vars(self)
        held.update(row=row, person=np.asarray(person)[row])
        held.update(treatment=self._flags("treatment", treatment), event=self._flags("event", event))
        held["covariates"] = {name: self._numbers("covariate", x, name) for name, x in (covariates or {}).items()}
        flags = {"competing": competing, "arm": arm, "at_visit": at_visit}
        held.update({name: self._flags(name, values) for name, values in flags.items() if values is not None})
        if cluster is not None:
            held["cluster"] = self._numbers("cluster", np.unique(cluster, return_inverse=True)[1]).astype(int)
        if entry is not None:
            held["entry"] = self._numbers("entry", entry)

        times = [self._numbers("start", start), self._numbers("stop", stop)]
        if planned_end is not None:
            times.append(self._numbers("planned_end", np.broadcast_to(planned_end, np.shape(planned_end) or row.shape)))
        began, ended, *planned = _snapped(np.array(times) - times[0][self.first_row])
        held.update(start=began, stop=ended, planned_end=planned[0] if planned else None)

        early = self.is_last & ~self.event & (ended < planned[0] if planned else False)
        if self.competing is not None:
            early &= ~self.competing
        held["dropout"] = early if dropout is None else self._flags("dropout", dropout)
        self._check_histories(early)

    def __len__(self) -> int:
        return len(self.person)

    @cached_property
    def is_first(self) -> np.ndarray:
        """Whether each row is its person's first."""
        return np.append(True, self.person[1:] != self.person[:-1])

    @property
    def is_last(self) -> np.ndarray:
        """Whether each row is its person's last."""
        return np.append(self.is_first[1:], True)

    @cached_property
    def first_row(self) -> np.ndarray:
        """For each row, the index of its person's first."""
        return np.maximum.accumulate(np.arange(len(self)) * self.is_first)

    @property
    def previous_treatment(self) -> np.ndarray:
        """The treatment of each row's person in the row before, and False in their first."""
        return np.append(False, self.treatment[:-1]) & ~self.is_first

    @property
    def is_decision(self) -> np.ndarray:
        """Where treatment is decided: everywhere, unless it never stops once started."""
        previous = self.previous_treatment
        return np.ones(len(self), dtype=bool) if (previous & ~self.treatment).any() else ~previous

    @cached_property
    def is_visit(self) -> np.ndarray:
        """Where a row starts at a visit. The other rows start where treatment changed between two visits.

        Unless `at_visit` says which they are, they are inferred. If the rows that keep their treatment follow a shared
        schedule, the rows off it are no visits. Otherwise a row is none if its treatment changes and its covariates
        repeat, unless that happens no more often than chance explains, as with covariates that take few values.
        """
        if self.at_visit is not None:
            return self.at_visit | self.is_first
        later = ~self.is_first
        changes = later & (self.treatment != self.previous_treatment)
        if not changes.any() or self._shared(self.start) is not None:
            return np.ones(len(self), dtype=bool)
        if (schedule := self._shared(self.start[~changes])) is not None:
            return np.isin(self.start, schedule)
        repeats, passed = later.copy(), np.diff(self.start, prepend=0)[later]
        for values in self.covariates.values():
            moves = np.diff(values, prepend=0)[later]
            # A covariate such as age moves with time, visit or not.
            if not (np.ptp(moves) and np.ptp(passed) and abs(np.corrcoef(moves, passed)[0, 1]) > 0.9):
                repeats[later] &= moves == 0
        suspect = changes & repeats
        if repeats[later].all():  # no covariate ever changes, so nothing marks a visit
            return ~suspect
        # Covariates may move less often at a change of treatment than at other visits, hence the factor 2.
        chance, count = repeats[later & ~changes].mean(), np.count_nonzero(changes)
        by_chance = count * min(2 * chance, (1 + chance) / 2) + 3 * np.sqrt(count * chance * (1 - chance))
        return ~suspect if suspect.sum() > min(by_chance, count - 1) else np.ones(len(self), dtype=bool)

    @property
    def last_visit(self) -> np.ndarray:
        """For each row, the time of the latest visit."""
        return self.start[np.maximum.accumulate(np.arange(len(self)) * self.is_visit)]

    @cached_property
    def schedule(self) -> np.ndarray | None:
        """The times of the visits if everyone shares them: no row then has another's visit inside it."""
        return self._shared(self.start[self.is_visit])

    def _shared(self, starts: np.ndarray) -> np.ndarray | None:
        starts = np.unique(starts)
        following = np.append(starts, np.inf)[np.searchsorted(starts, self.start, side="right")]
        return starts if (self.stop <= following).all() else None

    def require_planned_end(self) -> np.ndarray:
        """Return `planned_end`, or raise `PlannedEndMissing` if the data have none."""
        if self.planned_end is None:
            raise PlannedEndMissing("G-estimation needs planned_end, the end of follow-up as fixed at entry")
        return self.planned_end

    def of_people(self, people: np.ndarray) -> "Visits":
        """Return the people at these places in the sorted order, numbered anew. One listed twice becomes two.

        In the result, `row` gives each row's place in this table.
        """
        firsts = np.flatnonzero(self.is_first)
        counts = np.diff(firsts, append=len(self))[people]
        rows = np.repeat(firsts[people] - (counts.cumsum() - counts), counts) + np.arange(counts.sum())
        return self._take(rows, person=np.repeat(np.arange(len(people)), counts))

    def cut_at(self, times: np.ndarray) -> "Visits":
        """Return the same histories, with each row cut at those of these sorted times that fall inside it.

        In the result, `row` gives each piece's row in this table, and only a row's first piece can be a visit.
        """
        if not len(times):  # nothing is cut, so the columns and what is cached of them are shared
            same = copy(self)
            vars(same)["row"] = np.arange(len(self))
            return same
        before = np.searchsorted(times, self.start, side="right")
        counts = np.searchsorted(times, self.stop) - before + 1
        rows = np.repeat(np.arange(len(self)), counts)
        place = np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
        first, last, bounds = place == 0, place == counts[rows] - 1, np.concatenate([[0], times, [0]])
        endings = {name: getattr(self, name) for name in ("event", "dropout", "competing")}
        return self._take(
            rows,
            start=np.where(first, self.start[rows], bounds[before[rows] + place]),
            stop=np.where(last, self.stop[rows], bounds[before[rows] + place + 1]),
            is_visit=self.is_visit[rows] & first,
            **{name: ends[rows] & last for name, ends in endings.items() if ends is not None},
        )

    def _take(self, rows: np.ndarray, **changes: np.ndarray) -> "Visits":
        """Return these rows, unchecked. Which of them are visits is not inferred again."""
        columns = {name: getattr(self, name) for name in (*(column.name for column in fields(self)), "is_visit")}
        covariates = {name: values[rows] for name, values in columns.pop("covariates").items()}
        taken = object.__new__(type(self))
        vars(taken).update({name: None if x is None else x[rows] for name, x in columns.items() if name not in changes})
        vars(taken).update(changes, row=rows, covariates=covariates)
        return taken

    def _numbers(self, argument: str, values: ArrayLike, covariate: str = "") -> np.ndarray:
        try:
            numbers = np.asarray(values, dtype=float)
        except (TypeError, ValueError):
            raise ValueError(f"{covariate or argument} must hold numbers") from None
        if numbers.shape != self.row.shape:
            raise ValueError(f"{covariate or argument} has shape {numbers.shape}, and there are {len(self)} rows")
        numbers = numbers[self.row]
        self._refuse(~np.isfinite(numbers), f"{{{argument}}} is missing or infinite", covariate)
        return numbers

    def _flags(self, argument: str, values: ArrayLike) -> np.ndarray:
        numbers = self._numbers(argument, values)
        self._refuse((numbers != 0) & (numbers != 1), f"{{{argument}}} is neither 0 nor 1")
        return numbers == 1

    def _check_histories(self, early: np.ndarray) -> None:
        later, last_stop = ~self.is_first, np.roll(self.stop, 1)
        self._refuse(self.stop <= self.start, "{stop} is not after {start}")
        self._refuse(later & (self.start < last_stop), "intervals overlap: {start} is before another row's {stop}")
        self._refuse(later & np.roll(self.event, 1), "this row follows one in which {event} is 1")
        self._refuse(later & np.roll(self.dropout, 1), "this row follows one in which {dropout} is 1")
        self._refuse(later & (self.start > last_stop), "intervals leave a gap: {start} is after the last row's {stop}")
        self._refuse(self.event & self.dropout, "{event} and {dropout} are both 1")
        if self.competing is not None:
            self._refuse(later & np.roll(self.competing, 1), "this row follows one in which {competing} is 1")
            self._refuse(self.event & self.competing, "{event} and {competing} are both 1")
            self._refuse(self.dropout & self.competing, "{dropout} and {competing} are both 1")
        for name in ("planned_end", "cluster", "arm", "entry"):
            if (values := getattr(self, name)) is not None:
                self._refuse(values != values[self.first_row], f"{{{name}}} changes between rows")
        if self.planned_end is not None:
            self._refuse(self.stop > self.planned_end, "{stop} is after {planned_end}")
            self._refuse(early & ~self.dropout, "the last {stop} is before {planned_end}, with no {event} or {dropout}")

    def _refuse(self, rows: np.ndarray, fault: str, covariate: str = "") -> None:
        if rows.any():
            raise FaultyRow(self.person[rows.argmax()], int(self.row[rows.argmax()]), fault, covariate)


def _snapped(times: np.ndarray) -> np.ndarray:
    """Make times that differ only by rounding exactly equal."""
    distinct, places = np.unique(times, return_inverse=True)
    apart = np.append(True, np.diff(distinct) > TOLERANCE * distinct[-1])
    return distinct[apart][apart.cumsum() - 1][places].reshape(times.shape)
