"""Cells and methods as columns, and the choice of some of them."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from causalarena.design import Variant
from causalarena.errors import InputError, unknown


def described(kind: str, variants: list[Variant]) -> pd.DataFrame:
    columns = {kind: pd.Series([variant.name for variant in variants])}
    for key in dict.fromkeys(key for variant in variants for key in variant.parameters):
        columns[f"{kind}.{key}"] = _column([variant.parameters.get(key) for variant in variants])
    return pd.DataFrame(columns)


def _column(values: list) -> pd.Series:
    """Whole numbers and flags stay so where some plugins lack the parameter; lists and mixtures become text."""
    kinds = {type(value) for value in values if value is not None}
    if kinds == {bool}:
        return pd.Series(values, dtype="boolean" if None in values else bool)
    if kinds == {int} and all(abs(value or 0) < 2**63 for value in values):
        return pd.Series(values, dtype="Int64" if None in values else np.int64)
    if float in kinds and kinds <= {int, float}:
        return pd.Series(values, dtype=float)
    return pd.Series([v if v is None or isinstance(v, str) else json.dumps(v) for v in values], dtype="str")


def chosen(tables: list[pd.DataFrame], wanted: Mapping[str, Any]) -> list[np.ndarray]:
    """Which rows of each table have one of the wanted values in every column named. `scenario.` may be left out."""
    masks = [np.ones(len(table), dtype=bool) for table in tables]
    homes = {column: i for i, table in enumerate(tables) for column in table}
    for name, values in wanted.items():
        column = next((prefix + name for prefix in ("", "scenario.") if prefix + name in homes), None)
        if column is None:
            raise InputError(unknown("column", name, (column.removeprefix("scenario.") for column in homes)))
        present = tables[homes[column]][column].dropna()
        matched = np.zeros(len(masks[homes[column]]), dtype=bool)
        for value in values if pd.api.types.is_list_like(values) else [values]:
            found = present.index[[_same(own, value) for own in present.tolist()]]
            if found.empty:
                raise InputError(f"no fit has {name}={value}; choose from {', '.join(map(str, present.unique()))}")
            matched[found] = True
        masks[homes[column]] &= matched
    return masks


def _same(own: Any, asked: Any) -> bool:
    """What is asked for may be text from the command line."""
    if isinstance(own, bool):
        return str(own).lower() == str(asked).lower()
    with suppress(TypeError, ValueError):
        if not isinstance(own, str):
            return own == asked or own == float(asked)
        if own.startswith(("[", "{")) and json.loads(own) == (json.loads(asked) if isinstance(asked, str) else asked):
            return True
    return str(own) in (str(asked), json.dumps(asked, default=str))
