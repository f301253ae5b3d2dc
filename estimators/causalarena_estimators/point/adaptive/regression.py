"""One regression: a Markov chain over its terms and prior variances, whose states are then averaged."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from causalarena_estimators.point.adaptive.background import Background, Units
from causalarena_estimators.point.adaptive.noise import Outcome
from causalarena_estimators.point.adaptive.selection import Selection
from causalarena_estimators.point.adaptive.smooth import draw_variance, inverse
from causalarena_estimators.point.adaptive.terms import Dictionary, Products, Term, without_arm

FLAT = 1e4
"""The prior variance of a coefficient that is not to be shrunk."""
TREND = 0.02
"""The prior variance of the effect's trend in the propensity, which decides how far `ate` and `att` differ."""
UNUSED = 1e-7
"""The prior variance of a coefficient that is to stay at 0."""
TERM_VARIANCE = 0.1
"""The prior variance of a term's coefficient, as a share of the outcome's variance. For log odds it is 1."""
RESHAPE = (0, 2)
"""After these rounds the kernels turn to the directions in which the fit varies."""
RESTART = 6
"""Every so many rounds half of the terms are dropped, so that the chain finds other models that fit as well."""
ROUNDING = 1e-5
"""The chain works in single precision, for speed. This share more on the diagonal keeps its equations solvable."""
CHUNK = 5000
"""The features of about this many units are in memory at once."""


class State(NamedTuple):
    """One draw of a model, with its posterior mean. The variances are those of the background's groups.

    `missed` is the sum of squares, in units of the noise, that shrinkage is expected to have taken from the fit.
    """

    terms: list[Term]
    variances: np.ndarray
    coefficients: np.ndarray
    missed: float


class Chain:
    """Samples models for `outcome`. With `arms`, the outcome may depend on the treatment."""

    def __init__(self, units: Units, outcome: Outcome, dictionary: Dictionary, arms: bool, rng: np.random.Generator):
        self.units, self.outcome, self.rng = units, outcome, rng
        self.products = Products(units.z, units.treated)
        self._term_variance = 1.0 if outcome.binary else TERM_VARIANCE
        self._selection = Selection(dictionary, self.products, arms, rng)
        self._use(Background.plain(units, arms, rng))
        self._variances = np.array([FLAT, *(0.1 * np.square(self.background.scales))])
        self.drawn = range(1, len(self.sizes) - 2 * arms)
        """The groups whose variances the chain draws. The last two would blur the effect, and wait for `target`."""
        self._variances[self.drawn.stop :] = UNUSED
        self._predictor = np.full(len(units.treated), outcome.level)
        self._noise = outcome.noise(self._predictor, 1)

    def run(self, warm_up: int, rounds: int) -> list[State]:
        """Return the states of these rounds, but for those of the warm-up and the first after each restart."""
        states = []
        for number in range(-warm_up, rounds):
            if number > 0 and number % RESTART == 0:
                self._selection.terms = [term for term in self._selection.terms if self.rng.random() < 0.5]
            state, covariance = self._round(select=number > -warm_up)
            if number + warm_up in RESHAPE:
                self._reshape(state, covariance)
            if number >= 0 and number % RESTART > 0:
                states.append(state)
        return states

    def _reshape(self, state: State, covariance: np.ndarray) -> None:
        z, prior = self.units.z, self._prior(state.variances)
        of_terms, parts = np.zeros((2, len(z))), state.coefficients[len(prior) :] ** 2
        for term, part in zip(state.terms, parts * self.products(state.terms).var(axis=1), strict=True):
            product = without_arm(term)
            of_terms[int(product != term), [factor.covariate for factor in product]] += part
        self._use(self.background.reshaped(z, state.coefficients, covariance, prior, of_terms, self.rng))

    def _use(self, background: Background) -> None:
        self.background, self.sizes = background, background.sizes
        self._features = background(self.units).astype(np.float32)

    def _round(self, select: bool) -> tuple[State, np.ndarray]:
        """Draw the terms, the prior variances and the steps' knots in turn, and then estimate the noise afresh."""
        noise, selection, size = self._noise, self._selection, len(self._features)
        residual = noise.decorrelate((noise.response - self._predictor) * noise.weight, 1)
        candidates = selection.candidates(noise.weight, residual) if select else []
        columns = np.vstack([self._features, self.products(candidates), noise.response], dtype=np.float32)
        columns *= noise.weight.astype(np.float32)
        columns = noise.decorrelate(columns)
        sums = (columns @ columns.T).astype(float)
        sums += np.diag(ROUNDING * sums.diagonal())

        prior, cross = self._prior(self._variances), sums[:size, size:]
        explained = solve_triangular(cholesky(sums[:size, :size] + np.diag(1 / prior), lower=True), cross, lower=True)
        chosen = selection.choose(candidates, sums[size:, size:] - explained.T @ explained, self._term_variance)
        kept = np.append(np.arange(size), size + chosen)
        gram, score = sums[np.ix_(kept, kept)], sums[kept, -1]
        self._variances, covariance = self.posterior(gram, score, self._variances, self.drawn)
        coefficients = covariance @ score
        # The eigenvalues of this matrix are the shares s that are shrunk away. Each direction misses s (1 - s).
        shrunk = covariance / self._prior(self._variances, len(chosen))
        missed = float(np.trace(shrunk) - np.sum(shrunk * shrunk.T))
        state = State(list(selection.terms), self._variances, coefficients, missed)

        background, terms = np.split(coefficients.astype(np.float32), [size])
        predictor = background @ self._features + terms @ self.products(selection.terms)
        residual = selection.move_steps(terms, noise.weight, (noise.response - predictor) * noise.weight)
        self._predictor = self.outcome.step(self._predictor, noise.response - residual / noise.weight)
        self.freedom = len(shrunk) - float(np.trace(shrunk))
        self._noise = self.outcome.noise(self._predictor, self.freedom)
        return state, covariance

    def _prior(self, variances: np.ndarray, terms: int = 0) -> np.ndarray:
        """Return the prior variance of each coefficient: those of the background, and then of so many terms."""
        return np.append(np.repeat(variances, self.sizes), np.full(terms, self._term_variance))

    def posterior(
        self, gram: np.ndarray, score: np.ndarray, variances: np.ndarray, drawn: Iterable[int]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw the prior variances of the groups `drawn`. Return all of them, and the coefficients' covariance."""
        prior = self._prior(variances, len(score) - sum(self.sizes))
        covariance, variances = inverse(gram + np.diag(1 / prior)), variances.copy()
        groups, scales = self.background.groups, self.background.scales
        for k in drawn:
            variances[k] = draw_variance(covariance, score, groups[k], variances[k], scales[k - 1], self.rng)
        return variances, covariance


class Model:
    """The average of a chain's states, as one linear model with every term that any of them has.

    It is fitted to `units`, which may be many more than the chain saw. `coefficients` is the mean of the states'
    coefficients, with those of the background first, and `predictor` holds each unit's linear predictor.
    """

    def __init__(self, chain: Chain, states: list[State], units: Units, outcome: Outcome) -> None:
        self.units, self.outcome, self._chain = units, outcome, chain
        self._terms = list(dict.fromkeys(term for state in states for term in state.terms))
        size = sum(chain.sizes)
        position = {term: size + number for number, term in enumerate(self._terms)}
        self._positions = [np.array([*range(size), *(position[term] for term in state.terms)]) for state in states]
        self.missed = float(np.mean([state.missed for state in states]))
        self._variances = [state.variances for state in states]
        self.coefficients = np.zeros(size + len(self._terms))
        for state, positions in zip(states, self._positions, strict=True):
            self.coefficients[positions] += state.coefficients / len(states)

        # The chain's units may have had another share of events.
        self.predictor = self.predict(units) + outcome.level - chain.outcome.level
        if len(units.treated) > len(chain.units.treated):
            for _ in range(1 + outcome.binary):
                self._refit(chain.drawn)
                self.predictor = self.predict(units)

    def features(self, units: Units) -> np.ndarray:
        products = Products(units.z, units.treated, scaled_as=self._chain.products)
        return np.vstack([self._chain.background(units), products(self._terms)])

    def predict(self, units: Units) -> np.ndarray:
        parts = map(units.take, chunks(len(units.treated)))
        return np.concatenate([self.coefficients @ self.features(part) for part in parts])

    def target(self) -> None:
        """Let in the last two groups, which suit the average effects and not the conditional ones."""
        for variances in self._variances:
            variances[-2] = TREND
        self._refit([len(self._chain.sizes) - 1])

    def unit_errors(self, contrasts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each unit's weight in each contrast of the targeted coefficients, its residual, and a variance.

        Weight times residual is the unit's share of the error, as in a sandwich variance. The variance is the
        uncertainty that no residual shows: the bias that the priors may cause, and the spread between states.
        """
        directions, weights, residuals = contrasts @ self._within, [], []
        for rows in chunks(len(self.predictor), self.outcome.cluster):
            noise, features = self._noise[rows], self.features(self.units.take(rows))
            residual = self.outcome.values[rows] - self.outcome.mean(self.coefficients @ features)[0]
            features = noise.whiten(features)
            # As in the HC2 variance, a residual is scaled up by the leverage of its unit, or of its cluster's mean.
            sums, sizes = noise.sums(features), noise.sums(np.ones(len(residual)))
            leverage = np.repeat(np.einsum("ij,ij->j", self._within @ sums, sums) / sizes, sizes.astype(int))
            residuals.append(residual / np.sqrt(np.maximum(1 - leverage, 0.05)))
            weights.append(directions @ features)
        whitened, noise = np.hstack(weights), self._noise
        from_priors = np.maximum(np.sum(directions * contrasts, axis=1) - np.sum(whitened**2, axis=1), 0)
        between = np.mean((self._deviations @ contrasts.T) ** 2, axis=0)
        # A binary outcome enters the response divided by the square of its weight.
        per_outcome = 1 / noise.weight if self.outcome.binary else noise.weight
        return noise.decorrelate(whitened) * per_outcome, np.concatenate(residuals), from_priors + between

    def _refit(self, drawn: Iterable[int]) -> None:
        """Fit every state again to all units, under one estimate of the noise."""
        self._noise, size = self.outcome.noise(self.predictor, self._chain.freedom), len(self.coefficients)
        gram, score = np.zeros((size, size)), np.zeros(size)
        for rows in chunks(len(self.predictor), self.outcome.cluster):
            noise = self._noise[rows]
            features = noise.whiten(self.features(self.units.take(rows)))
            gram += features @ features.T
            score += features @ noise.whiten(noise.response)
        self._within, means = np.zeros_like(gram), np.zeros((len(self._positions), size))
        for mean, variances, positions in zip(means, self._variances, self._positions, strict=True):
            block = np.ix_(positions, positions)
            variances[:], covariance = self._chain.posterior(gram[block], score[positions], variances, drawn)
            self._within[block] += covariance / len(means)
            mean[positions] = covariance @ score[positions]
        self.coefficients = means.mean(axis=0)
        self._deviations = means - self.coefficients


def chunks(n: int, cluster: np.ndarray | None = None) -> Iterator[slice]:
    """Divide `n` rows, sorted by cluster, into runs that split no cluster."""
    starts = np.arange(0, n, CHUNK)
    if cluster is not None:
        starts = np.unique(np.searchsorted(cluster, cluster[starts]))
    return (slice(start, end) for start, end in pairwise([*starts, n]))
