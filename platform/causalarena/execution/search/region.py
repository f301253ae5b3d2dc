"""Where the trouble is: the region around the worst cell in which it is at least half as bad, in words and as a map."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from causalarena.execution.search.space import Axis

LIMIT_EVIDENCE, LIMIT_Z = 8, 3.5
"""A parameter is limited if the fits outside favour no trouble by this log likelihood ratio, and are this many SEs
better than those inside."""
ALONE_Z, INDIFFERENCE_EVIDENCE = 2, 3
"""When one parameter is varied alone, these many SEs show that it matters, and this log likelihood ratio that not."""
FEWEST_KEPT = 10
PASSES, BINS, TILES, NEIGHBOURS = 4, 12, 24, 80


class Evidence(NamedTuple):
    """For each fit, its share of each axis, how bad it was, and whether it is one of those that were spread evenly."""

    shares: np.ndarray
    values: np.ndarray
    is_even: np.ndarray


class Region:
    def __init__(self, axes: Sequence[Axis], fits: Evidence, worst: np.ndarray, peak: float | None) -> None:
        """`peak` is the mean value at the `worst` shares. It is None if no trouble was confirmed."""
        self._axes, self._worst, self._half = axes, worst, peak / 2 if peak and peak > 0 else None
        self._shares, self._values, self._is_even = (each[~np.isnan(fits.values)] for each in fits)
        self._inside = np.ones(self._shares.shape, bool)
        """For each fit and axis, whether the fit is within the region on that axis."""
        if self._half:
            # A limit that was set while the other axes were open is lifted in a later pass, if they explain it.
            for strict in [False] * PASSES + [True] * PASSES:
                for axis in range(len(axes)):
                    self._inside[:, axis] = self._best_limits(axis, self._half, strict)
            self._inside |= ~np.array([self._is_the_cause(axis) for axis in range(len(axes))], bool)

    def _within(self, *apart_from: int) -> np.ndarray:
        return np.asarray(np.delete(self._inside, apart_from, axis=1).all(axis=1))

    def _best_limits(self, axis: int, half: float, strict: bool) -> np.ndarray:
        """Choose the values of one parameter that hold the most trouble beyond half of the worst."""
        every, chosen = self._shares[:, axis], self._within(axis)
        shares, values = every[chosen], self._values[chosen]
        steps, which = np.unique(np.r_[self._worst[axis], shares], return_inverse=True)
        gains, start = np.bincount(which[1:], values - half, len(steps)), which[0]
        if self._axes[axis].range is None:
            inside = ~np.isin(every, steps[(gains < 0) & (np.arange(len(steps)) != start)])
        else:
            noise = values.var() / half if len(values) else 0
            down, up = (_reach(side, noise) for side in (gains[:start][::-1], gains[start + 1 :]))
            low = steps[start - down] if down < start else 0
            inside = (every >= low) & (every <= (steps[start + up] if start + up + 1 < len(steps) else 1))
        kept, left_out = values[inside[chosen]], values[~inside[chosen]]
        if strict and len(kept) and len(left_out):
            variance = (kept.var() * len(kept) + left_out.var() * len(left_out)) / len(values)
            se = np.sqrt(kept.var() / len(kept) + max(left_out.var(), variance / len(left_out)) / len(left_out))
            is_clear = 2 * half * (half - left_out).sum() > LIMIT_EVIDENCE * variance
            inside |= not (is_clear and kept.mean() - left_out.mean() > LIMIT_Z * se)
        return inside | (not len(kept))

    def _varied_alone(self, axis: int) -> np.ndarray:
        return np.asarray(np.delete(self._shares == self._worst, axis, axis=1).all(axis=1))

    def _is_the_cause(self, axis: int) -> bool:
        """A search crowds its fits around the worst cell on every axis, so any limit can seem to explain the trouble.

        A limit stands only if it also holds where this parameter alone was varied, or among the evenly spread fits.
        """
        for chosen, z in ((self._varied_alone(axis), ALONE_Z), (self._is_even & self._within(axis), LIMIT_Z)):
            kept, left_out = (self._values[chosen & (self._inside[:, axis] == side)] for side in (True, False))
            if len(kept) >= FEWEST_KEPT and len(left_out):
                variance = self._values[chosen].var()
                se = np.sqrt(max(variance, kept.var()) / len(kept) + variance / len(left_out))
                if kept.mean() - left_out.mean() > z * se:
                    return True
        return False

    @property
    def _limited(self) -> list[int]:
        return np.flatnonzero(~self._inside.all(axis=0)).tolist()

    def _does_not_matter(self, axis: int) -> bool:
        """Say whether the trouble stays much the same in each third, or at each value, when this alone is varied."""
        assert self._half
        alone, count = self._varied_alone(axis), len(self._axes[axis].labels) or 3
        parts, values = np.minimum(self._shares[alone, axis] * count, count - 1).astype(int), self._values[alone]
        fits, sums = np.bincount(parts, minlength=count), np.bincount(parts, values, count)
        if not (fits > 1).all():
            return False
        variance = np.mean((values - (means := sums / fits)[parts]) ** 2)
        is_bad = 2 * self._half * (sums - fits * self._half) > INDIFFERENCE_EVIDENCE * variance
        differs = np.abs(means - values.mean()) > np.maximum(LIMIT_Z * np.sqrt(variance / fits), 0.2 * self._half)
        return bool(is_bad.all() and not differs.any())

    def in_words(self) -> str:
        """Return a phrase such as "when b is 0.2-0.4; the other parameters do not matter"."""
        limited = self._limited
        others = [axis for axis in range(len(self._axes)) if axis not in limited]
        idle = [axis for axis in others if self._does_not_matter(axis)]
        if not limited:
            return self._without_limits(none_matters=idle == others) if others else ""
        where = f"when {_listed([self._condition(axis) for axis in limited], 'and')}"
        if idle != others:
            return f"{where}; {_listed([self._axes[a].name for a in others if a not in idle], 'and')} may matter too"
        if len(idle) > 1:
            return f"{where}; the other parameters do not matter"
        return f"{where}; {self._axes[idle[0]].name} does not matter" if idle else where

    def _without_limits(self, none_matters: bool) -> str:
        even = self._values[self._is_even]
        at_least = even.mean() - 2 * even.std() / np.sqrt(len(even)) if len(even) > 4 else 0
        if not self._half or at_least < self._half / 2:
            return "in the cell below; the fits do not show how far that reaches"
        return "whatever the parameters are" if none_matters and at_least > self._half else "over much of the ranges"

    def _span(self, axis: int) -> tuple[float, float]:
        every = self._shares[:, axis]
        kept = np.r_[every[self._inside[:, axis]], self._worst[axis]]
        return kept.min() if kept.min() > every.min() else 0.0, kept.max() if kept.max() < every.max() else 1.0

    def _kept_labels(self, axis: int) -> list[str]:
        labels, shares = self._axes[axis].labels, self._shares[self._inside[:, axis], axis]
        return [labels[place] for place in np.unique((shares * len(labels)).astype(int))]

    def _condition(self, axis: int) -> str:
        about = self._axes[axis]
        if about.range is None:
            return f"{about.name} is {_listed(self._kept_labels(axis), 'or')}"
        span = self._span(axis)
        steps = 20 if span[1] - span[0] > 0.1 else 200
        low, high = (about.range.at(share, steps) for share in span)
        if low == high:
            return f"{about.name} is {_number(low)}"
        if low == about.range.low:
            return f"{about.name} is {'at most' if about.range.whole else 'under'} {_number(high)}"
        if high == about.range.high:
            return f"{about.name} is {'at least' if about.range.whole else 'over'} {_number(low)}"
        return f"{about.name} is {_number(low)}{' to ' if low < 0 else '-'}{_number(high)}"

    def map(self, shown: Callable[[np.ndarray], np.ndarray]) -> dict[str, Any]:
        """Return a profile along each axis and, if there is trouble, tiles over the two most limited ones."""
        axes = np.argsort(self._inside.sum(axis=0), kind="stable").tolist()
        drawn: dict[str, Any] = {"axes": [self._profile(axis, shown) for axis in axes]}
        if self._half and len(axes) > 1:
            drawn["tiles"] = self._tiles(axes[0], axes[1], shown)
        return drawn

    def _profile(self, axis: int, shown: Callable[[np.ndarray], np.ndarray]) -> dict[str, Any]:
        about, chosen = self._axes[axis], self._within(axis)
        count, values = _bins(about, BINS), shown(self._values[chosen])
        bins = np.minimum(self._shares[chosen, axis] * count, count - 1).astype(int)
        fits = np.bincount(bins, minlength=count)
        means = np.bincount(bins, values, count) / np.where(fits > 4, fits, np.nan)
        ses = np.sqrt(np.bincount(bins, (values - means[bins]) ** 2, count)) / fits
        profile = {"name": about.name, "means": _rounded(means), "ses": _rounded(ses), "fits": fits.tolist()}
        if about.range is None:
            span, worst = (
                self._kept_labels(axis) * (axis in self._limited),
                about.labels[int(self._worst[axis] * count)],
            )
            return profile | {"labels": list(about.labels), "span": span, "worst": worst}
        shares = {"middles": (np.arange(count) + 0.5) / count, "edges": np.linspace(0, 1, _bins(about, TILES) + 1)}
        shares["span"] = np.array(self._span(axis) if axis in self._limited else [])
        # A whole number owns the stretch up to the next, which is drawn around it unless the scale is logarithmic.
        shift = 0.5 * (about.range.whole and not about.range.log)
        drawn = {name: _rounded(about.range.exact(some) - shift) for name, some in shares.items()}
        return profile | drawn | {"log": about.range.log, "worst": about.range.at(self._worst[axis])}

    def _tiles(self, x: int, y: int, shown: Callable[[np.ndarray], np.ndarray]) -> list[list[float | None]]:
        """Each tile has the mean of the nearest fits, or nothing if none is near. Lists' values are not mixed."""
        from scipy.spatial import KDTree

        chosen, counts = self._within(x, y), [_bins(self._axes[axis], TILES) for axis in (x, y)]
        is_stepped = [self._axes[axis].range is None or _bins(self._axes[axis], TILES) < TILES for axis in (x, y)]
        scale = np.where(is_stepped, counts, 1)
        shares = self._shares[chosen][:, [x, y]]
        shares = np.where(scale > 1, np.minimum(np.floor(shares * scale), scale - 1) + 0.5, shares)
        middles = np.stack(np.meshgrid(*((np.arange(n) + 0.5) / n for n in counts), indexing="ij"), axis=-1)
        neighbours, near = np.clip(len(shares) // 100, 10, NEIGHBOURS), max(0.07, 3 / np.sqrt(1 + len(shares)))
        distances, nearest = KDTree(shares).query(middles * scale, neighbours, distance_upper_bound=0.2)
        found = np.isfinite(distances).sum(axis=-1)
        sums = np.r_[shown(self._values[chosen]), 0][nearest].sum(axis=-1)
        return list(map(_rounded, sums / np.where((found > 4) & (distances[..., 0] < near), found, np.nan)))


def _reach(gains: np.ndarray, noise: float) -> int:
    """Return how many steps outwards give the largest sum. A tie within the noise goes to the end of the range."""
    sums = np.r_[0, gains.cumsum()]
    return len(gains) if sums[-1] >= sums.max() - noise else int(sums.argmax())


def _bins(axis: Axis, most: int) -> int:
    if axis.range is None:
        return len(axis.labels)
    return min(most, int(axis.range.high - axis.range.low + 1)) if axis.range.whole and not axis.range.log else most


def _rounded(values: np.ndarray) -> list[float | None]:
    return [float(f"{value:.6g}") if np.isfinite(value) else None for value in values]


def _number(value: float) -> str:
    return f"{value:,.12g}"


def _listed(texts: list[str], word: str) -> str:
    return f"{', '.join(texts[:-1])} {word} {texts[-1]}" if texts[1:] else "".join(texts)
