"""The three rankings of a study: in each cell, across cells, and pair by pair."""

from functools import cached_property

import numpy as np
import pandas as pd

from causalarena.errors import InputError, unknown
from causalarena.measure_names import MEASURES
from causalarena.scoring.fits import Fits
from causalarena.scoring.losses import LINEARISED
from causalarena.scoring.overall import across_cells
from causalarena.scoring.ranking import Contest, contests, default_measure


class Standings:
    """`cell`, `method` and `rival` are positions in the design. The index of `board` numbers the entries."""

    @np.errstate(all="ignore")
    def __init__(self, fits: Fits, measured: pd.DataFrame, level: float, by: str | None = None) -> None:
        if by is not None and by not in MEASURES:
            raise InputError(unknown("measure", by, MEASURES))
        if by is not None and fits.ok.any() and measured[by].isna().all():
            raise InputError(f"no estimator has a value of {by} to rank by")
        self._measured = measured.assign(ranked_by=by or default_measure(measured, fits))
        self._contests = list(contests(fits, self._measured, level, by))

        rank, gap, mcse, relative = against_best = np.full((4, len(measured)), np.nan)
        for contest in self._contests:
            behind = contest.pairs.gap[:, contest.best], contest.pairs.mcse[:, contest.best]
            against_best[:, contest.entries] = contest.ranks, *behind, contest.relative
        board = self._measured.assign(gap=gap, gap_mcse=mcse, relative_score=relative)
        board.insert(3, "rank", pd.array(rank, dtype="Int64"))
        self.board = board.take(np.lexsort((board.method, gap, rank, fits.contests.codes)))

    @cached_property
    @np.errstate(all="ignore")
    def overall(self) -> pd.DataFrame:
        return across_cells(self._measured, self._contests)

    @cached_property
    @np.errstate(all="ignore")
    def pairs(self) -> pd.DataFrame:
        names = ["entry", "rival_entry", "paired", "gap", "gap_mcse", "p_value", "win_share", "by_validity", "outcome"]
        values = np.hstack([np.zeros((len(names), 0)), *map(_pairs_of, self._contests)])
        pairs = pd.DataFrame(values.T, columns=names).astype(dict.fromkeys([*names[:3], "outcome"], int))
        pairs["by_validity"] = pairs.by_validity > 0
        table = self._measured[["cell", "method", "estimand", "ranked_by"]].take(pairs.entry).reset_index(names="entry")
        table.insert(4, "rival", self._measured.method.to_numpy()[pairs.rival_entry])
        table.insert(5, "outcome", pd.Series(np.array(["tie", "wins", "loses"])[pairs.outcome], dtype="str"))
        return pd.concat([table, pairs[names[2:-1]]], axis=1).set_index("entry")


def _pairs_of(contest: Contest) -> np.ndarray:
    losses = np.where(contest.failed, np.inf, contest.losses)
    met = ~np.isnan(losses) * 1.0
    ahead = np.array([np.count_nonzero(own < losses, axis=1) for own in losses])
    win_share = 0.5 + (ahead - ahead.T) / (2 * met @ met.T) + (np.nan if contest.measure in LINEARISED else 0)
    pairs, outcome = contest.pairs, contest.beats * 1 - contest.beats.T
    a, b = np.nonzero(~np.eye(len(losses), dtype=bool))
    squares = pairs.paired, pairs.gap, pairs.mcse, pairs.p, win_share, contest.sounder | contest.sounder.T, outcome
    return np.array([contest.entries[a], contest.entries[b], *(square[a, b] for square in squares)])
