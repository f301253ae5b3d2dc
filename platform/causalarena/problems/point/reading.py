"""Reading a table with one row per unit: its covariates, treatment and outcome."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd

from causalarena.errors import InputError
from causalarena.problems.base import Study, counted
from causalarena.problems.clusters import read_clusters
from causalarena.problems.overlap import check_overlap
from causalarena.problems.point.data import Point
from causalarena.tables import TableReader
from causalarena.tables.reader import MAX_VALUES

logger = logging.getLogger(__name__)


def read_point(reader: TableReader) -> Study[Point]:
    table, column = reader.table, reader.roles["treatment"]
    reader.require_one_row_each()
    treated = reader.flags("treatment")
    if treated.all() or not treated.any():
        raise InputError(f"{table.source}: {column} is the same in every row, so there is nothing to compare")
    outcome, terms = _outcome(reader), reader.covariates()
    for name, values in terms.items():
        reader.refuse(~np.isfinite(values), f"{name} is too large for a computer's numbers")
    # In a tiny table each value may have a row to itself, and so seem to decide the treatment.
    decided = column if len(table) > 2 * MAX_VALUES else ""
    checks = [check_overlap(reader, treated, np.arange(len(table)), decided)] if terms else []
    if not terms:
        logger.warning("No covariates were given, so nothing is adjusted for. That suits only a randomised treatment.")
    cluster = read_clusters(reader, treated) if "cluster" in reader.roles else None

    subgroups = reader.subgroups()
    order = _order_by_value([treated, outcome, *(terms[name] for name in sorted(terms)), *subgroups.values()], cluster)
    data = Point(
        np.reshape([values[order] for values in terms.values()], (len(terms), len(table))).T,
        treated[order],
        outcome[order],
        None if cluster is None else pd.factorize(cluster[order])[0],  # The clusters' names then decide no fold.
        names=tuple(terms),
    )
    checks = [replace(check, name="Overlap in each covariate") for check in checks]
    return Study(data, _description(data, reader), order, subgroups=subgroups, checks=checks, list_as_table=True)


def _outcome(reader: TableReader) -> np.ndarray:
    """Read numbers, or else yes and no. Two other values, such as dead and alive, need `--treated outcome=dead`."""
    values = reader.table.values(reader.roles["outcome"])
    is_flag = not pd.api.types.is_numeric_dtype(values) and values.str.casefold().nunique() <= 2
    outcome = reader.flags("outcome") * 1.0 if is_flag or "outcome" in reader.treated else reader.numbers("outcome")
    if not np.ptp(outcome):
        raise InputError(f"{reader.table.source}: {reader.roles['outcome']} is the same in every row")
    return outcome


def _order_by_value(columns: list[np.ndarray], cluster: np.ndarray | None) -> np.ndarray:
    """Return an order that depends on the values alone, so that no random split depends on the file's order.

    The sorted rows are shuffled in a fixed way, since scikit-learn's models cross-validate on consecutive rows.
    """
    columns = columns if cluster is None else [*columns, cluster]
    rank = np.zeros(len(columns[0]), dtype=np.int64)
    for column in columns:
        rank = pd.factorize(rank * len(rank) + pd.factorize(column, sort=True)[0], sort=True)[0]
        if rank.max() == len(rank) - 1:  # There are no ties left to break.
            break
    return np.argsort(rank, kind="stable")[np.random.default_rng(0).permutation(len(rank))]


def _description(data: Point, reader: TableReader) -> str:
    treated = int(data.treated.sum())
    within = "" if data.cluster is None else f", in {counted(data.cluster.max() + 1, 'cluster')}"
    scale = "differences in risk" if data.binary else f"in the unit of {reader.roles['outcome']}"
    return (
        f"{treated:,} treated and {counted(len(data) - treated, 'untreated unit')}{within}. "
        f"Covariates: {', '.join(reader.covariate_names) or 'none'}. Effects are {scale}."
    )
