"""Whether an estimator is valid in a cell: it seldom fails, and its intervals cover.

docs/reference/ranks.md has the rules.
"""

import numpy as np
import pandas as pd

from causalarena.scoring.measures import Fits, Groups
from causalarena.scoring.pairs import ByReplicate, holm

VALIDITY_ALPHA = 0.01
BORDERLINE_P = 1e-5
"""Under-coverage with a larger p-value may be a false alarm."""
MAX_FAILURE_RATE = 0.05
OVERCONFIDENT = ("under-covers", "over-rejects")
OWN_P = "unadjusted_coverage_p"
"""The ranks use this column, and drop it."""


def validity(board: pd.DataFrame, fits: Fits, deviations: np.ndarray) -> pd.DataFrame:
    """Return each entry's verdict and the tests behind it. `deviations` are the errors' distances from their median."""
    from scipy.special import bdtr, bdtrc, stdtr

    n, level = board.intervals.to_numpy(), fits.level
    covered = (board.coverage.to_numpy() * n).round()
    # Where an estimator gives intervals at all, a fit without one counts as failed.
    lost = np.where(n > 0, board.replicates - n, board.failed)
    fails = lost > MAX_FAILURE_RATE * board.replicates.to_numpy()
    could_matter = (lost > 0) & ~fails & (bdtr(covered, n + lost, level) < VALIDITY_ALPHA)
    hard = lost * _failures_are_informative(fits, deviations, could_matter)
    below, above = bdtr(covered, n + hard, level), bdtrc(covered - 1, n, level)
    # A fit with limits for many units covers a share of them, so its coverage is no binomial count.
    in_part = fits.entries.count((fits["unit_coverage"] > 0) & (fits["unit_coverage"] < 1)) > 0
    t = (board.coverage.to_numpy() - level) / board.coverage_mcse.to_numpy()
    below, above = np.where(in_part, stdtr(n - 1, t), below), np.where(in_part, stdtr(n - 1, -t), above)
    # Where the null value is true, a p-value that rejects too often is as invalid as an interval that misses.
    tested = fits.entries.count(~np.isnan(fits["p_value"]))
    rejected = fits.entries.count(~np.isnan(fits["p_value"]) & (fits.rejects == 1))
    too_often = np.where(fits.under_null & (tested > 0), bdtrc(rejected - 1, tested, 1 - level), np.nan)
    unadjusted = np.fmin(below, too_often) * np.where(np.isnan(below + too_often), 1, 2)
    adjusted, above = _holm_within(fits.comparisons, unadjusted.copy()), _holm_within(fits.comparisons, above)
    if fits.design.search:  # All of an estimator's worst cells share one chance of a false alarm.
        rows = np.bincount([each.method for each in fits.design.search.findings], minlength=len(fits.design.methods))
        adjusted = np.minimum(adjusted * rows[fits.keys.method], 1)
    invalid = np.where(np.isnan(below) | (too_often < below), "over-rejects", "under-covers")
    verdict = np.select([fails, adjusted < VALIDITY_ALPHA, board.replicates > 0], ["fails", invalid, "valid"], "")
    tests = {"coverage_p": adjusted, "hard_failures": hard, "over_covers": (above < VALIDITY_ALPHA) & (hard == 0)}
    return pd.DataFrame({"verdict": pd.Series(verdict, dtype="str").replace("", None), **tests, OWN_P: unadjusted})


def _holm_within(comparisons: Groups, p: np.ndarray) -> np.ndarray:
    for entries in comparisons.slices():
        tested = ~np.isnan(p[entries])
        p[entries][tested] = holm(p[entries][tested])
    return p


def _failures_are_informative(fits: Fits, deviations: np.ndarray, suspects: np.ndarray) -> np.ndarray:
    """Find the suspected entries that failed where their intervals would have missed, which flatters coverage.

    That leaves two signs: a rival erred most on those replicates, or the entry's own errors lack their tail.
    """
    lower, upper, truth = fits["lower"], fits["upper"], fits["truth"]
    p, unanswered = np.ones(len(suspects)), fits.attempted & np.isnan(lower)
    for members in fits.comparisons.slices():
        if (own := suspects[members]).any():
            layout = ByReplicate(fits, members, np.arange(members.start, members.stop))
            p[members][own] = _rivals_erred_p(layout.of(unanswered)[own] == 1, layout.of(deviations))
    for entry in np.flatnonzero(suspects):
        low, high, true = (column[slice(*fits.entries.edges[entry : entry + 2])] for column in (lower, upper, truth))
        p[entry] = np.fmin(p[entry], _truncated_tail_p(((low + high) / 2 - true) / (high - low)))
    return p < VALIDITY_ALPHA


def _rivals_erred_p(failed: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """Test each rival's deviations where a suspect failed, by normal scores. Return the least Bonferroni p-value."""
    from scipy.special import ndtr, ndtri

    some = failed.any(axis=0)
    failed, there = failed[:, some].astype(float), deviations[:, some]
    rivals = list(zip(np.sort(deviations), there, strict=True))
    ranks = np.mean([[every.searchsorted(own, side) for every, own in rivals] for side in ("left", "right")], axis=0)
    scores = np.where(np.isnan(there), 0, ndtri(ranks / (~np.isnan(deviations)).sum(axis=1, keepdims=True)))
    n = failed @ ~np.isnan(there.T)
    return np.fmin.reduce(ndtr(-(failed @ scores.T) / np.sqrt(n)), axis=1) * np.count_nonzero(n, axis=1)


def _truncated_tail_p(errors_in_widths: np.ndarray) -> float:
    """Return the chance that as many normal errors, of the same mean square, would all be within the largest seen."""
    from scipy.special import erf

    squares = errors_in_widths[np.isfinite(errors_in_widths)] ** 2
    return erf(np.sqrt(squares.max() / squares.mean() / 2)) ** len(squares) if squares.any() else 1


def covers_clearly_more(counts: np.ndarray, p: np.ndarray) -> np.ndarray:
    """Return, for each pair, whether the row's under-coverage is borderline and it covers 3 SEs more than the column.

    A false alarm against the only sound estimator must not hand the first place to a narrow, unsound one.
    The columns of `counts` are the coverage, the number of intervals and the number of hard failures.
    """
    coverage, intervals, hard = counts.T
    share = coverage * intervals / (intervals + hard)
    variance = share * (1 - share) / (intervals + hard)
    return (p > BORDERLINE_P) & (share[:, None] - share > 3 * np.sqrt(variance[:, None] + variance))
