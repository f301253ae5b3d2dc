"""Means and variances of every group at once. NaN marks a value that is absent."""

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

    def sum(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.codes, values, self.count)

    def moments(self, values: np.ndarray) -> Moments:
        present = ~np.isnan(values)
        n = self.sum(present)
        mean = self.sum(np.where(present, values, 0)) / n
        squares = self.sum(np.where(present, values - mean[self.codes], 0) ** 2)
        return Moments(n, mean, squares / np.where(n > 1, n - 1, np.nan))

    def mean(self, values: np.ndarray) -> Measure:
        n, mean, variance = self.moments(values)
        return Measure(mean, np.sqrt(variance / n))

    def share(self, happened: np.ndarray, among: np.ndarray) -> Measure:
        n = self.sum(among)
        share = self.sum(happened & among) / n
        return Measure(share, np.sqrt(share * (1 - share) / n))
