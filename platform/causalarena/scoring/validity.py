"""Whether an estimator can be trusted at all, in each cell."""

import numpy as np
import pandas as pd

from causalarena.scoring.fits import Fits
from causalarena.scoring.groups import Runs
from causalarena.scoring.hardness import fail_when_hard
from causalarena.scoring.pairs import holm

SIGNIFICANCE = 0.01
BARELY = 1e-5
"""Under-coverage with a larger p-value may be a false alarm."""
MAX_FAILURE_RATE = 0.05


def validity(board: pd.DataFrame, fits: Fits, deviations: np.ndarray, level: float) -> pd.DataFrame:
    """`coverage_p` is the adjusted p-value of coverage below the level, with `hard_failures` counted as misses."""
    from scipy.special import bdtr, bdtrc

    n = board.intervals.to_numpy()
    covered = (board.coverage.to_numpy() * n).round()
    # An estimator that gives intervals only when it likes has failed to give the others.
    lost = np.where(n > 0, board.replicates - n, board.failed)
    fails = lost > MAX_FAILURE_RATE * board.replicates.to_numpy()
    could_matter = (lost > 0) & ~fails & (bdtr(covered, n + lost, level) < SIGNIFICANCE)
    hard = lost * fail_when_hard(fits, deviations, could_matter)
    below, above = (_within(fits.contests, p) for p in (bdtr(covered, n + hard, level), bdtrc(covered - 1, n, level)))
    verdict = np.select([fails, below < SIGNIFICANCE, board.replicates > 0], ["fails", "under-covers", "valid"], "")
    return pd.DataFrame(
        {
            "verdict": pd.Series(verdict, dtype="str").replace("", None),
            "coverage_p": below,
            "hard_failures": hard,
            "over_covers": (above < SIGNIFICANCE) & (hard == 0),
        }
    )


def nearly_valid_over(coverage: np.ndarray, intervals: np.ndarray, hard: np.ndarray, p: np.ndarray) -> np.ndarray:
    """Whether each under-coverer barely is one, and covers clearly more than each other.

    A false alarm against the only sound estimator must not hand the first place to a narrow, unsound one.
    """
    share = coverage * intervals / (intervals + hard)
    variance = share * (1 - share) / (intervals + hard)
    return (p[:, None] > BARELY) & (share[:, None] - share > 3 * np.sqrt(variance[:, None] + variance))


def held_back(demerits: np.ndarray, under_coverage: np.ndarray, better: np.ndarray, untested: np.ndarray) -> np.ndarray:
    """An estimator without intervals takes on the demerits for under-coverage of any that is more accurate.

    Otherwise it would pass that one only by having no coverage to refute.
    """
    return np.maximum(demerits, untested * (better * under_coverage[:, None]).max(axis=0))


def _within(contests: Runs, p: np.ndarray) -> np.ndarray:
    for entries in contests.slices():
        tested = ~np.isnan(p[entries])
        p[entries][tested] = holm(p[entries][tested])
    return p
