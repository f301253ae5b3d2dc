"""One regression: a Markov chain over its terms and prior variances, whose states are then averaged."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from causalarena_estimators.numerics import logit
from causalarena_estimators.point.adaptive.noise import Outcome
from causalarena_estimators.point.adaptive.selection import Selection
from causalarena_estimators.point.adaptive import smooth
from causalarena_estimators.point.adaptive.smooth import Kernel, Linear, draw_variance, inverse, metric_of
from causalarena_estimators.point.adaptive.terms import Dictionary, Products, Term

FLAT = 1e4
"""The prior variance of a coefficient that is not to be shrunk."""
TERM_VARIANCE = 0.1
RESHAPE = (0, 2)
CENTRE = 1.0
BLEND = 0.3
EFFECT_SCALE = 0.3
CLEVER = True
RESTART = 6
FIRST = 1


class Units(NamedTuple):
    """Standardised covariates `z`, with a row for each covariate, and each unit's arm and log odds of treatment."""

    z: np.ndarray
    treated: np.ndarray
    log_odds: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Units":
        return Units(self.z[:, rows], self.treated[rows], self.log_odds[rows])


@dataclass(frozen=True)
class Background:
    """The features that are always in the regression. The first group is not shrunk.

    Without a kernel for the effect, it is a regression on the covariates alone, as that of the treatment is.
    """

    linear: Linear
    kernel: Kernel
    effect_kernel: Kernel | None
    share: float

    def groups(self, units: Units) -> list[np.ndarray]:
        ones, linear = np.ones((1, len(units.treated))), self.linear(units.z)
        if self.effect_kernel is None:
            return [ones, linear, self.kernel(units.z)]
        e = 1 / (1 + np.exp(-units.log_odds))
        arm = units.treated - (CENTRE * e + (1 - CENTRE) * self.share)
        g = (e-self.share)*4
        a = units.treated
        clipped = e.clip(0.02, 0.98)
        riesz = np.array([a / clipped * self.share - a, (1 - a) / (1 - clipped) * (1-self.share) - (1-a)]) * 0.5
        return [
            np.vstack([ones, units.treated, e - self.share]),
            linear,
            self.kernel(units.z),
            linear * arm,
            self.effect_kernel(units.z) * arm,
            np.vstack([(units.log_odds - logit(self.share)).clip(-4, 4), g * g, g * arm, *(riesz if CLEVER else ())]),
        ]

    def scales(self) -> list[float]:
        return [1, 1] if self.effect_kernel is None else [1, 1, EFFECT_SCALE, EFFECT_SCALE, 0.3]


class State(NamedTuple):
    """One draw of a model, with its posterior mean. The variances are those of the background's groups."""

    terms: list[Term]
    variances: np.ndarray
    coefficients: np.ndarray


def slices(sizes: list[int]) -> list[slice]:
    return [slice(end - size, end) for size, end in zip(sizes, np.cumsum(sizes), strict=True)]


class Chain:
    """Samples models for `outcome`. With `arms`, the outcome may depend on the treatment."""

    def __init__(self, units: Units, outcome: Outcome, dictionary: Dictionary, arms: bool, rng: np.random.Generator):
        self._units, self._outcome, self._rng = units, outcome, rng
        self.products = Products(units.z, units.treated)
        self._selection = Selection(dictionary, self.products, arms, rng)
        plain = np.eye(len(units.z))
        kernel = Kernel(units.z, plain, smooth.LANDMARKS, rng)
        effect_kernel = Kernel(units.z, plain, smooth.LANDMARKS*6//10, rng) if arms else None
        self._set(Background(Linear(units.z), kernel, effect_kernel, units.treated.mean()))
        self._variances = np.array([FLAT, *(0.1 * np.square(self.background.scales()))])
        self._predictor = np.full(len(units.treated), logit(outcome.values.mean()) if outcome.binary else 0.0)
        self._noise = outcome.noise(self._predictor, 1)
        self.term_variance = 1.0 if outcome.binary else TERM_VARIANCE

    def _set(self, background: Background) -> None:
        groups = background.groups(self._units)
        self.background, self._features, self.sizes = background, np.vstack(groups), [len(group) for group in groups]

    def run(self, rounds: int, warm_up: int) -> list[State]:
        states = []
        for round_ in range(rounds):
            if round_ > warm_up and (round_ - warm_up) % RESTART == 0:
                self._selection.terms = [term for term in self._selection.terms if self._rng.random() < 0.5]
            state = self._round(round_ >= FIRST)
            if round_ in RESHAPE:
                self._reshape(state.coefficients)
            if round_ >= warm_up and (round_ - warm_up) % RESTART > 0:
                states.append(state)
        return states

    def _round(self, select: bool) -> State:
        noise, selection, size = self._noise, self._selection, len(self._features)
        features, response = noise.whiten(self._features), noise.whiten(noise.response)
        gram = features @ features.T
        prior = np.repeat(self._variances, self.sizes)
        candidates = []
        if select:
            residual = noise.decorrelate((noise.response - self._predictor) * noise.weight, 1)
            candidates = selection.candidates(noise.weight, residual)
        columns = np.vstack([noise.decorrelate(self.products(candidates, noise.weight)), response])
        cross, own = features @ columns.T, columns @ columns.T
        chosen = np.arange(0)
        if select:
            chosen = selection.choose(candidates, own - cross.T @ inverse(gram + np.diag(1 / prior)) @ cross, self.term_variance)
        gram = np.block([[gram, cross[:, chosen]], [cross[:, chosen].T, own[np.ix_(chosen, chosen)]]])
        score = np.append(cross[:, -1], own[chosen, -1])
        covariance = inverse(gram + np.diag(1 / np.append(prior, np.full(len(chosen), self.term_variance))))
        for number, (group, scale) in enumerate(zip(slices(self.sizes)[1:], self.background.scales()), 1):
            self._variances[number] = draw_variance(covariance, score, group, self._variances[number], scale, self._rng)
        coefficients = covariance @ score
        state = State(list(selection.terms), self._variances.copy(), coefficients)
        predictor = coefficients[:size] @ self._features + coefficients[size:] @ self.products(selection.terms)
        residual = (noise.response - predictor) * noise.weight
        predictor = noise.response - selection.move_steps(coefficients[size:], noise.weight, residual) / noise.weight
        if self._outcome.binary:
            predictor = predictor.clip(self._predictor - 2, self._predictor + 2)
        self._predictor, self._noise = predictor, self._outcome.noise(predictor, np.sum(covariance * gram))
        return state

    def _reshape(self, coefficients: np.ndarray) -> None:
        z, old, parts = self._units.z, self.background, [coefficients[group] for group in slices(self.sizes)]

        def products(kernel: Kernel, linear: np.ndarray, curved: np.ndarray) -> np.ndarray:
            gradients = kernel.gradients(z, curved) + (linear @ old.linear._axes)[:, None]
            products = gradients @ gradients.T
            return products / (np.trace(products) or 1)

        main = products(old.kernel, parts[1], parts[2])
        new = replace(old, kernel=Kernel(z, metric_of(main), smooth.LANDMARKS, self._rng))
        if old.effect_kernel is not None:
            effect = (1 - BLEND) * products(old.effect_kernel, parts[3], parts[4]) + BLEND * main
            new = replace(new, effect_kernel=Kernel(z, metric_of(effect), smooth.LANDMARKS*6//10, self._rng))
        self._set(new)


class Model:
    """The average of a chain's states, as one linear model over all the terms that any of them has."""

    def __init__(self, chain: Chain, states: list[State]) -> None:
        self.background, self._products, self._states = chain.background, chain.products, states
        self._sizes, self._term_variance = chain.sizes, chain.term_variance
        self.terms = list(dict.fromkeys(term for state in states for term in state.terms))
        size = sum(chain.sizes)
        position = {term: size + number for number, term in enumerate(self.terms)}
        self._positions = [np.array([*range(size), *map(position.get, state.terms)]) for state in states]
        self.coefficients = np.zeros(size + len(self.terms))
        for state, positions in zip(states, self._positions, strict=True):
            self.coefficients[positions] += state.coefficients / len(states)

    def features(self, units: Units) -> np.ndarray:
        products = Products(units.z, units.treated, self._products)
        return np.vstack([*self.background.groups(units), products(self.terms)])

    def refit(self, gram: np.ndarray, score: np.ndarray, rng: np.random.Generator | None) -> tuple[np.ndarray, np.ndarray]:
        within, means = np.zeros_like(gram), np.zeros((len(self._states), len(score)))
        for mean, state, positions in zip(means, self._states, self._positions, strict=True):
            prior = np.append(np.repeat(state.variances, self._sizes), np.full(len(state.terms), self._term_variance))
            block = np.ix_(positions, positions)
            covariance = inverse(gram[block] + np.diag(1 / prior))
            if rng is not None:
                for group, variance, scale in zip(slices(self._sizes)[1:], state.variances[1:], self.background.scales()):
                    draw_variance(covariance, score[positions], group, variance, scale, rng)
            within[block] += covariance / len(means)
            mean[positions] = covariance @ score[positions]
        self.coefficients = means.mean(axis=0)
        return within, means - self.coefficients
