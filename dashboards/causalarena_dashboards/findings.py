"""A scored study, and the tables that its charts draw.

A contest is one cell and estimand. An entry is one estimator in a contest: a row of the board.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from causalarena_dashboards import samples, summary
from causalarena_dashboards.grid import Grid

STANDINGS = ("first", "valid", "under-covers", "fails")


@dataclass(frozen=True)
class Findings:
    name: str
    level: float
    measures: list[str]
    varied: list[str]
    """The columns that tell the whole study's cells apart, though the board may hold only some."""
    board: pd.DataFrame
    """The leaderboard, with the numbers `contest` and `entry`."""
    overall: pd.DataFrame
    pairs: pd.DataFrame
    """`entry`, the `rival`'s label, and how they compare."""
    fits: pd.DataFrame
    """In the order of `entry` and `replicate`."""

    @cached_property
    def contests(self) -> pd.DataFrame:
        firsts = self.board.drop_duplicates("contest").set_index("contest")
        firsts = firsts[[column for column in firsts if column.partition(".")[0] in ("scenario", "estimand")]]
        return firsts.assign(title=[summary.heading(row, self.varied) for row in summary.records(firsts)])

    @cached_property
    def grids(self) -> dict[str, Grid]:
        return {estimand: Grid(cells) for estimand, cells in self.contests.groupby("estimand")}

    @cached_property
    def entries(self) -> pd.DataFrame:
        """Those that took part, with their places in each chart."""
        board = self.board[self.board.replicates > 0]
        places = self.contests[["title"]].assign(position=0, across=0, down=0)
        for estimand, grid in self.grids.items():
            on_page = [grid.positions, *(grid.along(names)[0] for names in grid.axes)]
            places.loc[self.contests.estimand == estimand, ["position", "across", "down"]] = np.transpose(on_page)
        shown = ["contest", "entry", "estimand", "label", "relative_score", "intervals"]
        shown += [name + end for name in (*self.measures, "gap") for end in ("", "_mcse")]
        return (
            board[shown]
            .assign(
                place=board.groupby("contest").cumcount(),
                rank=summary.rank_marks(summary.records(board[["rank", "contest"]]), ["contest"]),
                standing=board.verdict.mask((board.verdict == "valid") & (board["rank"] == 1), "first"),
            )
            .join(places, on="contest")
        )

    def labels(self, estimand: str, measure: str = "place") -> list[str]:
        """Those with a finite value of the measure, best first."""
        having = set(self.values(estimand, measure).index)
        return [label for label in self.overall.label[self.overall.estimand == estimand] if label in having]

    def values(self, estimand: str, measure: str) -> pd.Series:
        """The finite ones, by label."""
        values = self._by_estimand[estimand][measure]
        return values[np.isfinite(values)]

    @cached_property
    def _by_estimand(self) -> dict[str, pd.DataFrame]:
        return dict(iter(self.entries.astype({"label": object}).set_index("label").groupby("estimand")))

    @cached_property
    def ladders(self) -> pd.DataFrame:
        return pd.concat([grid.ladder.assign(estimand=estimand) for estimand, grid in self.grids.items()])

    @cached_property
    def boxes(self) -> pd.DataFrame:
        return self._in_contests(samples.error_quantiles(self.fits).rename_axis("entry").reset_index())

    @cached_property
    def zips(self) -> pd.DataFrame:
        return self._in_contests(samples.zips(self.fits, len(self.entries)))

    @cached_property
    def sample(self) -> pd.DataFrame:
        return self._in_contests(samples.first_fits(self.fits, len(self.entries)))

    @cached_property
    def duels(self) -> pd.DataFrame:
        return self._in_contests(self.pairs[["entry", "rival", "outcome", "win_share", "gap", "gap_mcse"]])

    @cached_property
    def published(self) -> pd.DataFrame:
        """A row for each published value."""
        board, parts = self.board.join(self.contests.title, on="contest"), []
        for measure in summary.published_measures(board.columns):
            theirs = f"published.{measure}"
            names = {measure: "ours", f"{measure}_mcse": "ours_mcse", theirs: "published"}
            names |= {f"{theirs}_mcse": "published_mcse", f"{theirs}_z": "z", "title": "cell", "label": "estimator"}
            part = board.dropna(subset=theirs).reindex(columns=list(names)).rename(columns=names)
            parts.append(part.assign(measure=measure.removeprefix("diagnostic.")))
        shown = ["cell", "estimator", "measure", "ours", "ours_mcse", "published", "published_mcse", "z"]
        return pd.concat(parts).sort_index(kind="stable")[shown] if parts else pd.DataFrame(columns=shown)

    def _in_contests(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(contest=self.board.set_index("entry").contest.reindex(table.entry).to_numpy())
