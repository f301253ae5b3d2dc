"""Reading one stored data set: its covariates, treatment and outcome, and the truths that its other columns hold."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from causalarena import InputError, Sample
from causalarena.problems import Point
from causalarena.tables import Table, TableReader, column_name, read_table
from causalarena_scenarios.point.caching import until_changed
from causalarena_scenarios.point.data_sets import Key, rows_by_key

USUAL_NAMES = {
    "treatment": ("treatment", "treat", "treated", "z", "t", "a", "w"),
    "outcome": ("outcome", "y", "yf", "y_factual"),
    "counterfactual": ("counterfactual", "ycf", "y_cfactual"),
    "y0": ("y0", "y.0"),
    "y1": ("y1", "y.1"),
    "mu0": ("mu0", "mu.0", "mu_0"),
    "mu1": ("mu1", "mu.1", "mu_1"),
    "effect": ("effect", "tau", "cate"),
    "id": ("id", "sample_id"),
}
"""The names that each role's column has in the public benchmarks. The first is the role's own."""
EXPECTED = tuple(name for names in USUAL_NAMES.values() for name in names)
AVERAGES = ("ate", "att", "satt")
TRUTH_LIKE = {*AVERAGES, *EXPECTED, "e", "ps", "propensity", "ite"} - {"z", "t", "a", "w"}
"""Columns with these names would give the answer away, so they are covariates only if the user lists them."""
ROUNDING = 1e-4


@dataclass(frozen=True)
class Layout:
    """What the user says of the columns. `stored` explains each field."""

    columns: Mapping[str, str]
    covariate_file: Path | None
    covariates: tuple[str, ...]
    categorical: tuple[str, ...]
    ignore: tuple[str, ...]


def sample_from(table: Table, layout: Layout) -> Sample[Point]:
    """Return the data set in this table, with the truths that it holds."""
    reader = TableReader(table, _roles(table, layout))
    treated = reader.flags("treatment")
    known = {role: reader.numbers(role) for role in reader.roles.keys() - {"treatment", "id"}}
    if "y0" in known:
        outcome, other = np.where(treated, [known["y1"], known["y0"]], [known["y0"], known["y1"]])
        differs = np.abs(known.setdefault("outcome", outcome) - outcome) > ROUNDING * np.abs(outcome).max()
        reader.refuse(differs, "the outcome is not y1 for a treated unit, or y0 for another")
        known["counterfactual"] = other
    if treated.all() or not treated.any():
        raise reader.fault(0, f"{reader.roles['treatment']} is the same for every unit of this data set")

    truth: dict = {}
    if (effect := known["mu1"] - known["mu0"] if "mu0" in known else known.get("effect")) is not None:
        truth = {"ate": effect.mean(), "att": effect[treated].mean(), "cate": effect}
    if "counterfactual" in known:
        truth["satt"] = (known["outcome"] - known["counterfactual"])[treated].mean()
    covariates, names = _covariates(reader, layout)
    return Sample(Point(covariates, treated, known["outcome"], names=names), truth)


@until_changed
def stated_truths(file: Path) -> dict[Key, dict[str, float]]:
    """Read a table with a row for each data set, and columns for any of ate, att and satt."""
    reader = TableReader(table := read_table(file, (*AVERAGES, "setting", "replicate")), {})
    if not (columns := {name: reader.numbers_in(name) for name in AVERAGES if table.has(name)}):
        raise InputError(f"{table.source} needs a column for at least one of {', '.join(AVERAGES)}")
    truths = {}
    for key, (row, *repeats) in rows_by_key(table).items():
        if repeats:
            raise reader.fault(repeats[0], "its setting and replicate are those of an earlier row")
        truths[key] = {name: float(values[row]) for name, values in columns.items()}
    return truths


def _roles(table: Table, layout: Layout) -> dict[str, str]:
    """Find each role's column: the one that the user named, or else the only one with a usual name."""
    roles = {role: table.find(name) for role, name in layout.columns.items()}
    taken = {column_name(name) for name in (*roles.values(), *layout.covariates, *layout.categorical, *layout.ignore)}
    for role, usual in USUAL_NAMES.items():
        found = [] if role in roles else [table.find(name) for name in usual if table.has(name) and name not in taken]
        if len(found) > 1 and column_name(found[0]) != role:
            example = f"columns: {{{role}: {found[0]}}}"
            raise InputError(f"{table.source}: {' or '.join(found)} could be the {role}. Choose, as in {example}")
        if found:
            roles[role] = found[0]
    needed = ["treatment", *(("y0", "y1") if roles.keys() & {"y0", "y1"} else ("outcome",))]
    for role in (*needed, *(("mu0", "mu1") if roles.keys() & {"mu0", "mu1"} else ())):
        if role not in roles:
            raise InputError(
                f"{table.source} has no column for {role}. Name it, as in columns: {{{role}: NAME}}. Its columns are "
                f"{', '.join(table.cells.columns[:30])}"
            )
    return roles


def _covariates(reader: TableReader, layout: Layout) -> tuple[np.ndarray, tuple[str, ...]]:
    choice = (layout.covariates, layout.categorical, layout.ignore)
    if layout.covariate_file is None:
        return _terms(reader.table, reader.roles, *choice)
    values, names, ids = _shared_covariates(layout.covariate_file, *choice)
    if ids is not None and "id" in reader.roles:
        rows = ids.get_indexer(reader.ids)
        reader.refuse(rows < 0, f"this unit is not in {layout.covariate_file}")
        return values[rows], names
    if len(values) != len(reader.table):
        raise InputError(
            f"{layout.covariate_file} has {len(values):,} rows, and a data set of {reader.table.source} has "
            f"{len(reader.table):,}. They must list the same units in the same order, or both have a column id"
        )
    return values, names


@until_changed
def _shared_covariates(file: Path, *choice: tuple[str, ...]) -> tuple[np.ndarray, tuple[str, ...], pd.Index | None]:
    table = read_table(file, (*choice[0], *choice[1]))
    ids = [table.find(name) for name in USUAL_NAMES["id"] if table.has(name)]
    reader = TableReader(table, {"id": ids[0]} if ids else {})
    reader.require_one_row_each()
    return *_terms(table, reader.roles, *choice), pd.Index(reader.ids) if reader.roles else None


def _terms(
    table: Table, roles: dict[str, str], listed: Collection[str], categorical: Collection[str], ignore: Collection[str]
) -> tuple[np.ndarray, tuple[str, ...]]:
    if not listed:
        taken = {*map(column_name, (*roles.values(), *ignore)), "setting", "replicate"}
        listed = [name for name in table.cells.columns if column_name(name) not in taken]
        if suspects := [name for name in listed if column_name(name) in TRUTH_LIKE]:
            raise InputError(
                f"{table.source}: {suspects[0]} may be a truth, which estimators must not see. Put it under `ignore`, "
                "or list the covariates under `covariates`"
            )
    terms = TableReader(table, roles, [*dict.fromkeys([*listed, *categorical])], categorical).covariates()
    return np.reshape([*terms.values()], (len(terms), len(table))).T, tuple(terms)
