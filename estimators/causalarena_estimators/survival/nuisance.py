"""The nuisance models: what decides treatment, loss to follow-up and a competing event.

What happens at a visit has a pooled logistic model. What can happen at any time has a model of its hazard, which is a
Poisson regression with the time at risk as its exposure. For that, the rows are cut into short pieces.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from causalarena.problems import Visits
from causalarena_estimators.numerics import (
    CannotEstimate,
    Family,
    Glm,
    GroupedTerms,
    GroupRidge,
    logistic,
    logit,
    poisson,
    spline,
    whitened,
    whitening,
)
from causalarena_estimators.survival.history import HistoryTerms, time_terms
from causalarena_estimators.survival.rows import Histories
from causalarena_estimators.survival.visit_times import exits_by_cause, is_seen_again

CELLS = 10
"""The number of spans into which follow-up is cut. Within a piece, every hazard is constant."""
TOLERANCE = 0.1
"""A flexible model stops at a step of this squared length in SEs."""

Timing = Literal["start", "during", "stop"]


@dataclass(frozen=True)
class Model:
    """A fitted model. Its arrays have one entry for each piece, which is 0 where the model does not apply."""

    timing: Timing
    """When the outcome happens. It is `during` the piece for a hazard."""
    outcome: np.ndarray
    mean: np.ndarray
    """The probability of the outcome or, for a hazard, the hazard times the piece's length."""
    design: np.ndarray
    """The model's terms, transformed so that the covariance of its coefficients is the identity."""

    @property
    def residual(self) -> np.ndarray:
        return self.outcome - self.mean

    @property
    def variance(self) -> np.ndarray:
        return self.mean if self.timing == "during" else self.mean * (1 - self.mean)

    @property
    def log_likelihood(self) -> np.ndarray:
        if self.timing == "during":
            return np.log(np.where(self.outcome, self.mean, 1)) - self.mean
        return np.log1p(-np.abs(self.residual))


class Nuisances:
    """Fits the models of one table, on its `pieces`.

    An adjusted model has linear terms for time, treatment and the covariates. If `flexible`, it also has lags, products
    and curves, which are shrunk as far as the data allow. A model that is not adjusted has time and treatment alone.
    """

    def __init__(self, data: Visits, *, flexible: bool = True) -> None:
        self.data, self._flexible = data, flexible
        self._end = data.stop.max() if data.planned_end is None else data.planned_end.max()
        self._exits = exits_by_cause(data)
        any_time = [exits.between | exits.at_visit & (data.schedule is None) for exits in self._exits.values()]
        self._grid = _grid(data, [_changes_between_visits(data), *any_time])
        self.pieces = data.cut_at(self._grid)
        self.histories = Histories(self.pieces.is_first)

    @cached_property
    def history(self) -> HistoryTerms:
        return HistoryTerms(self.data)

    @cached_property
    def planned_length(self) -> np.ndarray:
        """How long each piece lasts unless something happens in it."""
        ends = np.append(self._grid, self._end)
        return ends[np.searchsorted(self._grid, self.pieces.start, side="right")] - self.pieces.start

    @cached_property
    def leaves_at_visit(self) -> np.ndarray:
        """Whether each piece ends with an exit at the time of the next visit."""
        rows = sum((exits.at_visit for exits in self._exits.values()), np.zeros(len(self.data), dtype=bool))
        return rows[self.pieces.row] & (np.diff(self.pieces.row, append=-1) != 0)

    def treatment(self, *, adjusted: bool = True) -> list[Model]:
        """Model the treatment that is set at a visit, and the hazard of a change between visits, if each happens."""
        pieces, models = self.pieces, []
        treated, previous, later = pieces.treatment, pieces.previous_treatment, ~pieces.is_first
        # Treatment is decided only where it is seen to go both ways: one that never stops is not decided again.
        situations = [pieces.is_visit & where for where in (~later, later & previous, later & ~previous)]
        if decided := [rows for rows in situations if (rows & treated).any() and (rows & ~treated).any()]:
            models.append(self._fit("start", np.any(decided, axis=0), treated, "treatment", adjusted))
            if np.abs(models[0].residual).max() < 0.1:
                raise CannotEstimate("there is no overlap: time and the covariates predict treatment perfectly")
        if (changes := _changes_between_visits(pieces)).any():
            at_risk = np.isin(treated, treated[changes])
            models.append(self._fit("during", at_risk, changes, "treatment", adjusted, direction=1 - 2.0 * treated))
        if not models:
            raise CannotEstimate("treatment is the same in every row where it could differ")
        return models

    def censoring(self, *, adjusted: bool = True) -> list[Model]:
        """Model a competing event and loss, each at visits and between them. What never happens has no model.

        Without the covariates, exits at unshared visits get a hazard in time. A chance for each visit would still
        depend on health wherever the number of visits does.
        """
        if not self._exits:
            return []
        pieces, models = self.pieces, []
        ends_row = np.diff(pieces.row, append=-1) != 0
        stays = is_seen_again(pieces)
        if pieces.planned_end is None:  # whoever is censored for no stated cause was not lost either
            left = pieces.event | pieces.dropout | (pieces.competing is not None and pieces.competing)
            stays |= pieces.is_last & ~left & np.isin(pieces.stop, pieces.start[pieces.is_visit])
        for what, exits in self._exits.items():
            at_visit, between = (rows[pieces.row] & ends_row for rows in exits)
            if not adjusted and pieces.schedule is None:
                at_visit, between = np.zeros_like(at_visit), at_visit | between
            if between.any():
                models.append(self._fit("during", np.ones(len(pieces), dtype=bool), between, what, adjusted))
            if at_visit.any():
                stays = stays | at_visit  # whoever is lost at a visit has escaped the competing event
                models.append(self._fit("stop", stays, at_visit, what, adjusted))
        return models

    def _fit(
        self,
        timing: Timing,
        applies: np.ndarray,
        happened: np.ndarray,
        what: str,
        adjusted: bool,
        direction: np.ndarray | None = None,
    ) -> Model:
        """Fit one model. A covariate that makes treatment start also keeps it from stopping, hence `direction`."""
        pieces, rows = self.pieces, np.flatnonzero(applies)
        outcome, treated = happened[rows], (pieces.previous_treatment if timing == "start" else pieces.treatment)[rows]
        if timing == "during":
            length = (pieces.stop - pieces.start)[rows]
            cell = np.searchsorted(self._grid, pieces.start[rows], side="right")
            terms = [treated, *spline(cell.astype(float))]
            if not adjusted and what != "treatment" and pieces.schedule is None:
                # Time on treatment predicts health, and so exits. With it, the stabilised weights vary less.
                treated_time = pieces.treatment * (pieces.stop - pieces.start)
                before = (self.histories.so_far(treated_time) - treated_time)[rows]
                terms += [before, before * treated]
        else:
            length, terms = None, [treated, *time_terms(self.data, pieces.row[rows], outcome)]
            terms += [pieces.is_first[rows]] if self._flexible and timing == "start" else []

        groups: list[list[np.ndarray]] = []
        if adjusted:
            covariates = [values[rows] for values in pieces.covariates.values()]
            groups = self.history.further(pieces.row[rows], treated) if self._flexible else []
            # Whether an event is seen depends on the planned end, and risk on the age at entry.
            for fixed in (pieces.planned_end if what == "treatment" else None, pieces.entry):
                if fixed is not None and np.ptp(fixed) and len(basis := whitened(spline(fixed[rows]), len(rows))):
                    line, *curves = basis
                    covariates += [line] if self._flexible else [line, *curves]
                    groups += [curves] if self._flexible and curves else []
            if direction is not None and np.ptp(direction[rows]):
                covariates += list(whitened(covariates, len(rows)) * direction[rows])
                groups = [[term * direction[rows] for term in group] for group in groups]
            if timing == "during" and (last_visit := pieces.last_visit[rows]).any():
                terms += spline((pieces.start + self.planned_length / 2)[rows] - last_visit)
            terms += covariates

        fitted = _regress(terms, groups, outcome, length, what, shrunk=self._flexible or timing == "during")
        mean, design = np.zeros(len(pieces)), np.zeros((len(fitted[1]), len(pieces)))
        mean[rows], design[:, rows] = fitted
        return Model(timing, happened & applies, mean, design)


def censoring_weights(data: Visits) -> np.ndarray:
    """Return one over the probability of no loss and no competing event from each row's start until the event."""
    nuisances = Nuisances(data)
    log_staying = np.zeros(len(data))
    for model in nuisances.censoring():
        log_staying += np.bincount(nuisances.pieces.row, model.log_likelihood * ~model.outcome)
    return np.exp(-Histories(data.is_first).from_here(log_staying))


def _regress(
    terms: Sequence[np.ndarray],
    groups: list[list[np.ndarray]],
    outcome: np.ndarray,
    length: np.ndarray | None,
    what: str,
    *,
    shrunk: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Fit a logistic model or, given the `length` at risk, a hazard. Return a `Model`'s mean and design.

    If `shrunk`, the linear terms get a penalty that matters only when there are about as few outcomes as terms.
    """
    count, n = outcome.sum(), len(outcome)
    if length is None and count == n:
        raise CannotEstimate(f"{what} ends the follow-up of everyone who reaches a visit")
    linear = np.vstack([np.ones(n), whitened(terms, n)])
    start, penalty = np.zeros((2, len(linear)))
    family: Family = logistic if length is None else poisson(length)
    start[0] = logit(count / n) if length is None else np.log(count / length.sum())
    penalty[1:] = shrunk * len(linear) / (min(count, n - count) if length is None else count)
    model = GroupRidge(GroupedTerms([list(linear), *groups]), start, penalty) if groups else Glm(linear, start, penalty)
    if not (model.fit(outcome, family, TOLERANCE) if groups else model.fit(outcome, family)):
        raise CannotEstimate(f"the model of {what} did not converge")
    # A term that predicts some rows perfectly has no information left, and is dropped.
    return family(model.predictor)[0], whitening(model.curvature, smallest=1e-8)[0].T @ model.terms


def _changes_between_visits(data: Visits) -> np.ndarray:
    """Mark the rows at whose stop treatment changes without a visit."""
    return np.append(~data.is_visit[1:] & (data.treatment[1:] != data.treatment[:-1]), False)


def _grid(data: Visits, hazards: list[np.ndarray]) -> np.ndarray:
    """Return the times at which to cut the rows, given those that each hazard ends. They are closest where most end."""
    if not np.any(hazards):
        return np.empty(0)
    shares = np.arange(1, CELLS) / CELLS
    times = [np.quantile(data.stop[rows], shares, method="lower") for rows in (*hazards, data.event) if rows.any()]
    return np.union1d(np.quantile(times, shares, method="lower"), () if data.schedule is None else data.schedule)
