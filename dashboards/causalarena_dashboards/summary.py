"""What a reader is shown of a leaderboard, whatever the medium."""

import math
from typing import Any

import pandas as pd

Row = dict[str, Any]
WITH_INTERVALS = ("bias", "rmse", "coverage", "width")
WITHOUT_INTERVALS = ("bias", "mae", "rmse")
WITH_ERRORS = ("bias", "coverage", "mae")


def records(board: pd.DataFrame) -> list[Row]:
    """The board's rows, with None for whatever is absent."""
    return board.astype(object).where(board.notna(), None).to_dict("records")


def parameters(board: pd.DataFrame) -> tuple[list[str], list[str]]:
    """The scenario columns that tell cells apart, and those that are the same wherever they apply."""
    columns = [column for column in board if column.startswith("scenario.") and board[column].notna().any()]
    within = board.groupby("scenario")[columns].nunique(dropna=False).max() if columns else {}
    varied = [column for column in columns if board[column].nunique() > 1 or within[column] > 1]
    return varied, [column for column in columns if column not in varied]


def shown_measures(rows: list[Row]) -> list[str]:
    """The main measures that these rows have, with the one that ranks them."""
    wanted = WITH_INTERVALS if any(row["intervals"] for row in rows) else WITHOUT_INTERVALS
    wanted = (*wanted, *(row["ranked_by"] for row in rows))
    return [measure for measure in dict.fromkeys(wanted) if any(row[measure] is not None for row in rows)]


def numbers(pairs: list[tuple[float | None, float | None]]) -> list[str]:
    """Values with their SEs in brackets, to three decimals, or to more if all of them are small."""
    sizes = [abs(number) for pair in pairs for number in pair if number and math.isfinite(number)]
    decimals = max(3, 1 - math.floor(math.log10(max(sizes, default=1))))

    def written(value: float | None, mcse: float | None) -> str:
        if value is None:
            return "-"
        size = abs(value)
        form = ".1e" if decimals > 6 or size >= 1e7 else ".0f" if size >= 1000 else f".{decimals}f"
        return f"{value:z{form}}" + (f" ({mcse:{form}})" if mcse is not None and math.isfinite(mcse) else "")

    return [written(*pair) for pair in pairs]


def measure_column(rows: list[Row], measure: str) -> list[str]:
    return numbers([(row[measure], row[f"{measure}_mcse"] if measure in WITH_ERRORS else None) for row in rows])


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
