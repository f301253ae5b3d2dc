"""Finding the data sets in a benchmark's files: one table, a folder of tables, or NumPy arrays."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from causalarena import InputError
from causalarena.tables import Table, read_table, respelled
from causalarena_scenarios.point.caching import until_changed

Key = tuple[Any, Any]
"""A data set's setting and replicate, as its files name them. Either is None if they have no such thing."""
DataSets = dict[Key, Callable[[], Table]]

IHDP_HEADER = ("treatment", "outcome", "counterfactual", "mu0", "mu1")
NUMBERED = re.compile(r"(?:[^.].*?)??(\d+)(?:\.[a-z]\w*)+", re.IGNORECASE)
"""The name of a replicate's file, such as zymu_13.csv."""
NUMBER = re.compile(r"[-+]?\d[-+\d.,eE]*")


@until_changed
def data_sets(path: Path, expected: tuple[str, ...], header: tuple[str, ...]) -> DataSets:
    """Return a function that reads each data set: every setting's first replicate, then every second, and so on."""
    if path.is_dir():
        found = _in_folder(path, expected, header)
    elif path.suffix.lower() == ".npz":
        found = _in_arrays(path)
    else:
        table = _table(path, expected, header)
        found = {key: partial(_part, table, rows) for key, rows in rows_by_key(table).items()}
    if not found:
        raise InputError(f"{path} holds no data set. In a folder, each file's name must end in its replicate's number")
    by_setting: dict[Any, list[Key]] = {}
    for key in sorted(found, key=lambda key: [(isinstance(part, str), part or 0) for part in key]):
        by_setting.setdefault(key[0], []).append(key)
    places = {key: place for keys in by_setting.values() for place, key in enumerate(keys)}
    return {key: found[key] for key in sorted(places, key=places.__getitem__)}


def rows_by_key(table: Table) -> dict[Key, np.ndarray]:
    """Return the positions of each data set's rows, going by the columns setting and replicate."""
    if not len(table):
        raise InputError(f"{table.source} has no rows")
    columns = {name: table.values(name) for name in ("setting", "replicate") if table.has(name)}
    for name, values in columns.items():
        if values.isna().any():
            raise table.fault(values.index[values.isna().argmax()], f"{name} is missing")
        codes, names = values.factorize()
        if not pd.api.types.is_numeric_dtype(values) and (found := respelled(codes, names, r"[\s*]|[.,;:]$")):
            raise table.fault_in(name, int(found[0].argmax()), f"and other rows have {found[1]!r}; spell them alike")
    groups = pd.DataFrame(columns).groupby(list(columns)).indices if columns else {(): np.arange(len(table))}
    named = ((dict(zip(columns, k if isinstance(k, tuple) else [k], strict=True)), rows) for k, rows in groups.items())
    return {(label(key.get("setting")), label(key.get("replicate"))): rows for key, rows in named}


def label(value: Any) -> Any:
    """Return one form for the ways to write a setting or a replicate, so that a folder 07 is the setting 7."""
    try:
        return int(number) if (number := float(value)).is_integer() else number
    except (TypeError, ValueError):
        return value and value.casefold()


def _part(table: Table, rows: np.ndarray) -> Table:
    return replace(table, cells=table.cells.iloc[rows])


def _table(file: Path, expected: Iterable[str], header: tuple[str, ...]) -> Table:
    """Read a table. If it has no header row, its first columns get the names in `header`, and the rest x1, x2..."""
    if not (separator := _separator_of_numbers(file)):
        if header:
            raise InputError(f"{file} does not start with a row of numbers, so leave out `header`")
        return read_table(file, tuple(expected))
    try:
        cells = pd.read_csv(file, header=None, sep=separator, skipinitialspace=True, skip_blank_lines=False, dtype=str)
    except ValueError as error:
        raise InputError(f"cannot read {file}: {error}") from None
    cells = cells.set_axis(cells.index + 1).dropna(how="all")
    cells = cells.iloc[:, :-1] if cells.iloc[:, -1].isna().all() else cells  # The rows end in a separator.
    if cells.iloc[0].tolist() == [str(place) for place in range(cells.shape[1])]:  # pandas numbers unnamed columns.
        cells = cells[1:]
    header = header or (IHDP_HEADER if "ihdp" in file.name.lower() and cells.shape[1] == 30 else ())
    if not 0 < len(header) <= cells.shape[1]:
        raise InputError(
            f"{file} has {cells.shape[1]} columns and no header row. Name the first ones, as in "
            f"header: [{', '.join(IHDP_HEADER)}]"
        )
    cells.columns = [*header, *(f"x{j + 1}" for j in range(cells.shape[1] - len(header)))]
    return Table(str(file), cells.apply(lambda text: text.str.strip()).astype("string[pyarrow]"), separator=separator)


def _separator_of_numbers(file: Path) -> str | None:
    """Return the separator of a text file whose first row is mostly numbers, and so is no header."""
    if not file.is_file():
        return None
    with file.open(encoding="utf-8-sig", errors="replace") as stream:
        line = stream.readline(2**20)
    separator = next((mark for mark in ";\t|," if mark in line), " ")
    cells = list(filter(None, (cell.strip(' "\n') for cell in line.split(separator))))
    return separator if sum(bool(NUMBER.fullmatch(cell)) for cell in cells) > max(0.9 * len(cells) - 1, 2) else None


def _in_folder(folder: Path, expected: tuple[str, ...], header: tuple[str, ...]) -> DataSets:
    """Each numbered file is a replicate. If subfolders hold such files, each is a setting."""
    files: dict[Key, Path] = {}
    subfolders = [each for each in folder.iterdir() if each.is_dir() and not each.name.startswith((".", "__"))]
    for places in (subfolders, [folder]):
        for file in sorted(file for place in places for file in place.iterdir() if file.is_file()):
            if named := NUMBERED.fullmatch(file.name):
                key = (None if file.parent == folder else label(file.parent.name), int(named[1]))
                if files.setdefault(key, file) != file:
                    raise InputError(f"{files[key]} and {file} have the same number. Keep one file for each replicate")
        if files:
            break
    return {key: partial(_table, file, expected, header) for key, file in files.items()}


def _in_arrays(file: Path) -> DataSets:
    """`x` is units by covariates by replicates, and the other arrays are units by replicates, as in IHDP's files."""
    try:
        with np.load(file) as archive:
            arrays = {name: archive[name] for name in archive}
    except Exception as error:  # NumPy passes on the errors of zipfile, zlib and its own parser.
        raise InputError(f"cannot read {file} as NumPy arrays: {error}") from None
    x = arrays.pop("x", arrays.pop("X", np.zeros(0)))
    if x.ndim not in (2, 3):
        raise InputError(f"{file} needs an array x, of units by covariates by replicates")
    arrays = {name: array.reshape(len(x), -1) for name, array in arrays.items() if array.shape[:1] == x.shape[:1]}
    x = np.atleast_3d(x)
    columns = arrays | {f"x{j + 1}": x[:, j] for j in range(x.shape[1])}
    if len(counts := {array.shape[1] for array in columns.values()} - {1}) > 1:
        raise InputError(f"the arrays in {file} hold different numbers of replicates: {sorted(counts)}")

    def read(replicate: int) -> Table:
        cells = pd.DataFrame({name: array[:, replicate % array.shape[1]] for name, array in columns.items()})
        return Table(f"{file}, replicate {replicate + 1}", cells.set_axis(cells.index + 1))

    return {(None, replicate + 1): partial(read, replicate) for replicate in range(max(counts, default=1))}
