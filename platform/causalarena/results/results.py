"""A study's fits, from a sweep or from other software, as tables, figures and a report."""

import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from importlib.metadata import version
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pydantic_core import to_json

from causalarena.base import Measure
from causalarena.errors import InputError, describe, unknown
from causalarena.records import DIAGNOSTIC, FIRST_SEARCHED, UNFINISHED, Design, Scores, Variant
from causalarena.results import searched
from causalarena.results.store import Store
from causalarena.scoring.board import beside_published, score_board
from causalarena.scoring.measures import Fits, MeasureSpec
from causalarena.scoring.ranking import Rankings
from causalarena.scoring.resampled import spec_of
from causalarena.sweep.grid import hash_of
from causalarena.sweep.learners import in_brief, names_learner

if TYPE_CHECKING:
    from causalarena_dashboards.figure import Figure
    from causalarena_dashboards.findings import Findings
    from causalarena_dashboards.search import Summary

logger = logging.getLogger(__name__)

REPORT = "report.html"
EXPORTED = (
    *("cell", "method", "estimand", "replicate", "status", "estimate", "se", "lower", "upper", "truth"),
    *("seconds", "message", "mae", "mse", "device", "data_hash", "warnings", "p_value"),
)
FOR_UNITS = ("unit_coverage", "unit_miss")


class Results:
    """The fits of a study, with their scores and ranks. `causalarena.run` and `causalarena.load` return one.

    Attributes:
        design: The sweep, with every parameter fixed.
        fits_run: How many fits the call that returned this had to run. The others were already stored.
        tracking_error: Why that call could not update MLflow, or None.

    The examples of its methods need the same imports as this one.

    >>> import causalarena, pandas as pd
    >>> causalarena.load(pd.DataFrame({"replicate": [0, 1], "estimate": [1.5, None]}), truth=1)
    <Results of 'table': 2 fits, 1 failed>
    """

    def __init__(self, design: Design, rows: pd.DataFrame, notes: Sequence[str], store: Store | None = None) -> None:
        # `rows` has the store's columns, with `cell` and `method` as positions in the design.
        absent = {name: np.nan for name in Scores._fields if name not in rows}
        self.design, self._rows, self._notes, self._store = design, rows.assign(**absent), list(notes), store
        self._measures: Sequence[Measure] = ()
        self._chosen: list[Mapping[str, Any]] = []  # the conditions of each call of `where`
        self.fits_run = 0
        self.tracking_error: str | None = None
        self._ranked: dict[tuple[str | None, str | None], Rankings] = {}

    def __repr__(self) -> str:
        place = f" in {self.folder}" if self._store else ""
        return f"<Results of {self.design.name!r}{place}: {self.fits:,} fits, {self.failed:,} failed>"

    @property
    def folder(self) -> Path:
        """The results folder. Results that came from a table have none."""
        if self._store is None:
            raise AttributeError("these results came from a table, so they have no folder")
        return self._store.folder

    @property
    def fits(self) -> int:
        """The number of fits."""
        return len(self._statuses)

    @property
    def failed(self) -> int:
        """The number of fits that failed, or whose data could not be simulated."""
        return int(self._statuses.isin(UNFINISHED).sum())

    def where(self, columns: Mapping[str, Any] | None = None, /, **more: Any) -> "Results":
        """Keep the fits that have one of the given values in each column. They are then ranked among themselves.

        Args:
            columns: A value, or a list of values, for any of the tables' leading columns. `scenario.` may be left out.
            **more: The same as keywords, as in `where(n=[100, 200], estimand="att")`.

        >>> fits = pd.DataFrame({"estimator": ["a", "b"], "replicate": 0, "estimate": [1.5, 3.0]})
        >>> causalarena.load(fits, truth=1).where(estimator="b").fits
        1
        """
        if not (wanted := {**(columns or {}), **more}):
            return self
        rows, estimands = self._rows, pd.DataFrame({"estimand": list(self._rows.estimand.unique())})
        cells, methods, scored = _matching([self._cells, self._methods, estimands], wanted)
        rows = rows[cells[rows.cell] & methods[rows.method] & rows.estimand.isin(estimands.estimand[scored])]
        if rows.empty:
            raise InputError(f"no fit has the chosen {' and '.join(wanted)} together")
        part = with_measures(Results(self.design, rows, self._notes, self._store), self._measures)
        part._chosen = self._chosen if len(rows) == len(self._rows) else [*self._chosen, wanted]
        return part

    def leaderboard(self, by: str | None = None, reference: str | None = None) -> pd.DataFrame:
        """Return the measures and the rank of each estimator in each cell and estimand, best first.

        Args:
            by: The measure to rank on, such as "rmse". By default validity comes first, then the interval score.
            reference: The label of the estimator that `relative_precision` compares with; by default the first.

        >>> fits = pd.DataFrame({"estimator": ["a", "b"], "replicate": 0, "estimate": [1.5, 3.0]})
        >>> causalarena.load(fits, truth=1).leaderboard(by="rmse").bias.tolist()
        [0.5, 2.0]
        """
        return self._named(self._board(by, reference))

    def overall(self, by: str | None = None) -> pd.DataFrame:
        """Return the rank of each estimator on each estimand, across the cells that all have run.

        Args:
            by: The measure to rank on, as for `leaderboard`.

        >>> fits = pd.DataFrame({"estimator": ["a", "b"], "replicate": 0, "estimate": [1.5, 3.0]})
        >>> causalarena.load(fits, truth=1).overall().relative_score.tolist()
        [1.0, 4.0]
        """
        return self._named(self._rankings(by).overall)

    def pairs(self, by: str | None = None) -> pd.DataFrame:
        """Return the paired difference between each estimator and each rival, and who wins, in each cell and estimand.

        Args:
            by: The measure to compare on, as for `leaderboard`.

        >>> fits = pd.DataFrame({"estimator": ["a", "b"], "replicate": 0, "estimate": [1.5, 3.0]})
        >>> causalarena.load(fits, truth=1).pairs(by="mae")[["label", "rival", "gap"]].values.tolist()
        [['a', 'b', -1.5], ['b', 'a', 1.5]]
        """
        return self._named(self._pairs(by))

    def worst(self) -> pd.DataFrame:
        """Of a search, return the leaderboard's row for each estimator and estimand in its worst cell.

        Three columns follow: whether trouble was `confirmed` there, a line of `text` that says where it is, and the
        `entry` of a sweep file that repeats the cell.

        >>> causalarena.load("results/example-search").worst().entry[0]
        'snaftm: {n: ...}'
        """
        return self._searched().worst.drop(columns="map")

    def export(self) -> pd.DataFrame:
        """Return one row for each fit and estimand, in an order that depends only on the sweep.

        For a search, the column `stage` says whether a fit was for the "search" or for "confirmation".

        >>> fits = pd.DataFrame({"replicate": [0, 1], "estimate": [1.5, None]})
        >>> causalarena.load(fits, truth=1).export().status.tolist()
        ['ok', 'error']
        """
        if self.design.search and self._store and not self._chosen:
            fits = Results(*searched.every_fit(self._store, self.design), []).export()
            return fits.assign(stage=np.where(fits.replicate < FIRST_SEARCHED, "confirmation", "search"))
        return self._exported(self._sorted.rows)

    def table(
        self,
        format: str = "markdown",
        measures: str | Sequence[str] = (),
        *,
        across: str | None = None,
        mcse: bool = True,
        by: str | None = None,
        reference: str | None = None,
    ) -> str:
        """Return the leaderboard as the text of a table for a paper.

        Args:
            format: "markdown", "latex", or "table" for plain text.
            measures: The leaderboard's columns to show, such as ["bias", "coverage", "rank"]. By default the main ones.
            across: What goes across the columns: "estimator", "scenario", "estimand" or a parameter of the scenario.
            mcse: Whether Monte Carlo SEs follow in brackets.
            by: The measure to rank on, as for `leaderboard`.
            reference: The estimator that `relative_precision` compares with, as for `leaderboard`.

        >>> fits = pd.DataFrame({"estimator": ["a", "b"], "replicate": 0, "estimate": [1.5, 3.0]})
        >>> print(causalarena.load(fits, truth=1).table("markdown", ["bias"], across="estimator"))
        | bias: a | bias: b |
        | --: | --: |
        | 0.500 | 2.000 |
        """
        from causalarena.results import reporting

        return reporting.table(self.leaderboard(by, reference), self.design, format, measures, across, mcse)

    def figure(
        self, chart: str, options: Mapping[str, str] | None = None, *, by: str | None = None, **more: str
    ) -> "Figure":
        """Return one of the report's charts. For a chart of one cell, first choose the cell with `where`.

        Args:
            chart: Its name, such as "heat", "forest" or "zip".
            options: The chart's options, which docs/reference/report.md lists.
            by: The measure to rank on, as for `leaderboard`.
            **more: Options as keywords.

        >>> fits = pd.DataFrame({"replicate": [0, 1], "estimate": [1.5, 3.0]})
        >>> causalarena.load(fits, truth=1).figure("forest", measure="bias")
        <Figure: save it as SVG, PDF or PNG>
        """
        from causalarena.results import reporting

        if chart == "map":
            return searched.figure(self._searched(), {**(options or {}), **more})
        return reporting.figure(self._findings(by), chart, {**(options or {}), **more})

    def report(self, file: str | Path | None = None, *, by: str | None = None, reference: str | None = None) -> Path:
        """Write the report, one HTML file that needs nothing else, and return its path.

        Args:
            file: A name that ends in .html. By default it is report.html in the results folder.
            by: The measure to rank on, as for `leaderboard`.
            reference: The estimator that `relative_precision` compares with, as for `leaderboard`.

        >>> fits = pd.DataFrame({"replicate": [0, 1], "estimate": [1.5, 3.0]})
        >>> causalarena.load(fits, truth=1).report("study.html").exists()
        True
        """
        from causalarena.results import reporting
        from causalarena_dashboards.report import report

        store, name = (self._store, REPORT) if file is None else (Store(Path(file).parent), Path(file).name)
        if store is None or not name.lower().endswith((".html", ".htm")):
            raise InputError("the report needs a file whose name ends in .html")
        if self.design.search and not (by or reference):
            page = searched.page(self._searched(), self.design, self.caveats(), self._state())
            store.write(name, page.encode(errors="replace"))
            return store.folder / name
        findings = self._findings(by, reference)
        provenance = reporting.provenance(self.design, findings.study, self.fits, self.failed)
        page = report(findings, self.caveats(), provenance, self._state(by, reference))
        store.write(name, page.encode(errors="replace"))
        return store.folder / name

    def methods_section(self, format: str = "markdown", *, by: str | None = None) -> str:
        """Return the study's aims, data, estimands, methods and performance measures, as a section for a paper.

        Args:
            format: "markdown" or "latex".
            by: The measure to rank on, as for `leaderboard`.

        >>> fits = pd.DataFrame({"replicate": [0, 1], "estimate": [1.5, 3.0]})
        >>> causalarena.load(fits, truth=1).methods_section("latex").splitlines()[0]
        '\\\\section{Simulation study}'
        """
        from causalarena.results import reporting

        return reporting.methods_section(self._findings(by), self.caveats(), format)

    def caveats(self) -> list[str]:
        """Return what a reader of these results ought to know, such as that the sweep is unfinished.

        >>> causalarena.load(pd.DataFrame({"replicate": [0, 1], "estimate": [1.5, 3.0]}), truth=1).caveats()
        []
        """
        caveats = list(self._notes)
        if mixed := [f"{name} {' and '.join(seen)}" for name, seen in self._versions.items() if len(seen) > 1]:
            caveats.append(f"These fits were made with different versions: {'; '.join(mixed)}.")
        if labels := [method.label for method in self.design.methods if method.unrepeatable]:
            caveats.append(
                f"The results of {', '.join(labels)} do not repeat: the same data and seed give other answers. "
                "Take all randomness from context.rng, and keep no state between fits."
            )
        if labels := self._cells_with_one_data_set():
            caveats.append(
                f"Every replicate of {', '.join(labels[:5])}{' and others' * (len(labels) > 5)} has the same data, so "
                "coverage and Monte Carlo SEs there say nothing of other samples. A scenario should draw from "
                "context.rng, and set no seed of its own."
            )
        if self._scores.unpaired.any():
            caveats.append("Some estimators were fitted to different data for the same replicate: see `unpaired`.")
        return caveats

    def _cells_with_one_data_set(self) -> list[str]:
        rows = self._rows[["cell", "replicate", "data_hash"]]
        early = rows[rows.replicate < 3].groupby("cell").data_hash.nunique()  # These clear most cells at little cost.
        is_known = rows.data_hash != ""  # Tables from other software have no hashes.
        distinct = rows[is_known & rows.cell.isin(early.index[early == 1])].dropna().groupby("cell").nunique()
        return [self.design.cells[i].label for i in distinct.query("data_hash == 1 and replicate > 1").index]

    def _exported(self, rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows[[*EXPORTED, *(FOR_UNITS if self._has_unit_limits else ()), *self._diagnostics]]
        return self._named(rows.astype(dict.fromkeys(rows.select_dtypes("category"), "str") | {"replicate": "int64"}))

    def _state(self, by: str | None = None, reference: str | None = None) -> str:
        """Return a hash that changes whenever the report would."""
        seconds = float(self._rows.seconds.sum())  # differs if fits were run again
        own = (
            [self._scores[measure.name].tolist() for measure in self._measures],
            [(m.name, m.best) for m in self._measures],
        )
        shown = len(self._rows), seconds, own, by, reference, self._notes
        return hash_of(to_json(self.design).decode(), *shown, version("causalarena"))

    def _rankings(self, by: str | None = None, reference: str | None = None) -> Rankings:
        if (by, reference) not in self._ranked:
            scores = self._scores if reference is None else self._score(reference)
            self._ranked[by, reference] = Rankings(self._sorted, scores, by)
        return self._ranked[by, reference]

    def _board(self, by: str | None = None, reference: str | None = None) -> pd.DataFrame:
        board = self._rankings(by, reference).board
        unrepeatable = [j for j, method in enumerate(self.design.methods) if method.unrepeatable]
        return beside_published(board.assign(unrepeatable=board.method.isin(unrepeatable)), self.design.published)

    def _searched(self) -> "Summary":
        board = self._board(searched.ranked_by(self.design, self._scores))
        return searched.summary(self._named(searched.worst_rows(board, self.design)), self.design)

    def _pairs(self, by: str | None) -> pd.DataFrame:
        pairs = self._rankings(by).pairs
        return pairs.assign(rival=self._methods.label.take(pairs.rival).array)

    def _named(self, table: pd.DataFrame) -> pd.DataFrame:
        """Replace the positions `cell` and `method` by names and parameters."""
        names = {"cell": self._cells, "method": self._methods}
        parts = [names[key].take(table[key]) for key in names if key in table]
        parts.append(table.drop(columns=list(names), errors="ignore"))
        return pd.concat([part.reset_index(drop=True) for part in parts], axis=1)

    def _findings(self, by: str | None, reference: str | None = None) -> "Findings":
        from causalarena.results import reporting

        board = self._board(by, reference)
        named = self._named(board).assign(entry=board.index, cell=board.cell.to_numpy())
        study = reporting.study(self.design, by, self._chosen, self._versions)
        scored = named, self.overall(by), self._pairs(by)
        return reporting.findings(self.design, study, self._cells, self._sorted, self._measures, *scored)

    def _score(self, reference: str | None = None) -> pd.DataFrame:
        return score_board(self._sorted, reference)

    _scores = cached_property(_score)

    @cached_property
    def _sorted(self) -> Fits:
        fits = Fits(self._rows, self.design)
        for measure in self._measures:
            fits.measures[measure.name] = spec_of(measure, fits, lambda members: self._exported(fits.rows[members]))
        for name in self._diagnostics:
            fits.measures[name] = MeasureSpec(name, itemgetter(name), title=name.removeprefix(DIAGNOSTIC), signed=True)
        return fits

    @cached_property
    def _has_unit_limits(self) -> bool:
        return bool(self._rows.unit_coverage.notna().any())

    @cached_property
    def _statuses(self) -> pd.Series:
        rows = self._rows
        if rows.estimand.nunique() == 1:
            return rows.status
        rows = rows.iloc[np.argsort(~rows.status.isin(UNFINISHED).to_numpy(), kind="stable")]  # A failure comes first.
        return rows.status[~rows.duplicated(["cell", "method", "replicate"])]

    @cached_property
    def _versions(self) -> dict[str, list[str]]:
        """The versions of each library that the fits were made with."""
        seen = [json.loads(text) for text in self._rows.versions.unique()]
        return {name: sorted({found[name] for found in seen if name in found}) for name in sorted(set().union(*seen))}

    @cached_property
    def _diagnostics(self) -> list[str]:
        return sorted(c for c in self._rows if c.startswith(DIAGNOSTIC) and self._rows[c].notna().any())

    @cached_property
    def _cells(self) -> pd.DataFrame:
        return _parameter_columns("scenario", self.design.cells)

    @cached_property
    def _methods(self) -> pd.DataFrame:
        return _parameter_columns("estimator", self.design.methods).assign(label=[m.label for m in self.design.methods])


def read_folder(folder: str | Path, fits_run: int = 0) -> Results:
    """Open the fits of the sweep that last ran in a folder. That needs no plugin code."""
    results = read_stored(store := Store(folder), store.design())
    results.fits_run = fits_run
    return results


def read_stored(store: Store, design: Design) -> Results:
    """Open the fits that are on this machine, without asking an object store for more."""
    results = Results(design, store.fits(design), [], store)
    if design.search:
        results._notes += design.search.notes if design.search.findings else [searched.UNFINISHED]
    if (stored := results.fits) < design.fits:
        # A report outlasts the run, so this must stay true afterwards.
        why = "the sweep was still running" if store.is_being_written() else "run the sweep again to finish it"
        results._notes.append(f"Only {stored:,} of {design.fits:,} fits are stored; {why}.")
    return results


def with_measures(results: Results, measures: Sequence[Measure]) -> Results:
    """Have results that are not yet scored also use these measures of the user's."""
    results._measures = measures
    return results


def current_report(results: Results) -> Path | None:
    """Return the folder's report, if it shows these results."""
    with suppress(OSError), (results.folder / REPORT).open("rb") as page:
        if results._state().encode() in page.read(512):
            return results.folder / REPORT
    return None


def refresh_report(results: Results) -> None:
    """Rewrite the folder's report if it is stale. It is only a view, so a failure to write it stops nothing."""
    try:
        if not current_report(results):
            results.report()
    except Exception as error:
        logger.warning("The report was not written (%s). The results are safe in %s.", describe(error), results.folder)


def _parameter_columns(kind: str, variants: list[Variant]) -> pd.DataFrame:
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
    texts = (
        v if v is None or isinstance(v, str) else in_brief(v) if names_learner(v) else json.dumps(v) for v in values
    )
    return pd.Series(list(texts), dtype="str")


def _matching(tables: list[pd.DataFrame], wanted: Mapping[str, Any]) -> list[np.ndarray]:
    """Return a mask for each table, of its rows that have one of the wanted values in every column named."""
    masks = [np.ones(len(table), dtype=bool) for table in tables]
    owner = {column: i for i, table in enumerate(tables) for column in table}
    for name, values in wanted.items():
        column = next((prefix + name for prefix in ("", "scenario.") if prefix + name in owner), None)
        if column is None:
            raise InputError(unknown("column", name, (column.removeprefix("scenario.") for column in owner)))
        present = tables[owner[column]][column].dropna()
        matched = np.zeros(len(masks[owner[column]]), dtype=bool)
        for value in values if pd.api.types.is_list_like(values) else [values]:
            found = present.index[[_same(own, value) for own in present.tolist()]]
            if found.empty:
                raise InputError(f"no fit has {name}={value}; choose from {', '.join(map(str, present.unique()))}")
            matched[found] = True
        masks[owner[column]] &= matched
    return masks


def _same(own: Any, asked: Any) -> bool:
    """Compare a parameter with a wanted value, which may be text from the command line."""
    if isinstance(own, bool):
        return str(own).lower() == str(asked).lower()
    with suppress(TypeError, ValueError):
        if not isinstance(own, str):
            return own == asked or own == float(asked)
        if own.startswith(("[", "{")) and json.loads(own) == (json.loads(asked) if isinstance(asked, str) else asked):
            return True
    return str(own) in (str(asked), json.dumps(asked, default=str))
