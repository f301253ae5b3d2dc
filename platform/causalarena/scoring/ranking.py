"""Ranks within each contest: validity first, then a score."""

import numpy as np
import pandas as pd

from causalarena.errors import InputError, unknown
from causalarena.measure_names import MEASURES

SIGNIFICANCE = 0.01
MAX_FAILURE_RATE = 0.05
REWARD_OVERCONFIDENCE = ("interval_score", "width", "model_se", "power")


def ranked(board: pd.DataFrame, contest: pd.Series, level: float, by: str | None) -> pd.DataFrame:
    """Add `rank`, `verdict` and `ranked_by`, and sort by rank within each contest."""
    if by is not None and by not in MEASURES:
        raise InputError(unknown("measure", by, MEASURES))
    answered = board.replicates - board.failed
    # An estimator that gives intervals only when it likes has failed to give the others.
    withheld = (answered - board.intervals).where(board.intervals > 0, 0)
    fails = board.failed + withheld > MAX_FAILURE_RATE * board.replicates
    under_covers = _under_covers(board, contest, level)
    verdict = np.select([fails, under_covers, board.replicates > 0], ["fails", "under-covers", "valid"], "")

    gated = fails | (under_covers & (by is None or by in REWARD_OVERCONFIDENCE))
    if by is None:
        # Error is the only ground on which an estimator without intervals can be compared.
        lacking = (answered > 0) & (board.intervals == 0)
        by_error = (lacking & ~gated).groupby(contest).transform("any")
        by_error |= (board.intervals == 0).groupby(contest).transform("all")
        measure = pd.Series(np.where(by_error, "rmse", "interval_score"))
        loss = board.rmse.where(by_error, board.interval_score)
    else:
        measure, loss = pd.Series(by, board.index), _loss(board[by], by, level)
    tie_break = board.interval_score if by is None else 0
    standing = pd.DataFrame({"gated": gated, "unscored": loss.isna(), "loss": loss, "then": tie_break}).fillna(np.inf)
    order = standing.groupby(list(standing)).ngroup().where(board.replicates > 0)

    board = board.assign(ranked_by=measure, contest=contest)
    board.insert(3, "rank", order.groupby(contest).rank(method="min").astype("Int64"))
    board.insert(4, "verdict", pd.Series(verdict, dtype="str").replace("", None))
    return board.sort_values(["contest", "rank", "method"], ignore_index=True).drop(columns="contest")


def _under_covers(board: pd.DataFrame, contest: pd.Series, level: float) -> pd.Series:
    """A one-sided binomial test of each estimator's coverage, Holm-adjusted within its contest."""
    from scipy.special import bdtr

    tested = board[board.intervals > 0]
    p = bdtr((tested.coverage * tested.intervals).round(), tested.intervals, level).sort_values()
    within = p.groupby(contest)
    adjusted = (p * (within.transform("size") - within.cumcount())).groupby(contest).cummax()
    return (adjusted < SIGNIFICANCE).reindex(board.index, fill_value=False)


def _loss(values: pd.Series, measure: str, level: float) -> pd.Series:
    if measure in ("bias", "relative_bias", "model_se_error"):
        return values.abs()
    if measure in ("coverage", "bias_eliminated_coverage"):
        return (values - level).abs().round(12)
    return -values if measure in ("power", "relative_precision") else values
