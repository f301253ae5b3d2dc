"""Whether an estimator's failures fell on the replicates where its intervals would have missed.

Failing at random leaves coverage as it was, and failing on the hard replicates flatters it. The second leaves two
signs, each tested here: rivals erred most on those replicates, and the estimator's own errors stop short.
"""

import numpy as np

from causalarena.scoring.fits import Fits, Table

SIGNIFICANCE = 0.01


def fail_when_hard(fits: Fits, deviations: np.ndarray, suspects: np.ndarray) -> np.ndarray:
    """Which of the suspected entries show either sign. A fit that gave no interval has failed.

    `deviations` are the errors' distances from their entry's median.
    """
    lower, upper, truth = fits["lower"], fits["upper"], fits["truth"]
    p, unanswered = np.ones(len(suspects)), fits.attempted & np.isnan(lower)
    for members in fits.contests.slices():
        if (own := suspects[members]).any():
            table = Table(fits, members, np.arange(members.start, members.stop))
            p[members][own] = _rivals_erred(table.of(unanswered)[own] == 1, table.of(deviations))
    for entry in np.flatnonzero(suspects):
        low, high, true = (column[slice(*fits.entries.edges[entry : entry + 2])] for column in (lower, upper, truth))
        p[entry] = np.fmin(p[entry], _stops_short(((low + high) / 2 - true) / (high - low)))
    return p < SIGNIFICANCE


def _rivals_erred(failed: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """The least p-value of a normal-scores test of each rival's deviations, with Bonferroni's adjustment."""
    from scipy.special import ndtr, ndtri

    some = failed.any(axis=0)
    failed, there = failed[:, some].astype(float), deviations[:, some]
    rivals = list(zip(np.sort(deviations), there, strict=True))
    ranks = np.mean([[every.searchsorted(own, side) for every, own in rivals] for side in ("left", "right")], axis=0)
    scores = np.where(np.isnan(there), 0, ndtri(ranks / (~np.isnan(deviations)).sum(axis=1, keepdims=True)))
    met = failed @ ~np.isnan(there.T)
    return np.fmin.reduce(ndtr(-(failed @ scores.T) / np.sqrt(met)), axis=1) * np.count_nonzero(met, axis=1)


def _stops_short(errors_in_widths: np.ndarray) -> float:
    """The chance that so many normal errors of this typical size include none larger than the largest of these."""
    from scipy.special import erf

    squares = errors_in_widths[np.isfinite(errors_in_widths)] ** 2
    return erf(np.sqrt(squares.max() / squares.mean() / 2)) ** len(squares) if squares.any() else 1
