"""Tables for other programs, at full precision."""

import json
import math
from typing import Any, TextIO

import pandas as pd


def write_csv(table: pd.DataFrame, stream: TextIO) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    table = table.copy(deep=False)
    for column in table.select_dtypes(["object", "string"]):
        text = table[column]
        formula = text.str.match(r"[=+\-@\t\r]", na=False) & ~text.str.fullmatch(r"[+-][\d.]+", na=False)
        table[column] = text.mask(formula, "'" + text)
    table.to_csv(stream, index=False, lineterminator="\n")


def write_json(table: pd.DataFrame, stream: TextIO) -> None:
    """A list of rows. JSON has no infinity, so that becomes the text "Infinity"; absent values are null."""
    rows = [{column: _json_value(value) for column, value in row.items()} for row in table.to_dict("records")]
    stream.write("[\n" + ",\n".join(json.dumps(row, allow_nan=False) for row in rows) + "\n]\n")


def _json_value(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else json.dumps(value)
    return value
