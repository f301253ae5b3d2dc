"""Ranks within a contest: validity first, then a score. Estimators that cannot be told apart share a rank."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from causalarena.scoring.fits import Fits
from causalarena.scoring.losses import ROOTS, SIZES, losses
from causalarena.scoring.pairs import Intervals, Pairs, compare, holm
from causalarena.scoring.validity import nearly_valid_over

SIGNIFICANCE = 0.03
"""With the 1% of the test of coverage, equals are parted in fewer than 1 study in 20."""
REWARD_OVERCONFIDENCE = ("interval_score", "width", "model_se", "power")
TIE_BREAKS = {"interval_score": "rmse", "rmse": "interval_score"}


@dataclass(frozen=True)
class Contest:
    entries: np.ndarray
    """The rows of the board that took part."""
    measure: str
    gated: np.ndarray
    """Which of them rank below all valid ones."""
    replicates: np.ndarray
    losses: np.ndarray
    failed: np.ndarray
    pairs: Pairs
    """On the measure's own scale, with adjusted p-values."""
    beats: np.ndarray
    ranks: np.ndarray
    best: int

    @property
    def relative(self) -> np.ndarray:
        """Each estimator's score as a multiple of the best one's."""
        own, best = self.pairs.loss[:, self.best], self.pairs.loss[self.best]
        return np.where(own == best, 1, own / best) if self.measure in SIZES else np.full(len(own), np.nan)


def contests(fits: Fits, board: pd.DataFrame, level: float, by: str | None) -> Iterator[Contest]:
    """`board` has the verdicts, and the measure that ranks each entry."""
    losses_on = cache(lambda measure: losses(fits, board, measure, level))
    gated = (board.verdict == "under-covers") & (by is None or by in REWARD_OVERCONFIDENCE)
    tiers = np.select([board.verdict == "fails", gated], [2, 1], 0)
    attempted, widths, measures = (board[column].to_numpy() for column in ("replicates", "width", "ranked_by"))
    coverage = board[["coverage", "coverage_mcse", "coverage_p"]].to_numpy().T

    def contest(members: slice) -> Contest:
        entries = members.start + np.flatnonzero(attempted[members])
        grid = _Grid(fits, members, entries)

        def compared(measure: str) -> tuple[np.ndarray, np.ndarray, Pairs]:
            values = grid.of(losses_on(measure))
            failed = grid.attempted & np.isnan(values) & ~np.isnan(values).all(axis=1, keepdims=True)
            intervals = None
            if measure == "interval_score":
                intervals = Intervals(widths[entries], grid.of(fits.error), 2 / (1 - level))
            return values, failed, compare(values, failed, intervals)

        measure = measures[members.start]
        values, failed, pairs = compared(measure)
        tier = 2 * tiers[entries] + np.isnan(values).all(axis=1)
        pairs = adjusted(_rooted(pairs) if measure in ROOTS else pairs, tier)
        under = tiers[entries] == 1
        sounder = (tier[:, None] < tier) | (under[:, None] & under & nearly_valid_over(*coverage[:, entries]))
        better = _better(pairs, tier, None if by else lambda: compared(TIE_BREAKS[measure])[2])
        beats = sounder | (better & ~sounder.T)
        ranks = shared_ranks(beats, tier)
        behind = np.nan_to_num(pairs.gap[:, ranks == 1], posinf=np.inf).max(axis=1)
        best = int(np.lexsort((behind, ranks))[0])
        return Contest(entries, measure, tiers[entries] > 0, grid.replicates, values, failed, pairs, beats, ranks, best)

    return (contest(members) for members in fits.contests.slices() if attempted[members].any())


def default_measure(board: pd.DataFrame, fits: Fits) -> np.ndarray:
    """Error is the only ground on which a valid estimator without intervals can be compared."""
    lacking = ((board.verdict == "valid") & (board.intervals == 0)).to_numpy()
    by_error = (fits.contests.sum(lacking) > 0) | (fits.contests.sum(board.intervals.to_numpy()) == 0)
    return fits.contests.each(np.where(by_error, "rmse", "interval_score"))


def adjusted(pairs: Pairs, tier: np.ndarray) -> Pairs:
    """Holm's adjustment, among the pairs that compete for first place and among the others."""
    first = tier == tier.min()
    leading, p = first[:, None] & first, np.zeros_like(pairs.p)
    for family in (np.triu(leading, 1), np.triu(~leading, 1)):
        p[family] = holm(pairs.p[family])
    return pairs._replace(p=p + p.T + np.eye(len(p)))


def shared_ranks(beats: np.ndarray, tier: np.ndarray) -> np.ndarray:
    """First come all that nobody beats, then all that only those beat, and so on. None passes a higher tier."""
    ranks = np.zeros(len(tier), dtype=int)
    while (left := ranks == 0).any():
        defeats = beats[left].sum(axis=0)
        # The fewest is none, unless charges for failures have made defeats go round in a circle.
        free = left & (defeats <= defeats[left & (tier == tier[left].min())].min())
        free &= tier <= tier[left & ~free].min(initial=tier.max())
        ranks[free] = 1 + np.count_nonzero(ranks)
    return ranks


def _better(pairs: Pairs, tier: np.ndarray, tie_break: Callable[[], Pairs] | None) -> np.ndarray:
    better = (pairs.gap < 0) & (pairs.p < SIGNIFICANCE)
    if tie_break and np.triu(level := pairs.gap == 0, 1).any():
        second = adjusted(tie_break(), tier)
        better |= level & (second.gap < 0) & (second.p < SIGNIFICANCE)
    return better


def _rooted(pairs: Pairs) -> Pairs:
    root = np.sqrt(pairs.loss)
    slope = np.where(np.isfinite(pairs.gap) & (root + root.T > 0), root + root.T, 1)
    return pairs._replace(loss=root, gap=pairs.gap / slope, mcse=pairs.mcse / slope)


class _Grid:
    """A contest's fits, with a row for each entry and a column for each replicate."""

    def __init__(self, fits: Fits, members: slice, entries: np.ndarray) -> None:
        self._fits = slice(fits.entries.edges[members.start], fits.entries.edges[members.stop])
        self.replicates, columns = np.unique(fits["replicate"][self._fits], return_inverse=True)
        self._places = fits.entries.codes[self._fits] - members.start, columns
        self._shape, self._kept = (members.stop - members.start, len(self.replicates)), entries - members.start
        self.attempted = self.of(fits.attempted) == 1

    def of(self, values: np.ndarray) -> np.ndarray:
        grid = np.full(self._shape, np.nan)
        grid[self._places] = values[self._fits]
        return grid[self._kept]
