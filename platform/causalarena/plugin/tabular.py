"""Data of any problem type as plain tables, for other programs."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

Table = dict[str, np.ndarray]


def tables_of(data: Any, name: str = "data") -> dict[str, Table]:
    """An object's arrays make one table, and each object, mapping or DataFrame in it another, named for its field.

    A matrix `x` gives the columns `x_1`, `x_2` and so on, and a single value fills a column. Arrays of unequal
    length each make a table.
    """
    tables: dict[str, Table] = {}
    arrays = {}
    for field, value in (_members(data) or {name: data}).items():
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


def _columns(arrays: Table) -> Table:
    rows = max((len(array) for array in arrays.values() if array.ndim), default=1)
    columns = {}
    for field, array in arrays.items():
        for index in np.ndindex(array.shape[1:]):
            name = "_".join([field, *(str(i + 1) for i in index)])
            if name in columns:
                raise TypeError(f"two columns would be named {name}")
            columns[name] = array[:, *index] if array.ndim else np.full(rows, array)
    return columns
