"""Times as numbers or dates, and the planned end of follow-up."""

import logging
import re

import numpy as np
import pandas as pd

from causalarena.delimited import read_table
from causalarena.errors import InputError
from causalarena.estimation.people import People
from causalarena.problems.visits import TOLERANCE

logger = logging.getLogger(__name__)

ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
FORMS = "Write all times as numbers, or all as dates such as 2024-01-31"
DAY = pd.Timedelta(days=1)
EPOCH = pd.Timestamp(0, tz="UTC")


def read_times(people: People, column: str) -> tuple[np.ndarray, bool]:
    """Numbers in the user's unit, or dates and durations in days; and whether they are dates."""
    cells = people.table.cells[column]
    if pd.api.types.is_timedelta64_dtype(cells):
        people.require(cells.notna().to_numpy(), column)
        return (cells / DAY).to_numpy(float), False
    if not (pd.api.types.is_datetime64_any_dtype(cells) or _starts_with_dates(cells)):
        try:
            people.table.numbers(column)
        except InputError as error:
            raise InputError(f"{error}. {FORMS}") from None
        return people.numbers(column), False
    if not pd.api.types.is_datetime64_any_dtype(cells):
        cells = people.table.text(column)
    people.require(cells.notna().to_numpy(), column)
    dates = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
    people.refuse(dates.isna().to_numpy(), f"{column} is {cells.iloc[dates.isna().argmax()]!r}", f". {FORMS}")
    return ((dates - EPOCH) / DAY).to_numpy(float), True


def _starts_with_dates(cells: pd.Series) -> bool:
    return any(ISO_DATE.match(str(cell)) for cell in cells.iloc[:100])


def planned_ends(
    people: People, follow_up: float | str, entry: np.ndarray, stop: np.ndarray, event: np.ndarray
) -> np.ndarray:
    """On the table's clock. `follow_up` counts from each person's entry where more people then complete it."""
    given = _given(people, follow_up)
    slack = TOLERANCE * (stop - entry).max()
    candidates = (given, entry + given)
    readings = [ends for ends in candidates if (stop <= ends + slack).all()]
    if not readings:  # `Visits` will name a row, and it should be one that breaks the reading that was meant
        return min(candidates, key=lambda ends: np.count_nonzero(stop > ends + slack))
    ends = max(readings, key=lambda ends: np.count_nonzero(stop >= ends - slack))
    reached = stop >= ends - slack
    if not reached.any() and event.sum() < people.ids.nunique():
        raise InputError(
            f"nobody is followed until the planned end, {follow_up}, so everyone without the event would count as "
            f"lost. Is it in the unit of {people.roles['stop']}?"
        )
    if reached[event].all() and np.ptp((ends - entry)[event]) > slack:
        raise InputError(
            f"{follow_up} equals {people.roles['stop']} for everyone with the event, so it is the observed end of "
            "follow-up. Give the planned one: when each person's follow-up would have ended without the event"
        )
    if ends is not given:
        logger.info("The planned end of follow-up, %s, counts from each person's entry.", follow_up)
    return ends


def _given(people: People, follow_up: float | str) -> np.ndarray:
    if isinstance(follow_up, str) and people.table.has(follow_up):
        return read_times(people, people.table.find(follow_up))[0]
    try:
        (end,), _ = read_times(People(read_table(pd.DataFrame({"end": [follow_up]})), {}), "end")
    except InputError:
        columns = ", ".join(people.table.cells.columns)
        raise InputError(
            f"the follow-up {follow_up!r} is no number, date or column; the columns are {columns}"
        ) from None
    return np.full(len(people.table), end)
