"""Ranks across cells, for each estimand: by the share of cells in which an estimator is valid, then by its score."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from causalarena.scoring import validity
from causalarena.scoring.losses import ROOTS, SIZES
from causalarena.scoring.pairs import compare
from causalarena.scoring.ranking import SIGNIFICANCE, Contest, adjusted, shared_ranks

COLUMNS = ("method", "estimand", "rank", "cells", "valid_share", "first_share", "intervals", "ranked_by")
SCORES = ("relative_score", "relative_score_mcse", "gap", "gap_mcse")


def across_cells(board: pd.DataFrame, contests: Sequence[Contest]) -> pd.DataFrame:
    by_estimand = defaultdict(list)
    for contest in contests:
        by_estimand[board.estimand.iat[contest.entries[0]]].append(contest)
    tables = [_standings(board, found).assign(estimand=name) for name, found in sorted(by_estimand.items())]
    table = pd.concat(tables or [pd.DataFrame({"method": np.zeros(0, dtype=int)})], ignore_index=True)
    return table.reindex(columns=[*COLUMNS, *SCORES]).astype({"rank": "Int64"})


def _standings(board: pd.DataFrame, contests: list[Contest]) -> pd.DataFrame:
    methods = np.unique(board.method.to_numpy()[np.concatenate([contest.entries for contest in contests])])
    shared = [contest for contest in contests if len(contest.entries) == len(methods)]
    table = pd.DataFrame({"method": methods, "cells": len(shared)})
    if not shared:
        return table
    entries = np.array([contest.entries for contest in shared])
    verdicts = board.verdict.to_numpy()[entries]
    gated, ranks = np.array([c.gated for c in shared]), np.array([c.ranks for c in shared])
    # Among many cells a sound estimator is now and then called invalid. That costs its lead, but not a tie.
    under = gated & (verdicts == "under-covers")
    firm = ~under | (board.coverage_p.to_numpy()[entries] * len(shared) < validity.SIGNIFICANCE)
    invalid, surely_invalid = gated.sum(axis=0), (gated & firm).sum(axis=0)

    # A cell in which nobody has a score would make every mean infinite.
    scored = [contest for contest in shared if not np.isnan(contest.losses).all()]
    score, pseudo_values = _mean_score(scored or shared)
    pairs = adjusted(compare(pseudo_values, np.zeros(pseudo_values.shape, dtype=bool)), surely_invalid)
    better = (pairs.gap < 0) & (pairs.p < SIGNIFICANCE)
    # Infinite and wild means defeat that test, so beating a rival in most cells counts too.
    better |= (score[:, None] <= score) & (np.mean([c.beats for c in scored or shared], axis=0) > 0.5)
    intervals = board.intervals.to_numpy()[entries].sum(axis=0)
    invalid = validity.held_back(invalid, under.sum(axis=0), better, intervals == 0)
    surely_invalid = validity.held_back(surely_invalid, (under & firm).sum(axis=0), better, intervals == 0)
    beats = (invalid[:, None] <= invalid) & better
    beats |= (invalid[:, None] < invalid) & (surely_invalid[:, None] < surely_invalid)

    name = "relative_score" if shared[0].measure in SIZES else "gap"
    table = table.assign(
        rank=shared_ranks(beats, invalid),
        valid_share=(verdicts == "valid").mean(axis=0),
        intervals=intervals,
        first_share=((ranks == 1) & ~gated).mean(axis=0),
        ranked_by=" or ".join(sorted({contest.measure for contest in shared})),
    )
    if scored:
        table[name], table[f"{name}_mcse"] = score, pd.DataFrame(pseudo_values).sem(axis=1)
    return table.take(np.lexsort((ranks.mean(axis=0), score, invalid, table["rank"])))


def _mean_score(contests: list[Contest]) -> tuple[np.ndarray, np.ndarray]:
    """The mean over cells of the score against each cell's best, and each replicate's share in it.

    Shares are summed by replicate, since cells may draw on the same random numbers.
    """
    replicates = np.unique(np.concatenate([contest.replicates for contest in contests]))
    total, influence = np.zeros(len(contests[0].entries)), np.zeros((len(contests[0].entries), len(replicates)))
    for contest in contests:
        scored = np.isfinite(contest.losses)
        parts = np.where(scored, contest.losses, 0) / scored.sum(axis=1, keepdims=True)
        mean = parts.sum(axis=1, keepdims=True)
        swing = np.where(scored, parts - mean / scored.sum(axis=1, keepdims=True), 0)
        if contest.measure in SIZES:
            score = contest.relative
            swing = np.nan_to_num(swing / mean) / (2 if contest.measure in ROOTS else 1)
            swing = (swing - swing[contest.best]) * score[:, None]
        else:
            score, swing = contest.pairs.gap[:, contest.best], swing - swing[contest.best]
        total += np.where(np.isnan(score), np.inf, score)
        influence[:, np.searchsorted(replicates, contest.replicates)] += np.where(np.isfinite(swing), swing, 0)
    return total / len(contests), (total[:, None] + len(replicates) * influence) / len(contests)
