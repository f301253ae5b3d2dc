"""What MLflow shows of a study: a run for each cell and estimator, and a table of those runs for each estimand."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from causalarena.records import Variant
from causalarena.results.results import Results
from causalarena.sweep.grid import hash_of

STUDY, CELL, INFINITE, ROW = "study", "cell", "infinite", "leaderboard.row"
MEASURES = ("coverage", "interval_score", "bias", "rmse", "width", "power", "failed", "replicates", "overall_rank")
SIGNS = {"<=": "_le_", ">=": "_ge_", "<": "_lt_", ">": "_gt_"}
LONGEST_NAME, LONGEST_TAG = 250, 5000
"""MLflow's limits, in characters."""
PIXELS_IN_SIGHT, PIXELS_FOR_NAMES = 950, 820
"""The room for columns in a window of 1280 px. Past the second, a cell's parameters share one column."""

Name = tuple[str, ...]
"""The parts of a metric's, parameter's or tag's name, such as an estimand and a measure."""


class RunView(NamedTuple):
    name: str
    params: dict[str, str]
    tags: dict[str, str]
    metrics: dict[str, float]


def mlflow_names(names: Iterable[Name]) -> dict[Name, str]:
    """Spell each name in the characters that MLflow allows. Names that would then look alike end in a hash."""
    joined, spelled = {name: ".".join(name) for name in names}, {}
    for name, text in joined.items():
        spelled[name] = re.sub(r"[<>]=?|^\.|[^\w.\- ]", lambda sign: SIGNS.get(sign[0], "_"), text)[:LONGEST_NAME]
    # Some databases ignore letter case.
    uses = Counter(text.lower() for text in spelled.values())
    return {
        name: text if uses[text.lower()] == 1 else f"{text[: LONGEST_NAME - 9]}-{hash_of(*name)[:8]}"
        for name, text in spelled.items()
    }


class StudyView:
    """The leaderboard in MLflow's terms. `estimands` are those with fits, in the leaderboard's order."""

    def __init__(self, results: Results) -> None:
        self._design = results.design
        overall = results._rankings().overall[["method", "estimand", "rank"]].rename(columns={"rank": "overall_rank"})
        board = results._board().astype({"estimand": "str"})  # An empty column may have any type.
        board = board.merge(overall.astype({"estimand": "str"}), how="left")
        # MLflow sorts by one column, and this one keeps each cell's estimators together.
        self._board = board.assign(**{ROW: board.groupby("estimand", observed=True).cumcount() + 1})
        numbers = self._board.drop(columns=["cell", "method"]).select_dtypes(["number", "bool", "boolean"])
        self._numbers = numbers.astype(float).dropna(axis=1, how="all")
        self.estimands: list[str] = list(dict.fromkeys(board.estimand))
        self._prefixes: dict[str, Name] = {name: (name,) if len(self.estimands) > 1 else () for name in self.estimands}
        prefixes, columns = [(), *self._prefixes.values()], [*self._numbers, "verdict"]
        self._names = mlflow_names((*prefix, column) for prefix in prefixes for column in columns)
        self._cells = _params("scenario", self._design.cells)
        self._cell_texts = _in_brief(self._cells)
        self._methods = _params("estimator", self._design.methods)
        self._rows_of_runs = dict(self._rows_by_run())
        self._first_rows = {rows[0] for rows in self._rows_of_runs.values()}

    def _rows_by_run(self) -> Iterator[tuple[tuple[int, int], list[int]]]:
        """Yield each run's cell and method, and its rows of the board. The first gives the metrics without a prefix."""
        by_run, estimands = self._board.groupby(["cell", "method"]).indices, self._board.estimand.tolist()
        for i, j, order in self._design.pairs():
            if rows := [row for name in order for row in by_run.get((i, j), ()) if estimands[row] == name]:
                yield (i, j), rows

    def runs(self) -> Iterable[RunView]:
        design, board, numbers, columns = self._design, self._board, self._numbers.to_numpy(), list(self._numbers)
        estimands, notes, verdicts = (board[column].fillna("").tolist() for column in ("estimand", "note", "verdict"))
        for (i, j), rows in self._rows_of_runs.items():
            cell, method, first = design.cells[i], design.methods[j], rows[0]
            tags = {"label": method.label, "estimand": estimands[first], "note": notes[first]}
            tags |= {CELL: self._cell_texts[i], "fingerprint": f"{cell.code}-{method.code}"}
            values: dict[str, float] = {}
            for prefix, row in ({(): first} | {self._prefixes[estimands[row]]: row for row in rows}).items():
                tags[self._names[*prefix, "verdict"]] = verdicts[row]
                values |= zip((self._names[*prefix, column] for column in columns), numbers[row].tolist(), strict=True)
            # MLflow would store an infinite metric as the largest finite number.
            if infinite := [f"{'-' * (value < 0)}{name}" for name, value in values.items() if math.isinf(value)]:
                tags[INFINITE] = ", ".join(infinite)
            yield RunView(
                f"{method.label} on {cell.label}"[:LONGEST_NAME],
                self._cells[i] | self._methods[j] | {"seed": str(design.seed), "level": str(design.level)},
                {key: str(value)[:LONGEST_TAG] for key, value in tags.items()},
                {name: value for name, value in values.items() if math.isfinite(value)},
            )

    def table(self, estimand: str, study: str) -> dict[str, Any]:
        """Return the filter, order and columns of MLflow's runs table that show one estimand's leaderboard."""
        rows = self._board[self._board.estimand == estimand]
        numbers = self._numbers.loc[rows.index].dropna(axis=1, how="all")
        # The shorter names serve where they are this estimand's in every run.
        prefix = () if set(rows.index) <= self._first_rows else self._prefixes[estimand]
        names = {column: self._names[*prefix, column] for column in (*numbers, "verdict")}
        order = f"metrics.`{self._names[*self._prefixes[estimand], ROW]}`"
        methods = rows.method.unique()
        of_cells = _differing([self._cells[i] for i in rows.cell.unique()])
        of_methods = _differing([self._methods[j] for j in methods])
        labels = [self._design.methods[j].label for j in methods]
        in_labels = [key for key in of_methods if key == "estimator" or f"{_short(key)}=" in " ".join(labels)]

        # MLflow always shows a run's name and age. The name begins with the estimator's label.
        leading = {"attributes.`Run Name`": min(_pixels(labels) + 40, 380), "runDateAndNestInfo": 40}
        heading = 185 if sum(leading.values()) < 300 else 110  # Beside long labels, a long heading is cut.
        widths = _column("metrics", names["rank"], [], most=heading) if "rank" in names else {}
        widths |= _column("tags", names["verdict"], ["under-covers"], most=heading + 20)
        of_cell = _param_columns(of_cells, of_cells)
        if sum((leading | widths | of_cell).values()) > PIXELS_FOR_NAMES:
            room = PIXELS_IN_SIGHT - sum((leading | widths).values())
            of_cell = _column("tags", CELL, self._cell_texts, most=room) if of_cell else {}
        widths |= of_cell | _param_columns(of_methods, [key for key in of_methods if key not in in_labels])
        for measure in (measure for measure in MEASURES if measure in names):
            # A number is cut off at the column's edge, which must not hide its size.
            sizes = numbers[measure].abs()
            is_extreme = (sizes.between(0, 1e-6, "neither") | sizes.between(1e4, math.inf, "left")).any()
            widths |= _column("metrics", names[measure], ["0" * (23 if is_extreme else 8)])
            if sizes.eq(math.inf).any():
                widths |= _column("tags", INFINITE, [f"{names[measure]}, {names[measure]}"])
        widths |= _param_columns(of_methods, in_labels)
        return {
            "searchFilter": f"{order} > 0 and tags.{STUDY} = '{study}'",
            "orderByKey": order,
            "orderByAsc": True,
            "selectedColumns": list(widths),
            "columnOrder": [*leading, *widths, "duration"],
            "columnWidths": leading | widths,
        }


def _params(kind: str, variants: Sequence[Variant]) -> list[dict[str, str]]:
    names = mlflow_names((kind, key) for variant in variants for key in variant.parameters)
    return [
        {kind: variant.name}
        | {names[kind, key]: v if isinstance(v, str) else json.dumps(v) for key, v in variant.parameters.items()}
        for variant in variants
    ]


def _differing(params: Sequence[dict[str, str]]) -> dict[str, set[str]]:
    """Return the values of each parameter that has several."""
    keys = dict.fromkeys(key for each in params for key in each)
    values = {key: {each[key] for each in params if key in each} for key in keys}
    return {key: seen for key, seen in values.items() if len(seen) > 1}


def _short(key: str) -> str:
    return key.partition(".")[2]


def _in_brief(cells: Sequence[dict[str, str]]) -> list[str]:
    """Return each cell as what tells it from the others, such as "confounded, n=100"."""
    keys = list(_differing(cells))
    return [
        ", ".join(f"{_short(key)}={cell[key]}".removeprefix("=") for key in keys if key in cell) or cell["scenario"]
        for cell in cells
    ]


def _param_columns(values: Mapping[str, set[str]], keys: Iterable[str]) -> dict[str, int]:
    return {name: width for key in list(keys)[:12] for name, width in _column("params", key, values[key]).items()}


def _column(kind: str, name: str, values: Iterable[str], most: int = 220) -> dict[str, int]:
    return {f"{kind}.`{name}`": min(_pixels([name, *values]), most)}


def _pixels(texts: Iterable[str]) -> int:
    return 28 + round(7.4 * max(map(len, texts)))
