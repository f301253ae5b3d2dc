"""Ranks within a contest: validity first, then a score. Estimators that cannot be told apart share a rank."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from causalarena.scoring.fits import Fits, Table
from causalarena.scoring.losses import ROOTS, SIZES, losses
from causalarena.scoring.pairs import Intervals, Pairs, compare, holm
from causalarena.scoring.validity import held_back, nearly_valid_over

SIGNIFICANCE = 0.03
"""With the 1% of the test of coverage, equals are parted in fewer than 1 study in 20."""
REWARD_OVERCONFIDENCE = ("interval_score", "width", "model_se", "power")
TIE_BREAKS = {"interval_score": "rmse", "rmse": "interval_score"}
UNDER_COVERS, FAILS = 1, 3
"""Tiers below the valid. Each is followed by one for those that lack the measure."""


@dataclass(frozen=True)
class Contest:
    entries: np.ndarray
    """The rows of the board that took part."""
    measure: str
    gated: np.ndarray
    """Which of them are invalid in a way that counts, or lack the measure."""
    replicates: np.ndarray
    losses: np.ndarray
    failed: np.ndarray
    pairs: Pairs
    """On the measure's own scale, with adjusted p-values."""
    sounder: np.ndarray
    """Which beat which on validity, whatever their scores."""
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
    overconfident = (board.verdict == "under-covers") & (by is None or by in REWARD_OVERCONFIDENCE)
    tiers = np.select([board.verdict == "fails", overconfident], [FAILS, UNDER_COVERS], 0)
    attempted, widths, measures = (board[column].to_numpy() for column in ("replicates", "width", "ranked_by"))
    coverage = board[["coverage", "intervals", "hard_failures", "coverage_p"]].to_numpy().T

    def contest(members: slice) -> Contest:
        entries = members.start + np.flatnonzero(attempted[members])
        table = Table(fits, members, entries)

        def compared(measure: str) -> tuple[np.ndarray, np.ndarray, Pairs]:
            values = table.of(losses_on(measure))
            failed = table.attempted & np.isnan(values) & ~np.isnan(values).all(axis=1, keepdims=True)
            intervals = None
            if measure == "interval_score":
                intervals = Intervals(widths[entries], table.of(fits.error), 2 / (1 - level))
            return values, failed, compare(values, failed, intervals)

        measure = measures[members.start]
        values, failed, pairs = compared(measure)
        # Lacking the measure ranks below under-covering, or leaving out intervals would pay.
        tier = np.where(np.isnan(values).all(axis=1), np.maximum(tiers[entries], UNDER_COVERS) + 1, tiers[entries])
        pairs = adjusted(_rooted(pairs) if measure in ROOTS else pairs, tier)
        better = _better(pairs, tier, None if by else lambda: compared(TIE_BREAKS[measure])[2])
        gated, under = tier > 0, tier == UNDER_COVERS
        tier = held_back(tier, under * UNDER_COVERS, better, np.isnan(widths[entries]))
        sounder = (tier[:, None] < tier) | (under[:, None] & under & nearly_valid_over(*coverage[:, entries]))
        beats = sounder | (better & ~sounder.T)
        ranks = shared_ranks(beats, tier)
        behind = np.nan_to_num(pairs.gap[:, ranks == 1], posinf=np.inf).max(axis=1)
        best = int(np.lexsort((behind, ranks))[0])
        return Contest(entries, measure, gated, table.replicates, values, failed, pairs, sounder, beats, ranks, best)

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
