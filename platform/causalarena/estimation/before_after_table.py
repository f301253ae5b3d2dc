"""Reading a table with one row per person, and a model's predictions before and after treatment."""

import logging

import numpy as np
import pandas as pd

from causalarena.delimited import Columns, Source, read_roles
from causalarena.errors import InputError
from causalarena.estimation.cohorts import BeforeAfterCohort, Subgroups
from causalarena.estimation.covariates import Covariates
from causalarena.estimation.overlap import gaps_in_overlap
from causalarena.estimation.people import People
from causalarena.estimation.study import Study, counted, point_out
from causalarena.estimation.subgroups import subgroups_of
from causalarena.problems.before_after import FEW_LABELS, BeforeAfter, Group

logger = logging.getLogger(__name__)

REQUIRED, OPTIONAL = ("treated", "pred_pre", "pred_post", "outcome"), ("id",)


def read_before_after(
    source: Source,
    columns: Columns | None,
    names: list[str],
    categorical: list[str],
    by: list[str],
    pre: list[str],
    post: list[str],
) -> Study:
    table, roles = read_roles(source, REQUIRED, OPTIONAL, columns)
    people = People(table, roles | {f"post ({name})": table.find(name) for name in post})
    covariates = Covariates(people, categorical, [role for role in people.roles if role != "pred_pre"])
    if "id" in roles:
        people.refuse(people.ids.duplicated().to_numpy(), f"{roles['id']} is repeated; give one row for each person")
    treated = people.flags("treated")
    if not treated.any():
        raise InputError(f"{table.source}: {roles['treated']} is never 1, so there is no effect on the treated")

    lasting = list(covariates.terms(names).values())
    x_pre = [*covariates.terms(pre).values(), *lasting]
    x_post = [*(people.numbers(name, ~treated) for name in post), *lasting] if post else []
    everyone = Group(
        np.reshape(x_pre, (len(x_pre), len(table))).T,
        np.reshape(x_post, (len(x_post), len(table))).T,
        people.numbers(roles["pred_pre"]),
        people.numbers(roles["pred_post"], optional=~treated),
        people.numbers(roles["outcome"], optional=True),
    )
    gaps = None
    if x_pre and not treated.all():
        gaps = list(gaps_in_overlap(covariates.variables, treated, np.arange(len(table))))
        point_out(people, gaps)

    subgroups: Subgroups = {}
    for name in by:
        subgroups |= subgroups_of(name, covariates.variable(name))
    order = _own_order(everyone, treated, list(subgroups.values()))
    data = BeforeAfter(*(everyone[order[arm[order]]] for arm in (treated, ~treated)))
    labeled = treated & ~np.isnan(everyone.outcome)
    if few := [name for name, rows in subgroups.items() if np.count_nonzero(rows & labeled) < FEW_LABELS]:
        logger.warning("Intervals may be too short with under %d labelled treated: %s.", FEW_LABELS, ", ".join(few))

    cohort = BeforeAfterCohort(data, {name: rows[order] for name, rows in subgroups.items()})
    places = order[: cohort.units]
    units = {"row": table.cells.index[places]} | ({"id": people.written_ids.array[places]} if "id" in roles else {})
    return Study(table.source, cohort, pd.DataFrame(units), _description(data, [*pre, *names], post), gaps)


def _own_order(everyone: Group, treated: np.ndarray, subgroups: list[np.ndarray]) -> np.ndarray:
    """The treated first, and then by the rows' values, so that no random split depends on the file's order."""
    leading = np.lexsort((everyone.pred_post, everyone.pred_pre, ~treated))
    keys = np.nan_to_num([everyone.pred_post[leading], everyone.pred_pre[leading], treated[leading]])
    if np.diff(keys).any(axis=0).all():
        return leading
    rest = (*subgroups, *everyone.x_post.T, *everyone.x_pre.T, everyone.outcome)
    return np.lexsort((*rest, everyone.pred_post, everyone.pred_pre, ~treated))


def _description(data: BeforeAfter, before: list[str], after: list[str]) -> str:
    arms = [
        f"{counted(len(group), *nouns)} ({np.count_nonzero(~np.isnan(group.outcome)):,} labelled)"
        for group, nouns in ((data.treated, ("treated person", "treated people")), (data.controls, ("control",)))
    ]
    later = f" Measured after: {', '.join(after)}." if after else ""
    return f"{' and '.join(arms)}. Covariates: {', '.join(before) or 'none'}.{later}"
