"""What charts need of the single fits, in a size that does not grow with their number."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd

BUDGET = 300_000
"""Fits in each kind of sample, shared among the entries."""
FEWEST, MOST = 20, 1000
QUANTILES = {"error_low": 0.025, "error_q1": 0.25, "error_median": 0.5, "error_q3": 0.75, "error_high": 0.975}


def first_fits(fits: pd.DataFrame, entries: int) -> pd.DataFrame:
    """Every estimator's first replicates, so that they pair."""
    kept = fits[fits.groupby("entry").cumcount() < _share(entries)].dropna(subset="estimate")
    return kept.assign(error=kept.estimate - kept.truth)[["entry", "replicate", "error", "se"]]


def error_quantiles(fits: pd.DataFrame) -> pd.DataFrame:
    """Of all fits, by entry."""
    fits = fits[["entry", "estimate", "truth"]].dropna()
    error, shares = (fits.estimate - fits.truth).to_numpy(), np.array(list(QUANTILES.values()))
    found = {entry: _quantiles(error[members], shares) for entry, members in _by_entry(fits)}
    return pd.DataFrame(list(found.values()), list(found), list(QUANTILES), dtype=float)


@np.errstate(all="ignore")
def zips(fits: pd.DataFrame, entries: int) -> pd.DataFrame:
    """Intervals around the truth, at even steps from the one that holds it most easily to the one that misses most."""
    fits = fits[["entry", "estimate", "lower", "upper", "truth"]].dropna()
    error, low, high = (fits[column].to_numpy() - fits.truth.to_numpy() for column in ("estimate", "lower", "upper"))
    strain = np.nan_to_num(np.abs(error / np.where(error > 0, error - low, high - error)))
    order = np.where((low <= 0) & (high >= 0), np.minimum(strain, 1), 2 + strain)
    parts = [np.zeros((4, 0))]
    for entry, members in _by_entry(fits):
        n = members.stop - members.start
        shown = min(n, _share(entries), MOST // 2)
        centile = (np.arange(shown) + 0.5) / shown
        kept = members.start + np.argsort(order[members])[(centile * n).astype(int)]
        limits = np.array([low[kept], high[kept]])
        # Unbounded and wild limits stop at an edge beyond most others, and beyond the truth.
        least, most = _quantiles(np.append(limits[np.isfinite(limits)], error[kept]), np.array([0.02, 0.98]))
        least, most = min(least, 0), max(most, 0)
        reach = (most - least) / 2 or 1
        parts.append(np.vstack([np.full(shown, entry), centile, limits.clip(least - reach, most + reach)]))
    return pd.DataFrame(np.hstack(parts).T, columns=["entry", "centile", "low", "high"]).astype({"entry": int})


def _quantiles(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """As `numpy.quantile`, whose overhead would be most of the cost."""
    return np.interp(shares * (len(values) - 1), np.arange(len(values)), np.sort(values))


def _share(entries: int) -> int:
    return min(max(BUDGET // max(entries, 1), FEWEST), MOST)


def _by_entry(fits: pd.DataFrame) -> Iterator[tuple[int, slice]]:
    entries = fits.entry.to_numpy()
    edges = np.flatnonzero(np.diff(entries, prepend=-1, append=-1)).tolist()
    return ((int(entries[start]), slice(start, stop)) for start, stop in pairwise(edges))
