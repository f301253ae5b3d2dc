"""A scored study, and the tables that its charts draw.

A comparison is one cell and estimand. An entry is one estimator in a comparison, so it is a row of the leaderboard.
Charts of single fits get samples, whose size does not grow with the number of fits.
"""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from causalarena_dashboards import summary
from causalarena_dashboards.grid import Grid

STANDINGS = ("first", "valid", "under-covers", "over-rejects", "fails")
BUDGET = 150_000
"""The number of fits in each kind of sample, which the entries share."""
FEWEST, MOST = 20, 1000
QUANTILES = {"error_low": 0.025, "error_q1": 0.25, "error_median": 0.5, "error_q3": 0.75, "error_high": 0.975}


class MeasureStyle(NamedTuple):
    """How charts show a measure."""

    title: str = ""
    guide: float | None = None
    """The value that a dashed line marks and that colours diverge from, such as 0 for bias."""
    share_of: str | None = None
    """For a share, the board's count that it is a share of."""
    best: str = "low"
    """Which values win: "low", "high", or those nearest to "zero" or to the "level"."""
    field: str = ""
    """Its column in the charts' data, if not its name. A user's name might clash there, or be read as code."""
    needs_validity: bool = False
    """Whether an estimator that under-covers or over-rejects loses rank on it."""
    meaning: str = ""
    """The docstring of a measure of the user's."""


class Description(NamedTuple):
    """What a scenario or an estimator says of itself."""

    text: list[str]
    data: str
    parameters: Mapping[str, str]
    changed: list[str]
    """The parameters that the study does not leave at their defaults."""
    estimands: Mapping[str, str]
    assumes: list[str]
    biased_on: Mapping[str, str]


class Study(NamedTuple):
    """What the board does not tell of a study: its plugins' descriptions, and how it was cut down and ranked."""

    scenarios: Mapping[str, Description]
    estimators: Mapping[str, Description]
    violates: list[dict[str, str] | None]
    """For each cell of the whole study, the assumptions that fail there and the reasons, if they are known."""
    vectors: Mapping[str, str]
    """The vector of each estimand that is an element of one."""
    nulls: Mapping[str, float]
    seed: int | None
    """Tables from other software have none."""
    imported: list[str]
    """The labels of the estimators whose fits come from such tables."""
    software: str
    """The libraries that made the other fits, with their versions."""
    by: str | None
    where: str
    """The conditions that chose the rows on the board, if those are not all of the study's."""
    most_lost: float
    """The share of its fits that an estimator may lose and still be valid."""
    significance: float
    """That of the tests of coverage and size."""


NOT_MEASURES = {
    "gap": MeasureStyle("paired gap to the best", guide=0),
    "relative_score": MeasureStyle("score / best"),
    "se": MeasureStyle("reported SE"),
    "p_value": MeasureStyle("p-value"),
}


@dataclass(frozen=True)
class Findings:
    name: str
    level: float
    study: Study
    styles: Mapping[str, MeasureStyle]
    """Every measure on the board, by name."""
    varied: list[str]
    """The columns that tell the whole study's cells apart, though the board may hold only some."""
    estimators: list[str]
    """The labels, in an order that does not depend on the results."""
    board: pd.DataFrame
    """The leaderboard, with the numbers `comparison` and `entry`."""
    overall: pd.DataFrame
    pairs: pd.DataFrame
    """`entry`, the `rival`'s label, and how they compare."""
    fits: pd.DataFrame
    """These are sorted by `entry` and `replicate`."""
    most_drawn: int = sys.maxsize
    """The charts that would grow too large draw only this many of the best estimators."""

    @cached_property
    def measures(self) -> list[str]:
        """The measures for which some estimator has a value."""
        return [measure for measure in self.styles if self.board[measure].notna().any()]

    @cached_property
    def rows(self) -> list[summary.Row]:
        return summary.records(self.board)

    @cached_property
    def main_measures(self) -> list[str]:
        return summary.shown_measures(self.rows, self.own_measures)

    @cached_property
    def spread(self) -> pd.DataFrame:
        """For each entry, the range of its truths, and whether it `has` and `varies` each quantity of its fits."""
        fits = self.fits
        starts = np.flatnonzero(np.diff(fits.entry.to_numpy(), prepend=-1))
        found = {"has_units": np.logical_or.reduceat(fits.has_units.to_numpy(), starts)}
        quantities = {"truth": fits.truth, "error": fits.estimate - fits.truth, "se": fits.se, "p_value": fits.p_value}
        for name, values in quantities.items():
            least, most = (end.reduceat(values.to_numpy(float), starts) for end in (np.fmin, np.fmax))
            found |= {f"{name}_least": least, f"{name}_most": most}
            found |= {f"has_{name}": ~np.isnan(least), f"varies_{name}": least < most}
        return pd.DataFrame(found)

    @cached_property
    def own_measures(self) -> list[str]:
        return [name for name in self.measures if self.styles[name].field and not name.startswith("diagnostic.")]

    def style(self, column: str) -> MeasureStyle:
        """Like `title` and `values`, this takes a measure's name or its field."""
        return self._styles.get(column, MeasureStyle())

    @cached_property
    def _styles(self) -> dict[str, MeasureStyle]:
        return {**NOT_MEASURES, **self.styles, **{style.field: style for style in self.styles.values() if style.field}}

    def title(self, column: str) -> str:
        return self.style(column).title or column.replace("_", " ")

    def field(self, measure: str) -> str:
        return self.style(measure).field or measure

    def trials(self, measure: str) -> str | None:
        """For a binomial share, return the column of `entries` that it is a share of."""
        return "whole_intervals" if measure == "coverage" else self.style(measure).share_of

    def note(self, estimand: str, measure: str) -> str:
        """Say where the power is a type-I error, as the end of a chart's subtitle."""
        if measure != "power":
            return ""
        null = self.board[self.board.estimand == estimand].groupby("comparison", sort=False).under_null.any().to_numpy()
        if not null.any():
            return ""
        if null.all():
            return f"; the null is true, so {summary.TYPE_I}"
        return f"; {summary.TYPE_I} where {self.grids[estimand].condition_for(null) or 'the null is true'}"

    @cached_property
    def standings(self) -> list[str]:
        """The standings that legends list."""
        over_rejects = (self.board.verdict == "over-rejects").any()
        possible = {"over-rejects": over_rejects, "under-covers": self.board.intervals.any()}
        return [standing for standing in STANDINGS if possible.get(standing, True)]

    @cached_property
    def groups(self) -> dict[str, list[list[summary.Row]]]:
        """For each estimand, the rows of `overall` that are ranked together."""
        by_estimand = self.overall.groupby("estimand", sort=False)
        return {estimand: summary.ranked_apart(summary.records(rows)) for estimand, rows in by_estimand}

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        firsts = self.board.drop_duplicates("comparison").set_index("comparison")
        firsts = firsts[[column for column in firsts if column.partition(".")[0] in ("scenario", "estimand")]]
        return firsts.assign(title=[summary.heading(row, self.varied) for row in summary.records(firsts)])

    @cached_property
    def grids(self) -> dict[str, Grid]:
        return {estimand: Grid(cells) for estimand, cells in self.comparisons.groupby("estimand")}

    @cached_property
    def cell_grid(self) -> Grid:
        """All the cells on the board, whatever their estimands."""
        return Grid(self.board.drop_duplicates("cell"))

    def subject(self, estimand: str) -> str:
        """Name an estimand with its scenario, if it has only one, and with the settings that a subset has fixed."""
        cells = self.comparisons[self.comparisons.estimand == estimand]
        fixed = [name for name in self.varied if cells[name].nunique(dropna=False) == 1]
        (first,) = summary.records(cells.head(1))
        if cells.scenario.nunique() == 1:
            return summary.heading(first, fixed)
        return ": ".join(filter(None, [estimand, summary.settings(first, fixed)]))

    @cached_property
    def entries(self) -> pd.DataFrame:
        """The entries that attempted a fit, with their positions in each chart."""
        board = self.board[self.board.replicates > 0]
        places = self.comparisons[["title"]].assign(position=0, across=0, down=0)
        for estimand, grid in self.grids.items():
            on_page = [grid.positions, *(grid.along(names)[0] for names in grid.axes)]
            places.loc[self.comparisons.estimand == estimand, ["position", "across", "down"]] = np.transpose(on_page)
        shown = ["comparison", "entry", "estimand", "label", "relative_score"]
        shown += ["replicates", "intervals", "tests", "under_null"]
        fields = {name + end: self.field(name) + end for name in (*self.measures, "gap") for end in ("", "_mcse")}
        apart = {
            (estimand, row["label"]): f" ({summary.KINDS.get(summary.kind(row) or '', 'ranked apart')})"
            for estimand, groups in self.groups.items()
            for row in chain(*groups[1:])
        }
        # These are 1 where an entry has what a chart needs of it, and otherwise absent, as a measure would be.
        has = self.spread.filter(regex="^(has|varies)_(error|se|p_value)").loc[board.entry].set_axis(board.index)
        has["has_interval"] = (board.intervals > 0) & board.simultaneous_coverage.isna()
        has["has_wins"] = board.entry.isin(self.pairs.entry[self.pairs.win_share.notna()])
        has = has.mul(board.entry.isin(self._drawn.entry), axis=0).assign(is_valid=board.verdict == "valid")
        return (
            board[[*shown, *fields]]
            .rename(columns=fields)
            .astype({"under_null": int})
            .assign(
                apart=[apart.get(key, "") for key in zip(board.estimand, board.label, strict=True)],
                whole_intervals=board.intervals.where(board.simultaneous_coverage.isna(), 0),
                place=board.groupby("comparison").cumcount(),
                rank=summary.rank_marks(summary.records(board[["rank", "comparison"]]), ["comparison"]),
                standing=board.verdict.mask((board.verdict == "valid") & (board["rank"] == 1), "first"),
            )
            .join(places, on="comparison")
            .join(has.astype(float).where(has))
        )

    def labels(self, estimand: str, measure: str = "place") -> list[str]:
        """Return the estimators that have a finite value of the measure, best first."""
        having = set(self.values(estimand, measure).index)
        return [label for label in self.overall.label[self.overall.estimand == estimand] if label in having]

    def leading(self, estimand: str, measure: str = "place") -> list[str]:
        return self.labels(estimand, measure)[: self.most_drawn]

    @cached_property
    def _drawn(self) -> pd.DataFrame:
        """The rows of the board whose single fits and pairs are drawn."""
        return self.board[self.board.replicates > 0].groupby("comparison").head(self.most_drawn)

    def values(self, estimand: str, measure: str) -> pd.Series:
        """Return the measure's finite values, by label."""
        values = self._by_estimand[estimand][self.field(measure)]
        return values[np.isfinite(values)]

    @cached_property
    def _by_estimand(self) -> dict[str, pd.DataFrame]:
        return dict(iter(self.entries.astype({"label": object}).set_index("label").groupby("estimand")))

    @cached_property
    def parameter_steps(self) -> pd.DataFrame:
        return pd.concat([grid.steps.assign(estimand=estimand) for estimand, grid in self.grids.items()])

    @cached_property
    def settings(self) -> pd.DataFrame:
        tables = [grid.settings.assign(estimand=estimand) for estimand, grid in self.grids.items()]
        return pd.concat(tables).reset_index()

    @cached_property
    def boxes(self) -> pd.DataFrame:
        return self._in_comparisons(error_quantiles(self.fits).rename_axis("entry").reset_index())

    @cached_property
    def zips(self) -> pd.DataFrame:
        """Limits for each unit are stored only as their means, which are no interval to draw."""
        drawn = self.fits.entry.isin(self.entries.entry[self.entries.has_interval > 0])
        return self._in_comparisons(zips(self.fits[drawn], len(self._drawn)))

    @cached_property
    def sample(self) -> pd.DataFrame:
        return self._in_comparisons(first_fits(self.fits[self.fits.entry.isin(self._drawn.entry)], len(self._drawn)))

    @cached_property
    def pair_results(self) -> pd.DataFrame:
        pairs = self.pairs[self.pairs.entry.isin(self._drawn.entry)]
        pairs = self._in_comparisons(pairs[["entry", "rival", "outcome", "win_share", "gap", "gap_mcse"]])
        return pairs.merge(self._drawn[["comparison", "label"]].rename(columns={"label": "rival"}))

    @cached_property
    def published(self) -> pd.DataFrame:
        """A row for each published value."""
        board, parts = self.board.join(self.comparisons.title, on="comparison"), []
        for measure in summary.published_measures(board.columns):
            theirs = f"published.{measure}"
            names = {measure: "ours", f"{measure}_mcse": "ours_mcse", theirs: "published"}
            names |= {f"{theirs}_mcse": "published_mcse", f"{theirs}_z": "z", "title": "cell", "label": "estimator"}
            part = board.dropna(subset=theirs).reindex(columns=list(names)).rename(columns=names)
            parts.append(part.assign(measure=measure.removeprefix("diagnostic.")))
        shown = ["cell", "estimator", "measure", "ours", "ours_mcse", "published", "published_mcse", "z"]
        return pd.concat(parts).sort_index(kind="stable")[shown] if parts else pd.DataFrame(columns=shown)

    def _in_comparisons(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(comparison=self.board.set_index("entry").comparison.reindex(table.entry).to_numpy())


def first_fits(fits: pd.DataFrame, entries: int) -> pd.DataFrame:
    """Return each entry's first replicates, which pair with those of its rivals."""
    kept = fits[fits.groupby("entry").cumcount() < _sample_size(entries)]
    kept = kept.dropna(subset=["estimate", "p_value"], how="all")
    return kept.assign(error=kept.estimate - kept.truth)[["entry", "replicate", "error", "se", "p_value"]]


def error_quantiles(fits: pd.DataFrame) -> pd.DataFrame:
    """Return the quantiles of each entry's errors, over all its fits."""
    fits = fits[["entry", "estimate", "truth"]].dropna()
    error, shares = (fits.estimate - fits.truth).to_numpy(), np.array(list(QUANTILES.values()))
    found = {entry: _quantiles(error[members], shares) for entry, members in _by_entry(fits)}
    return pd.DataFrame(list(found.values()), list(found), list(QUANTILES), dtype=float)


@np.errstate(all="ignore")
def zips(fits: pd.DataFrame, entries: int) -> pd.DataFrame:
    """Return intervals less the truth, taken at even steps from the one that covers best to the worst miss."""
    fits = fits[["entry", "estimate", "lower", "upper", "truth"]].dropna()
    error, low, high = (fits[column].to_numpy() - fits.truth.to_numpy() for column in ("estimate", "lower", "upper"))
    distance = np.nan_to_num(np.abs(error / np.where(error > 0, error - low, high - error)))
    order = np.where((low <= 0) & (high >= 0), np.minimum(distance, 1), 2 + distance)
    parts = [np.zeros((4, 0))]
    for entry, members in _by_entry(fits):
        n = members.stop - members.start
        shown = min(n, _sample_size(entries), MOST // 2)
        centile = (np.arange(shown) + 0.5) / shown
        kept = members.start + np.argsort(order[members])[(centile * n).astype(int)]
        limits = np.array([low[kept], high[kept]])
        # Unbounded and wild limits stop at an edge beyond most others, and beyond the truth.
        least, most = _quantiles(np.append(limits[np.isfinite(limits)], error[kept]), np.array([0.02, 0.98]))
        least, most = min(least, 0), max(most, 0)
        reach = (most - least) / 2 or 1
        parts.append(np.vstack([np.full(shown, entry), centile, limits.clip(least - reach, most + reach)]))
    return pd.DataFrame(np.hstack(parts).T, columns=["entry", "centile", "low", "high"]).astype({"entry": int})


def _quantiles(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return what `numpy.quantile` would, whose overhead would be most of the cost."""
    return np.interp(shares * (len(values) - 1), np.arange(len(values)), np.sort(values))


def _sample_size(entries: int) -> int:
    return min(max(BUDGET // max(entries, 1), FEWEST), MOST)


def _by_entry(fits: pd.DataFrame) -> Iterator[tuple[int, slice]]:
    entries = fits.entry.to_numpy()
    edges = np.flatnonzero(np.diff(entries, prepend=-1, append=-1)).tolist()
    return ((int(entries[start]), slice(start, stop)) for start, stop in pairwise(edges))
