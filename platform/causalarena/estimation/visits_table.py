"""Reading a table with one row per person and interval."""

import logging

import numpy as np
import pandas as pd

from causalarena.delimited import Columns, Source, column_name, read_roles
from causalarena.errors import InputError
from causalarena.estimation.cohorts import Subgroups, VisitsCohort
from causalarena.estimation.covariates import MAX_CATEGORIES, Covariates
from causalarena.estimation.overlap import Gap, gaps_in_overlap
from causalarena.estimation.people import People
from causalarena.estimation.study import Study, counted, point_out
from causalarena.estimation.subgroups import subgroups_of
from causalarena.estimation.times import planned_ends, read_times
from causalarena.problems.visits import FaultyRow, Visits

logger = logging.getLogger(__name__)

REQUIRED, OPTIONAL = ("id", "stop", "treatment", "event"), ("start", "dropout")
VISIT = "visit"


def read_visits(
    source: Source,
    columns: Columns | None,
    names: list[str],
    categorical: list[str],
    by: list[str],
    follow_up: float | str | None,
) -> Study:
    people = People(*read_roles(source, REQUIRED, OPTIONAL, columns))
    covariates = Covariates(people, categorical, (*REQUIRED, "dropout"))
    data = _visits(people, covariates.terms(names), follow_up)
    gaps = _check_overlap(people, covariates, data)
    if not names:
        logger.warning("No covariates were given, so no estimate is adjusted for confounding.")

    visit = np.arange(len(data)) - data.first_row + 1
    subgroups: Subgroups = {}
    for name in by:
        if column_name(name) != VISIT:
            subgroups |= subgroups_of(name, covariates.variable(name)[data.row])
        else:
            numbers = covariates.variable(name)[data.row] if people.table.has(name) else visit
            subgroups |= subgroups_of(name, numbers, MAX_CATEGORIES)
    lines, ids = people.table.cells.index[data.row], people.written_ids.array[data.row]
    units = pd.DataFrame({"row": lines, "id": ids, VISIT: visit})
    description = _description(data, names, follow_up is not None or "dropout" in people.roles)
    # Shared steps are seeded by the data's contents, so these must keep no trace of the file's order.
    cohort = VisitsCohort(data.of_people(np.arange(data.is_first.sum())), subgroups)
    return Study(people.table.source, cohort, units, description, gaps if names else None)


def _visits(people: People, terms: dict[str, np.ndarray], follow_up: float | str | None) -> Visits:
    roles, person = people.roles, pd.factorize(people.ids, sort=True)[0]
    start, stop = _intervals(people)
    treatment, event = people.flags("treatment"), people.flags("event")
    dropout = people.flags("dropout") if "dropout" in roles else None
    if not event.any():
        raise InputError(f"{people.table.source}: {roles['event']} is never 1, so there are no events to learn from")
    ends = None
    if follow_up is not None:
        entry = pd.Series(start).groupby(person).transform("min").to_numpy()
        ends = planned_ends(people, follow_up, entry, stop, event)
    try:
        data = Visits(person, start, stop, treatment, event, terms, ends, dropout)
    except FaultyRow as error:
        named = {"start": "0", **roles, "planned_end": f"the planned end of follow-up ({follow_up})"}
        raise people.fault(error.row, error.worded(named)) from None
    _refuse_split(people, data.row[data.is_first], data.row[data.is_last], start, stop)
    return data


def _refuse_split(people: People, first: np.ndarray, last: np.ndarray, start: np.ndarray, stop: np.ndarray) -> None:
    """If 7 enters just as 007 leaves, they are one person. `first` and `last` are each person's rows in the table."""
    ids = people.ids.iloc[first]
    if pd.api.types.is_numeric_dtype(ids):
        return
    folded = ids.str.casefold().str.replace(r"^0+|\.0+$|\s", "", regex=True)
    alike = folded.duplicated(keep=False).to_numpy()
    leaving = dict(zip(zip(folded[alike], stop[last[alike]], strict=True), ids[alike], strict=True))
    for row, name in zip(first[alike], folded[alike], strict=True):
        if earlier := leaving.get((name, start[row])):
            column = people.roles["id"]
            raise people.fault(row, f"follow-up starts as that of {earlier} stops; write one person's {column} one way")


def _intervals(people: People) -> tuple[np.ndarray, np.ndarray]:
    roles = people.roles
    stop, dated = read_times(people, roles["stop"])
    if "start" in roles:
        start, start_dated = read_times(people, roles["start"])
        if dated != start_dated:
            raise InputError(f"of {roles['start']} and {roles['stop']}, one holds dates and the other numbers")
        return start, stop
    if dated or people.ids.duplicated().any():
        why = f"{roles['stop']} holds dates" if dated else "people have several rows"
        raise InputError(f"{people.table.source} has no column for start; name it, since {why}")
    logger.info("There is no column for start, so everyone's one interval starts at 0.")
    return np.zeros(len(stop)), stop


def _check_overlap(people: People, covariates: Covariates, data: Visits) -> list[Gap]:
    treatment, decisions = people.roles["treatment"], data.row[data.is_decision]
    if np.ptp(data.treatment[data.is_decision].astype(int)) == 0:
        fault = f"{treatment} is {data.treatment[0]:d}, as in every row. There is no overlap: nobody to compare with"
        raise people.fault(data.row[0], fault)
    treated = np.empty(len(data), dtype=bool)
    treated[data.row] = data.treatment
    gaps = list(gaps_in_overlap(covariates.variables, treated, decisions))
    for gap in gaps:
        if gap.complete:
            fault = f"there is no overlap: {gap.column} alone decides {treatment} in every row ({gap.description})"
            raise people.fault(gap.example, fault)
    point_out(people, gaps)
    return gaps


def _description(data: Visits, names: list[str], losses_known: bool) -> str:
    counts = [
        counted(data.is_first.sum(), "person", "people"),
        f"{counted(len(data), 'interval')} ({data.treatment.mean():.0%} treated)",
        counted(data.event.sum(), "event"),
        f"{data.dropout.sum():,} lost before the planned end" if losses_known else "censoring taken as uninformative",
    ]
    absorbing = "" if data.is_decision.all() else " Treatment never stops once started."
    return f"{', '.join(counts)}.{absorbing} Covariates: {', '.join(names) or 'none'}."
