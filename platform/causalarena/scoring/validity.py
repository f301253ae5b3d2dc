"""Whether an estimator can be trusted at all, in each cell."""

import numpy as np
import pandas as pd

from causalarena.scoring.groups import Runs
from causalarena.scoring.pairs import holm

SIGNIFICANCE = 0.01
BARELY = 1e-5
"""Under-coverage with a larger p-value may be a false alarm."""
MAX_FAILURE_RATE = 0.05


def validity(board: pd.DataFrame, contests: Runs, level: float) -> pd.DataFrame:
    """`verdict`, `over_covers`, and `coverage_p`, the adjusted p-value of coverage below the level."""
    from scipy.special import bdtr, bdtrc

    n = board.intervals.to_numpy()
    covered = (board.coverage.to_numpy() * n).round()
    below, above = (_within(contests, p) for p in (bdtr(covered, n, level), bdtrc(covered - 1, n, level)))
    # An estimator that gives intervals only when it likes has failed to give the others.
    answered = np.where(n > 0, n, board.replicates - board.failed)
    fails = board.replicates - answered > MAX_FAILURE_RATE * board.replicates
    verdict = np.select([fails, below < SIGNIFICANCE, board.replicates > 0], ["fails", "under-covers", "valid"], "")
    return pd.DataFrame(
        {
            "verdict": pd.Series(verdict, dtype="str").replace("", None),
            "coverage_p": below,
            "over_covers": above < SIGNIFICANCE,
        }
    )


def nearly_valid_over(coverage: np.ndarray, mcse: np.ndarray, p: np.ndarray) -> np.ndarray:
    """Whether each under-coverer barely is one, and covers clearly more than each other.

    A false alarm against the only sound estimator must not hand the first place to a narrow, unsound one.
    """
    return (p[:, None] > BARELY) & (coverage[:, None] - coverage > 3 * np.hypot.outer(mcse, mcse))


def _within(contests: Runs, p: np.ndarray) -> np.ndarray:
    for entries in contests.slices():
        tested = ~np.isnan(p[entries])
        p[entries][tested] = holm(p[entries][tested])
    return p
