"""The CSV files through which a program in another language gets and gives parameters, data and answers."""

import csv
import dataclasses
import inspect
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import count, takewhile
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from causalarena.base import Estimate

LIMITS = ("se", "lower", "upper")
COLUMNS = ("estimand", "value", *LIMITS)
TYPES = {"numeric": "float64", "integer": "int64", "logical": "bool", "character": "string"}
Arrays = dict[str, np.ndarray]


class ProgramError(Exception):
    """The program reported an error, ended, or gave an answer that cannot be read."""


def write_parameters(file: Path, parameters: Mapping[str, Any]) -> None:
    rows = []
    for name, value in parameters.items():
        for item in value if isinstance(value, list) else [] if value is None else [value]:
            kind = "logical" if isinstance(item, bool) else "numeric" if isinstance(item, int | float) else "character"
            rows.append((name, kind, item if isinstance(item, str) else json.dumps(item)))
    _write_rows(file, ("name", "type", "value"), rows)
    empty = "".join(f"{name}\n" for name, value in parameters.items() if value in (None, []))
    file.with_name("empty-parameters.txt").write_text(empty, encoding="utf-8")


def write_tables(folder: Path, tables: Mapping[str, Any]) -> None:
    import pyarrow as pa
    import pyarrow.csv

    folder.mkdir(exist_ok=True)
    for earlier in folder.iterdir():
        earlier.unlink()
    described = []
    for name, table in tables.items():
        if not re.fullmatch(r"\w[\w .-]*", name):
            raise ValueError(f"a table's name must suit a file, and {name!r} does not")
        columns: Arrays = {str(key): np.asarray(table[key]) for key in table}
        arrays = {
            key: pa.array(v.astype(np.int8) if v.dtype == bool else v, from_pandas=True) for key, v in columns.items()
        }
        pyarrow.csv.write_csv(pa.table(arrays), folder / f"{name}.csv")
        for key, array in arrays.items():
            is_number = pa.types.is_integer(array.type) or pa.types.is_floating(array.type)
            described.append((name, key, "numeric" if is_number else "character"))
    _write_rows(folder.with_name("columns.csv"), ("table", "column", "type"), described)


def _write_rows(file: Path, header: tuple[str, ...], rows: list[tuple[str, str, str]]) -> None:
    with file.open("w", encoding="utf-8", newline="") as opened:
        csv.writer(opened, quoting=csv.QUOTE_ALL, lineterminator="\n").writerows([header, *rows])


def read_estimates(file: Path, noun: str = "estimates") -> list[Estimate]:
    """Read the answer. Several rows for one estimand are its units' effects, and the first has the diagnostics."""
    if not file.is_file():
        raise ProgramError(f"the program wrote no {file.name}")
    with file.open(encoding="utf-8-sig", newline="") as opened:
        lines = [[cell.strip() for cell in line] for line in csv.reader(opened, skipinitialspace=True)]
    header, *lines = [line for line in lines if any(line)] or [[]]
    header = [name.lower() if name.lower() in COLUMNS else name for name in header]
    if not {"estimand", "value"} <= set(header):
        raise ProgramError(f"the {noun} need the comma-separated columns estimand and value, and have {header}")
    groups: dict[str, list[dict[str, float]]] = {}
    for line in lines:
        if len(line) != len(header):
            raise ProgramError(f"the {noun} have {len(header)} columns, but this row has {len(line)}: {line}")
        # A column with no name holds R's row names.
        cells = {name: text for name, text in zip(header, line, strict=True) if name and text not in ("", "NA")}
        rows = groups.setdefault(cells.pop("estimand", ""), [])
        rows.append({name: _number(noun, name, text) for name, text in cells.items()})
    return [_estimate(estimand, rows) for estimand, rows in groups.items()]


def _estimate(estimand: str, rows: list[dict[str, float]]) -> Estimate:
    if len({repr([row.get(name) for name in LIMITS]) for row in rows}) > 1:
        raise ProgramError(
            f"{estimand!r} has {len(rows)} rows with different SEs or limits; give one row for each estimand"
        )
    values = np.array([row.get("value", np.nan) for row in rows])
    se, lower, upper = map(rows[0].get, LIMITS)
    diagnostics = {name: number for name, number in rows[0].items() if name not in COLUMNS}
    return Estimate(estimand, values if len(rows) > 1 else values[0], se, lower, upper, diagnostics)


def _number(noun: str, column: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ProgramError(f"the {noun}' column {column!r} holds {text!r}, which is not a number") from None


def tables_of(data: Any, name: str = "data") -> dict[str, Arrays]:
    """Turn data of any class into tables.

    An object's arrays make one table, or one each if their lengths differ. Each object, mapping or DataFrame in it
    makes another, named for its field, and so does a dataclass's field whose metadata hold "own_table". A matrix `x`
    gives the columns `x_1`, `x_2` and so on, and a single value fills a column.
    """
    tables: dict[str, Arrays] = {}
    arrays = {}
    apart = (
        [f.name for f in dataclasses.fields(data) if "own_table" in f.metadata]
        if dataclasses.is_dataclass(data)
        else []
    )
    for field, value in (_members(data) or {name: data}).items():
        if field in apart and value is not None:
            value = {field: value}
        if value is not data and (members := _members(value)) is not None:
            if members:
                tables |= tables_of(value, str(field) if name == "data" != field else f"{name}_{field}")
        elif value is not None:
            arrays[str(field)] = _array(value, str(field))
    lengths = {len(array) for array in arrays.values() if array.ndim}
    if len(lengths) > 1:
        return {(f if name == "data" else f"{name}_{f}"): _columns({f: a}) for f, a in arrays.items()} | tables
    return ({name: _columns(arrays)} if arrays else {}) | tables


def _members(value: Any) -> Mapping[Any, Any] | None:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping) or hasattr(value, "columns"):
        return {key: value[key] for key in value}
    if hasattr(value, "_asdict"):
        return value._asdict()
    if hasattr(value, "__dict__") and not hasattr(value, "__array__"):
        return {key: held for key, held in vars(value).items() if not key.startswith("_")}
    return None


def _array(value: Any, field: str) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError:
        raise TypeError(f"{field} is ragged, so it cannot be part of a table") from None
    if array.dtype.hasobject and not all(isinstance(item, str | float | int | None) for item in array.flat):
        raise TypeError(f"{field} holds something other than numbers and text, so it cannot be part of a table")
    return array


def _columns(arrays: Arrays) -> Arrays:
    rows = max((len(array) for array in arrays.values() if array.ndim), default=1)
    columns = {}
    for field, array in arrays.items():
        for index in np.ndindex(array.shape[1:]):
            name = "_".join([field, *(str(i + 1) for i in index)])
            if name in columns:
                raise TypeError(f"two columns would be named {name}")
            columns[name] = array[:, *index] if array.ndim else np.full(rows, array)
    return columns


def read_tables(folder: Path) -> dict[str, Any]:
    """Read a scenario's tables as DataFrames. A column whose type columns.csv does not give is typed by its values."""
    import pyarrow.csv

    types: dict[str, dict[str, str]] = {}
    if (described := folder.with_name("columns.csv")).exists():
        with described.open(encoding="utf-8-sig", newline="") as opened:
            for row in csv.DictReader(opened):
                types.setdefault(row["table"], {})[row["column"]] = TYPES[row["type"]]
    tables = {}
    for file in sorted(folder.glob("*.csv")):
        convert = pyarrow.csv.ConvertOptions(
            column_types=types.get(file.stem),
            null_values=["", "NA"],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        )
        parse = pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False)
        table = pyarrow.csv.read_csv(file, pyarrow.csv.ReadOptions(use_threads=False), parse, convert)
        tables[file.stem] = table.to_pandas(use_threads=False).copy()
    if not tables:
        raise ProgramError("the program wrote no table of data")
    return tables


def data_of(kind: Any, tables: Mapping[str, Any], name: str = "data") -> Any:
    """Build data of a class from tables, as the reverse of `tables_of`. `name` is the table with its own arrays."""
    kind = get_origin(kind) or kind
    inner = {key: table for key, table in tables.items() if key != name} if name == "data" else {}
    if hasattr(kind, "iloc") or kind is np.ndarray or kind is list:
        if name not in tables or inner:
            raise ProgramError(f"a {kind.__name__} is one table, named {name}, but the program wrote {list(tables)}")
        values = tables[name].to_numpy(copy=True)
        values = values[:, 0] if values.shape[1] == 1 else values
        return tables[name] if hasattr(kind, "iloc") else values if kind is np.ndarray else values.tolist()
    columns = {column: values.to_numpy(copy=True) for column, values in tables.get(name, {}).items()}
    if issubclass(kind, Mapping):
        return columns | inner
    arguments, hints = {}, {}
    with suppress(NameError, TypeError):
        hints = get_type_hints(kind)
    for field, parameter in inspect.signature(kind).parameters.items():
        hint = next(iter(get_args(hints.get(field))), None) if "None" in str(hints.get(field)) else hints.get(field)
        table = field if name == "data" else f"{name}_{field}"
        matrix = _matrix(columns, field)
        if field in columns:
            is_single = hint in (bool, int, float, str) and len(set(columns[field])) == 1
            arguments[field] = hint(columns[field][0]) if hint and is_single else columns[field]
        elif matrix is not None:
            arguments[field] = matrix
        elif table in tables:
            own = {column: values.to_numpy(copy=True) for column, values in tables[table].items()}
            array = own.get(field, _matrix(own, field))
            is_array = hint is None or (get_origin(hint) or hint) is np.ndarray
            arguments[field] = array if is_array and array is not None else data_of(hint or np.ndarray, tables, table)
        elif parameter.default is parameter.empty:
            raise ProgramError(
                f"{kind.__name__} needs {field}, but the table {name} has the columns {list(columns)}, and no table "
                "has that name. Rename a column, or override the scenario's method `data`"
            )
    return kind(**arguments)


def _matrix(columns: Arrays, field: str) -> np.ndarray | None:
    names = takewhile(columns.__contains__, (f"{field}_{number}" for number in count(1)))
    return np.column_stack(found) if (found := [columns[name] for name in names]) else None
