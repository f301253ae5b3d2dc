"""Reading results: a sweep's, or a table from other software."""

import logging
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from causalarena.base import Measure
from causalarena.errors import InputError, unknown
from causalarena.results.combined import combine
from causalarena.results.imported import Layout, SourceFits, read_fits
from causalarena.results.mlflow_server import Server
from causalarena.results.results import REPORT, Results, read_folder, with_measures
from causalarena.results.store import Store
from causalarena.sweep.loading import load_plugins, own_measures
from causalarena.tables import Columns, Source
from causalarena.tables.formats import EXTENSIONS, file_and_sheet

logger = logging.getLogger(__name__)

Sources: TypeAlias = Source | Sequence[Source]
ByEstimand: TypeAlias = float | str | Mapping[str, float] | Sequence[str]
"""One number for every estimand, or one for each: as a mapping, or as text in the form ESTIMAND=X."""


def with_caveats(results: Results) -> Results:
    for caveat in results.caveats():
        logger.warning("%s", caveat)
    return results


def load(
    folder: Sources,
    *,
    truth: ByEstimand | None = None,
    null: ByEstimand | None = None,
    columns: Columns | None = None,
    group: Sequence[str] = (),
    estimand: str | None = None,
    level: float | None = None,
    df: float | str | None = None,
    first_replicate: int | None = None,
    plugins: Sequence[Any] = (),
) -> Results:
    """Open a results folder, a table of fits from other software, or several as one. The options describe the tables.

    Args:
        folder: A results folder, an object store's URI, a file or a DataFrame, or a list of these.
        truth: The true value, if the table has no column for it. A mapping gives one for each estimand.
        null: The value that `power` tests against, given as `truth` is. It applies to folders too.
        columns: Maps roles, such as "estimate" and "se", to the table's own names. A list has a column for each
            estimator, or under "estimator" the columns that name one together.
        group: The columns that tell scenarios apart.
        estimand: The estimand of a table that has no column for it.
        level: The level of the intervals; 0.95 by default.
        df: Degrees of freedom, as a number or a column, to make t intervals of SEs. By default they are normal.
        first_replicate: The tables' number for a folder's replicate 0. By default it is their lowest, if 0 or 1.
        plugins: Python files or classes with measures of your own, which join the built-in ones.

    >>> load(pd.DataFrame({"replicate": [0, 1], "b": [0.5, 2.0]}), truth=1, columns={"estimate": "b"}).fits
    2
    """
    sources: list[Any] = list(folder) if isinstance(folder, list | tuple) else [folder]
    truths, nulls = _by_estimand("truth", truth), _by_estimand("null", null)
    options: dict[str, Any] = {"truth": truths or None, "columns": columns or None, "group": group or None}
    options |= {"estimand": estimand, "level": level, "df": df, "first_replicate": first_replicate}
    given = [name for name, value in options.items() if value is not None]
    groups = [group] if isinstance(group, str) else group
    layout = Layout(truths, columns, groups, 0.95 if level is None else level, df, estimand)
    if not sources:
        raise InputError("name at least one results folder or table")
    are_folders = [_is_folder(source, bool(given)) for source in sources]
    if given and all(are_folders):
        raise InputError(f"{sources[0]} is a results folder, but {given[0]} is for a table from other software")
    if len(sources) > 1:
        fits = [
            _folder_fits(source) if is_folder else read_fits(source, layout, name=f"table {i}", alone=False)
            for i, (source, is_folder) in enumerate(zip(sources, are_folders, strict=True), 1)
        ]
        results = combine(fits, first_replicate)
    elif are_folders[0]:
        results = read_folder(os.fspath(sources[0]))
    else:
        table = read_fits(sources[0], layout)
        results = Results(table.design, table.rows, table.notes)
    scored = {name: cell.vectors.get(name, name) for cell in results.design.cells for name in cell.estimands}
    estimands = dict.fromkeys(scored.values())  # A vector has a truth for each element, but one null.
    for values, known in ((truths, scored), (nulls, estimands)):
        if strange := [name for name in values if name and name not in known]:
            raise InputError(unknown("estimand", strange[0], known))
    if nulls:
        chosen = {name: nulls.get(name, nulls.get("", 0.0)) for name in estimands if name in nulls or "" in nulls}
        results.design = replace(results.design, nulls=results.design.nulls | chosen)
    return with_caveats(with_measures(results, _measures_in(plugins)))


def _measures_in(plugins: Sequence[Any]) -> list[Measure]:
    with load_plugins([plugins] if isinstance(plugins, str | Path | type) else list(plugins)) as registry:
        return own_measures(registry)


def _is_folder(source: Source, describes_table: bool) -> bool:
    """Tell a results folder from a table. A folder of Parquet files is a table."""
    if not isinstance(source, str | os.PathLike):
        return False
    path = file_and_sheet(source)[0]
    if "://" in str(source) or (path / "causalarena.json").exists():
        return True
    if not describes_table and (path.is_dir() or not path.exists()) and path.suffix.lower() not in EXTENSIONS:
        raise InputError(f"{path} is not a results folder: it has no causalarena.json")
    return False


def _folder_fits(folder: str | Path) -> SourceFits:
    results = read_folder(os.fspath(folder))
    return SourceFits(str(results._store), results.design, results._rows, results._notes)


def _by_estimand(what: str, given: Any) -> dict[str, float]:
    """Return a finite number for each estimand that is named, and under "" the one for all others."""
    if not isinstance(given, Mapping | list | tuple):
        given = [] if given is None else [given]
    pairs = given.items() if isinstance(given, Mapping) else [str(text).rpartition("=")[::2] for text in given]
    values: dict[str, float] = {}
    for name, text in pairs:
        try:
            value = float(text)
        except (TypeError, ValueError):
            value = math.nan
        if not math.isfinite(value):
            raise InputError(f"the {what} must be a finite number, not {text}")
        if (earlier := values.setdefault(str(name).strip(), value)) != value:
            raise InputError(f"the {what} is given as both {earlier:g} and {value:g}")
    return values


def leaderboard(
    folder: Sources,
    *,
    by: str | None = None,
    reference: str | None = None,
    where: Mapping[str, Any] | None = None,
    **table: Any,
) -> pd.DataFrame:
    """Return the measures and the rank of each estimator in each cell and estimand.

    Args:
        folder, **table: As for `load`.
        by, reference: As for `Results.leaderboard`.
        where: Keeps the fits that have one of the given values in each column.

    >>> leaderboard("results/example", by="rmse", where={"estimator": "cox"})["rank"].tolist()
    [1]
    """
    return load(folder, **table).where(where).leaderboard(by, reference)


def report(
    folder: Sources,
    *,
    out: str | Path | None = None,
    by: str | None = None,
    reference: str | None = None,
    where: Mapping[str, Any] | None = None,
    **table: Any,
) -> Path:
    """Write the report, one HTML file, and return its path.

    Args:
        folder, by, reference, where, **table: As for `leaderboard`.
        out: The file. By default it is report.html in the folder, or beside the table. For several sources it
            is combined-report.html in the working folder.

    >>> report("results/example").name
    'report.html'
    """
    results = load(folder, **table)
    source, *others = folder if isinstance(folder, list | tuple) else [folder]
    if out is None and others:
        out = f"combined-{REPORT}"
    elif out is None and not hasattr(results, "folder") and isinstance(source, str | os.PathLike):
        out = file_and_sheet(source)[0].with_name(f"{results.design.name}-{REPORT}")
    return results.where(where).report(out, by=by, reference=reference)


def export(folder: str | Path) -> pd.DataFrame:
    """Return one row for each fit and estimand.

    Args:
        folder: A results folder, or an object store's URI.

    >>> export("results/example").replicate.tolist()
    [0, 1, 2, 3, 4]
    """
    return with_caveats(read_folder(folder)).export()


def ui(folder: str | Path, *, port: int | None = None, plugins: Sequence[Any] = ()) -> Server:
    """Bring the folder's own MLflow database up to date, and serve it on loopback until the result is stopped.

    Only those who have the token in its `url` get in.

    Args:
        folder: A results folder, which may be read-only or have a run under way.
        port: The port to listen on; by default 5000, or any that is free.
        plugins: As for `load`.

    >>> with ui("results/example") as server:
    ...     server.url.startswith("http://127.0.0.1:")
    True
    """
    return Server(Store(folder), _measures_in(plugins), port)
