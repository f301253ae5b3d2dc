"""What a reader is shown of a leaderboard, whatever the medium."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import pandas as pd

Row = dict[str, Any]
WITH_INTERVALS = ("bias", "rmse", "coverage", "simultaneous_coverage", "width")
WITHOUT_INTERVALS = ("bias", "mae", "rmse")
WITHOUT_ERRORS = ("rmse", "width", "interval_score")
"""To save room, the main tables give these without their Monte Carlo SEs."""
POWERS = ("power", "size_adjusted_power")
KINDS = {"interval_score": "with intervals", "rmse": "without intervals", "power": "with p-values alone"}
"""The kinds of estimator that are ranked apart, by the measure that ranks each."""
OVERCONFIDENT = ("under-covers", "over-rejects")
TYPE_I = "power is the type-I error"
AGREEMENT = 3
"""A published value agrees with ours within this many combined standard errors."""


def records(board: pd.DataFrame) -> list[Row]:
    """Return the board's rows, with None for whatever is absent."""
    return [dict(zip(board.columns, row, strict=True)) for row in board.to_numpy(dtype=object, na_value=None).tolist()]


def parameters(board: pd.DataFrame) -> tuple[list[str], list[str]]:
    """Return the scenario columns that tell cells apart, and those that are the same wherever they apply."""
    columns = [column for column in board if column.startswith("scenario.") and board[column].notna().any()]
    within = board.groupby("scenario")[columns].nunique(dropna=False).max() if columns else {}
    varied = [column for column in columns if board[column].nunique() > 1 or within[column] > 1]
    return varied, [column for column in columns if column not in varied]


def linked(cells: pd.DataFrame, column: str) -> list[str]:
    """Return the parameters that change only when the parameter `column` does, as linked values do."""
    if not column.startswith("scenario."):
        return []
    others = [c for c in cells if c.startswith("scenario.") and c != column]
    in_scenario, at_value = (
        cells.groupby(keys, dropna=False)[others].nunique(dropna=False).max()
        for keys in (["scenario"], ["scenario", column])
    )
    return [other for other in others if in_scenario[other] > 1 and at_value[other] == 1]


def kind(row: Row) -> str | None:
    """Return a key that is the same for estimators that are ranked together, on the board or across cells."""
    return "power" if row["ranked_by"] and row["ranked_by"].endswith(POWERS[1]) else row["ranked_by"]


def ranked_apart(rows: list[Row]) -> list[list[Row]]:
    """Split the rows of one comparison, or of one estimand across cells, into those that are ranked together.

    Estimators that gave no answer are of no kind, and follow the first group.
    """
    groups: dict[str | None, list[Row]] = {}
    for row in filter(answered, rows):
        groups.setdefault(kind(row), []).append(row)
    first, *others = groups.values() or [[]]
    return [first + [row for row in rows if not answered(row)], *others]


def answered(row: Row) -> bool:
    """Tell whether a row of the board, or of the ranks across cells, rests on any successful fit."""
    if "replicates" not in row:
        return not row["cells"] or row["relative_score"] is not None or row["gap"] is not None
    return row["replicates"] > row["failed"]


def group_heading(rows: list[Row]) -> str:
    if (key := kind(rows[0])) not in KINDS:
        return "The others, ranked apart"
    ranked_by = rows[0]["ranked_by"].removeprefix("power or ")
    by = "" if key == "power" and rows[0].get("under_null") else f" by {in_words(ranked_by)}"
    return f"{KINDS[key].capitalize()}, ranked apart{by}"


def in_words(measure: str) -> str:
    return measure.replace("size_adjusted", "size-adjusted").replace("_", " ")


def shown_measures(rows: list[Row], own: Sequence[str] = ()) -> list[str]:
    """Return the main measures that these rows have, with the one that ranks them and the user's `own`."""
    wanted = [*(WITH_INTERVALS if any(row["intervals"] for row in rows) else WITHOUT_INTERVALS)]
    if any(row["tests"] > row["intervals"] or row["verdict"] == "over-rejects" for row in rows):
        wanted.append("power")
    wanted += [*(row["ranked_by"] for row in rows), *own]
    return [measure for measure in dict.fromkeys(wanted) if any(row[measure] is not None for row in rows)]


def is_type_i(row: Row, shown: Collection[str]) -> bool:
    """Tell whether a table with these measures shows a power of this row's that is a type-I error."""
    return "power" in shown and row["under_null"] and row["power"] is not None


def numbers(pairs: list[tuple[float | None, float | None]], fewest: int = 3) -> list[str]:
    """Write values with their SEs in brackets, to the `fewest` decimals, or to more if all of them are small."""
    sizes = [abs(number) for pair in pairs for number in pair if number and math.isfinite(number)]
    decimals = max(fewest, 1 - math.floor(math.log10(max(sizes, default=1))))

    def written(value: float | None, mcse: float | None) -> str:
        if value is None:
            return "-"
        form = ".1e" if decimals > 6 or abs(value) >= 1e7 else ".0f" if abs(value) >= 1000 else f".{decimals}f"
        return f"{value:z{form}}" + (f" ({mcse:{form}})" if mcse is not None and math.isfinite(mcse) else "")

    return [written(*pair) for pair in pairs]


def measure_column(rows: list[Row], measure: str) -> list[str]:
    return numbers([(row[measure], None if measure in WITHOUT_ERRORS else row[f"{measure}_mcse"]) for row in rows])


def setting(value: Any) -> str:
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def remarks(row: Row) -> list[str]:
    """List what the measures alone would hide, such as failed fits."""
    said = [coverage_remark(row)] if coverage_remark(row) else []
    said += ["over-rejects"] * (row["verdict"] == "over-rejects")
    succeeded = row["replicates"] - row["failed"]
    if row["failed"]:
        said.append(failures(row))
    if row["warned"]:
        said.append(f"warned in {row['warned']:,}")
    if row["unrepeatable"]:
        said.append("does not repeat")
    if 0 < row["intervals"] < succeeded:
        said.append(f"no interval in {succeeded - row['intervals']:,}")
    if row["hard_failures"]:
        said.append("counted as misses")
    if row["unbounded"]:
        said.append(f"unbounded in {row['unbounded']:,}")
    if row["outliers"]:
        said.append(f"far out in {row['outliers']:,}")
    if row["unpaired"]:
        said.append(f"other data than {row['reference']} in {row['unpaired']:,}")
    if row["scenario_errors"]:
        said.append(f"scenario failed in {row['scenario_errors']:,}")
    if row["not_applicable"]:
        said.append(f"not applicable in {row['not_applicable']:,}" if row["replicates"] else "not applicable")
    return said


def failures(row: Row) -> str:
    return f"failed in {row['failed']:,} of {row['replicates']:,}"


def coverage_remark(row: Row) -> str:
    return "under-covers" if row["verdict"] == "under-covers" else "over-covers" if row["over_covers"] else ""


def untested(row: Row) -> bool:
    """Tell whether an estimator is valid in every cell, but neither its coverage nor its size is known."""
    return not row["intervals"] and row["valid_share"] == 1 and POWERS[1] not in row["ranked_by"]


def rank_marks(rows: list[Row], within: list[str]) -> list[str]:
    """A rank that is shared among the rows with the same values `within` is written as 1=."""
    places = [tuple(row[column] for column in ("rank", *within)) for row in rows]
    holders = Counter(places)
    return ["-" if place[0] is None else f"{place[0]}{'=' * (holders[place] > 1)}" for place in places]


def comparison_columns(table: pd.DataFrame) -> list[str]:
    return ["scenario", *parameters(table)[0], "estimand"]


def settings(row: Row, columns: list[str]) -> str:
    return ", ".join(f"{c.removeprefix('scenario.')}={setting(row[c])}" for c in columns if row[c] is not None)


def heading(row: Row, varied: list[str]) -> str:
    named = settings(row, varied)
    return f"{row['estimand']} in {row['scenario']}" + (f": {named}" if named else "")


def throughout(board: pd.DataFrame) -> str:
    fixed = parameters(board)[1]
    return settings({column: board[column].dropna().tolist()[0] for column in fixed}, fixed)


def replicates(board: pd.DataFrame) -> str:
    """Give the number of replicates, which is a range under a precision target."""
    stored = board.replicates + board.not_applicable + board.scenario_errors
    most = stored.groupby([board[column] for column in comparison_columns(board)], dropna=False).max()
    counts = " to ".join(f"{count:,}" for count in dict.fromkeys([most.min(), most.max()]))
    return f"{counts} replicate{'s' * (counts != '1')}"


def size(board: pd.DataFrame, level: float) -> str:
    tests_alone = board.tests.any() and not board.intervals.any()
    at_level = f"tests at {(1 - level) * 100:g}%" if tests_alone else f"{level * 100:g}% intervals"
    return f"{replicates(board)}, {at_level}" if board.tests.any() or board.intervals.any() else replicates(board)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(words: Sequence[str], last: str = "and") -> str:
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if words[1:] else words[0]


def span(values: Iterable[float | None], form: str) -> str:
    """Write the least and the greatest of the values that are present, or one number if they read the same."""
    known = [value for value in values if value is not None and not math.isnan(value)]
    ends = (min(known), max(known)) if known else ()
    return " to ".join(dict.fromkeys(f"{float(f'{v:{form}}'):zg}" if "g" in form else f"{v:z{form}}" for v in ends))


def published_measures(columns: Collection[str]) -> list[str]:
    return [c.removeprefix("published.") for c in columns if c.startswith("published.") and f"{c}_z" in columns]


def agreement(board: pd.DataFrame) -> str:
    z = board[[f"published.{measure}_z" for measure in published_measures(board.columns)]].abs()
    agree, compared = int((z <= AGREEMENT).sum().sum()), int(z.count().sum())
    if not compared:
        return ""
    return (
        f"{agree} of {compared} published values are within {AGREEMENT} combined SEs of ours ({agree / compared:.1%})."
    )


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)
