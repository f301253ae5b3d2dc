"""Means and variances of every group at once. NaN marks a value that is absent."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np


class Measure(NamedTuple):
    value: np.ndarray
    mcse: np.ndarray


class Moments(NamedTuple):
    n: np.ndarray
    mean: np.ndarray
    variance: np.ndarray


class Groups:
    def __init__(self, codes: np.ndarray, count: int) -> None:
        self.codes, self.count = codes, count
        self.sizes = np.bincount(codes, minlength=count)

    def sum(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.codes, values, self.count)

    def each(self, values: np.ndarray) -> np.ndarray:
        """Each member's copy of its group's value."""
        return values[self.codes]

    def moments(self, values: np.ndarray) -> Moments:
        absent = np.flatnonzero(np.isnan(values))
        n = self.sizes - np.bincount(self.codes[absent], minlength=self.count)
        values = np.array(values, dtype=float)
        values[absent] = 0
        mean = self.sum(values) / n
        values -= self.each(mean)
        values[absent] = 0
        values *= values
        return Moments(n, mean, self.sum(values) / np.where(n > 1, n - 1, np.nan))

    def mean(self, values: np.ndarray) -> Measure:
        n, mean, variance = self.moments(values)
        return Measure(mean, np.sqrt(variance / n))

    def share(self, happened: np.ndarray, among: np.ndarray) -> Measure:
        n = self.sum(among)
        share = self.sum(happened & among) / n
        return Measure(share, np.sqrt(share * (1 - share) / n))


class Runs(Groups):
    """Groups that lie one after another and are never empty, which is several times faster."""

    def __init__(self, edges: np.ndarray) -> None:
        self.edges, self.count, self.sizes = edges, len(edges) - 1, np.diff(edges)
        self.codes = self.each(np.arange(self.count))

    @classmethod
    def of(cls, keys: np.ndarray) -> "Runs":
        """`keys` are sorted, and not negative."""
        return cls(np.flatnonzero(np.diff(keys, prepend=-1, append=-1)) if len(keys) else np.zeros(1, dtype=int))

    def sum(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.edges[:-1], dtype=float)

    def each(self, values: np.ndarray) -> np.ndarray:
        return np.repeat(values, self.sizes)

    def slices(self) -> list[slice]:
        return [slice(*pair) for pair in pairwise(self.edges.tolist())]

    def sorted(self, values: np.ndarray) -> np.ndarray:
        """Ascending within each group, with absent values last."""
        values = values.copy()
        for members in self.slices():
            values[members].sort()
        return values

    def quantiles(self, values: np.ndarray, *shares: float) -> list[np.ndarray]:
        """As `numpy.nanquantile` gives them."""
        values, last = self.sorted(values), np.maximum(self.sum(~np.isnan(values)) - 1, 0)
        found = []
        for place in (share * last for share in shares):
            below, above = (values[self.edges[:-1] + side(place).astype(int)] for side in (np.floor, np.ceil))
            found.append(np.where(below == above, below, below + (above - below) * (place % 1)))
        return found
