"""What a search can look for. Each kind says how bad a fit is, and whether the unseen replicates bear that out."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, stdtr

from causalarena.plugins.answers import normal_quantile
from causalarena.records import Design
from causalarena.scoring.measures import MEASURES, Fits
from causalarena.scoring.validity import VALIDITY_ALPHA

FAR_OUT = 4
"""Standardised errors are cut off here, so that one wild fit does not draw the search."""
WILD_SHARE = 0.001
COMPARED_ON = ("interval_score", "rmse", "mae", "width")


class PerFit:
    """The values of some fits, by their replicates from `replicates.start` on. A fit that has none gets NaN."""

    def __init__(self, rows: pd.DataFrame, design: Design, replicates: range) -> None:
        self._fits = fits = Fits(rows.assign(cell=0, replicate=rows.replicate - replicates.start), design)
        self._size = len(replicates)
        self._members = dict(
            zip(zip(fits.keys.method, fits.keys.estimand, strict=True), fits.entries.slices(), strict=True)
        )
        self._column = cache(lambda name: MEASURES[name].per_fit(fits) if name in MEASURES else fits[name])

    def __call__(self, name: str, method: int, estimand: str) -> np.ndarray:
        """`name` is a measure, or a column of the rows."""
        values, members = np.full(self._size, np.nan), self._members.get((method, estimand), slice(0))
        values[self._fits["replicate"][members]] = self._column(name)[members]
        return values


class Judgement(NamedTuple):
    confirmed: bool
    does: str
    """What the estimator does where it is in trouble, such as "under-covers"."""
    column: int = 0
    """The column of the values that shows it."""


class Loss(ABC):
    """The values of a fit have a column for each way of being in trouble. Their means are 0 where there is none."""

    name: str
    trouble: str
    needs = "estimates"
    needs_rivals = False

    def __init__(self, design: Design, by: str | None) -> None:
        self.design, self.by = design, by

    def settle(self, rows: pd.DataFrame) -> None:  # noqa: B027
        """Make the choices that depend on what the estimators give, if they are still open."""

    @abstractmethod
    def values(self, per_fit: PerFit, method: int, estimand: str) -> np.ndarray: ...

    def badness(self, means: np.ndarray, rough: bool) -> np.ndarray:
        return means.max(axis=1)

    @abstractmethod
    def judge(self, row: Any, pairs: pd.DataFrame, values: np.ndarray, tests: int) -> Judgement:
        """Judge a row of the board, given its fits' values. The estimator's `tests` rows share one chance of error."""

    def shown(self, values: np.ndarray, column: int) -> np.ndarray:
        """Turn one column of the values into the numbers that a reader knows."""
        return values

    def title(self, column: int) -> str:
        return self.name.replace("_", " ")


class Coverage(Loss):
    name, trouble, needs = "coverage", "under-coverage", "intervals"

    def values(self, per_fit: PerFit, method: int, estimand: str) -> np.ndarray:
        """Beside the miss are the error and its square, in the SEs that the limits imply. Those are less noisy."""
        covered, lower, upper, truth, of_units = (
            per_fit(name, method, estimand) for name in ("coverage", "lower", "upper", "truth", "unit_coverage")
        )
        error = normal_quantile(self.design.level) * (lower + upper - 2 * truth) / (upper - lower)
        error = np.where(np.isnan(error), FAR_OUT * (1 - covered), error.clip(-FAR_OUT, FAR_OUT))
        error = np.where(np.isnan(of_units), error, 0)
        return np.column_stack([self.design.level - covered, error, error**2])

    def badness(self, means: np.ndarray, rough: bool) -> np.ndarray:
        excess, mean, square = means.T
        if not rough:
            return excess
        quantile, allowed = normal_quantile(self.design.level), 1 - self.design.level
        sd, misses = np.sqrt(np.maximum(square - mean**2, 1e-3)), excess + allowed
        if_normal = ndtr((-quantile - mean) / sd) + ndtr((mean - quantile) / sd)
        # Errors need not be normal, so the share that a normal distribution would give never strays far from that seen.
        return np.clip(0.7 * if_normal + 0.3 * misses, 0.5 * misses, 2 * misses) - allowed

    def judge(self, row: Any, pairs: pd.DataFrame, values: np.ndarray, tests: int) -> Judgement:
        does = "over-rejects" if row.verdict == "over-rejects" else "under-covers"
        return Judgement(row.coverage_p < VALIDITY_ALPHA, does)  # The board has allowed for the other rows.

    def shown(self, values: np.ndarray, column: int) -> np.ndarray:
        return self.design.level - values


class Bias(Loss):
    name = trouble = "bias"

    def values(self, per_fit: PerFit, method: int, estimand: str) -> np.ndarray:
        error = _tamed(per_fit("bias", method, estimand))
        return np.column_stack([error, -error])

    def judge(self, row: Any, pairs: pd.DataFrame, values: np.ndarray, tests: int) -> Judgement:
        """Skewed errors set off a t test too often, so it must also hold after Hall's correction for skewness."""
        errors, t = pd.Series(values[:, 0]).dropna(), row.bias / np.float64(row.bias_mcse)
        skew = np.nan_to_num(errors.skew()) / np.sqrt(len(errors))
        corrected = t + skew * (2 * t**2 + 1) / 6 + skew**2 * t**3 / 27
        p = 2 * stdtr(len(errors) - 1, -np.fmin(abs(t), abs(corrected)))
        is_rounding = abs(row.bias) < 1e-12 * abs(row.mean_estimate)
        does = f"is biased {'downwards' if row.bias < 0 else 'upwards'}"
        return Judgement(p * tests < VALIDITY_ALPHA and not is_rounding, does, int(row.bias < 0))

    def shown(self, values: np.ndarray, column: int) -> np.ndarray:
        return -values if column else values


class Failures(Loss):
    name, trouble, needs = "failure_rate", "failure", "answers or errors"

    def values(self, per_fit: PerFit, method: int, estimand: str) -> np.ndarray:
        return per_fit("failure_rate", method, estimand)[:, None]

    def judge(self, row: Any, pairs: pd.DataFrame, values: np.ndarray, tests: int) -> Judgement:
        return Judgement(row.failed > 0, "fails")


class Gap(Loss):
    name, trouble, needs, needs_rivals = "gap", "loss to a rival", "scores beside a rival's", True

    def settle(self, rows: pd.DataFrame) -> None:
        """Unless a measure was chosen, estimators are compared on one that all of them have."""
        answers = rows[rows.estimate.notna()]
        with_intervals = answers.lower.notna().groupby([answers.method, answers.estimand]).any()
        self.by = self.by or ("interval_score" if with_intervals.all() and not (answers.units > 1).any() else "rmse")

    def values(self, per_fit: PerFit, method: int, estimand: str) -> np.ndarray:
        """There is a column for the gap to each estimator. Its own column holds its score, for the root in an RMSE."""
        assert self.by
        scores = np.column_stack([per_fit(self.by, j, estimand) for j in range(len(self.design.methods))])
        own, gaps = scores[:, method], np.column_stack([_tamed(scores[:, method] - each) for each in scores.T])
        gaps[:, method] = np.nan
        values = np.where(np.isnan(gaps).all(axis=1, keepdims=True), np.nan, np.nan_to_num(gaps))
        return np.column_stack([values, _tamed(own)]) if MEASURES[self.by].squared else values

    def badness(self, means: np.ndarray, rough: bool) -> np.ndarray:
        assert self.by
        if not MEASURES[self.by].squared:
            return means.max(axis=1)
        own = means[:, -1].clip(0)
        return np.sqrt(own) - np.sqrt((own - means[:, :-1].max(axis=1)).clip(0))

    def judge(self, row: Any, pairs: pd.DataFrame, values: np.ndarray, tests: int) -> Judgement:
        lost = pairs[(pairs.outcome == "loses") & (pairs.gap > 0) & (pairs.p_value * tests < VALIDITY_ALPHA)]
        if lost.empty:
            return Judgement(False, "")
        rival = int(lost.rival.iat[lost.gap.argmax()])
        return Judgement(True, f"loses to {self.design.methods[rival].label}", rival)

    def title(self, column: int) -> str:
        assert self.by
        measure = MEASURES["mse" if self.by == "rmse" else self.by]
        return f"{measure.title or measure.name.replace('_', ' ')} less that of {self.design.methods[column].label}"


def _tamed(values: np.ndarray) -> np.ndarray:
    """Bring infinite values, and the few wildest others, in to the next largest."""
    finite = np.sort(np.abs(values[np.isfinite(values)]))
    limit = finite[-1 - int(WILD_SHARE * len(finite))] if len(finite) else 0
    return values.clip(-min(limit or 1, 1e100), min(limit or 1, 1e100))


_LOSSES: Sequence[type[Loss]] = (Coverage, Bias, Failures, Gap)
LOSSES = {loss.name: loss for loss in _LOSSES}
