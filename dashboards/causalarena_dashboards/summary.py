"""What a reader is shown of a leaderboard, whatever the medium."""

import math
from typing import Any

import pandas as pd

Row = dict[str, Any]
MEASURES = ("bias", "rmse", "coverage", "width")
WITH_ERRORS = ("bias", "coverage")


def records(board: pd.DataFrame) -> list[Row]:
    """The board's rows, with None for whatever is absent."""
    return board.astype(object).where(board.notna(), None).to_dict("records")


def parameters(board: pd.DataFrame) -> tuple[list[str], list[str]]:
    """The scenario columns that tell cells apart, and those that are the same wherever they apply."""
    columns = [column for column in board if column.startswith("scenario.") and board[column].notna().any()]
    within = board.groupby("scenario")[columns].nunique(dropna=False).max() if columns else {}
    varied = [column for column in columns if board[column].nunique() > 1 or within[column] > 1]
    return varied, [column for column in columns if column not in varied]


def shown_measures(board: pd.DataFrame) -> list[str]:
    wanted = dict.fromkeys([*MEASURES, *board.ranked_by.unique()])
    return [measure for measure in wanted if board[measure].notna().any()]


def number(value: float | None, mcse: float | None = None, *, with_error: bool = True) -> str:
    """A value to three decimals, or to more or fewer where its size calls for that, with its SE in brackets."""
    if value is None:
        return "-"
    if not math.isfinite(value):
        return str(value)
    scale = max(abs(value), mcse or 0) or 1
    magnitude = math.floor(math.log10(scale))
    decimals = max(0, 3 - magnitude) if magnitude >= 0 else max(3, -magnitude)
    form = f".{decimals}f" if -5 < magnitude < 6 else ".1e"
    if with_error and mcse is not None and math.isfinite(mcse):
        return f"{value:z{form}} ({mcse:{form}})"
    return f"{value:z{form}}"


def measure_cell(row: Row, measure: str) -> str:
    return number(row[measure], row[f"{measure}_mcse"], with_error=measure in WITH_ERRORS)


def setting(value: Any) -> str:
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def remarks(row: Row) -> list[str]:
    """Everything that the numbers alone would hide."""
    said = ["under-covers"] if row["verdict"] == "under-covers" else []
    answered = row["replicates"] - row["failed"]
    if row["failed"]:
        said.append(f"failed in {row['failed']:,} of {row['replicates']:,}")
    if 0 < row["intervals"] < answered:
        said.append(f"no interval in {answered - row['intervals']:,}")
    if row["unpaired"]:
        said.append(f"other data than {row['reference']} in {row['unpaired']:,}")
    if row["scenario_errors"]:
        said.append(f"scenario failed in {row['scenario_errors']:,}")
    if row["not_applicable"]:
        said.append(f"not applicable in {row['not_applicable']:,}" if row["replicates"] else "not applicable")
    return said


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
