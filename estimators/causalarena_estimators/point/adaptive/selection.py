"""Which terms are in the regression: their prior, the candidates of a round, and Gibbs sampling among those."""

from collections import Counter
from math import log

import numpy as np
from scipy.linalg.blas import dger

from causalarena_estimators.point.adaptive.terms import (
    CONTROL,
    STEPS,
    TREATED,
    TREATMENT,
    Dictionary,
    Factor,
    Products,
    Term,
    times,
    without_arm,
)

MAX_FACTORS = 3
CANDIDATES = 120
RANDOM_PARENTS = 6
"""Trying a few covariates at random in each round finds a product whose factors have no effect alone."""
ARM_COST = {TREATED: 0.7, CONTROL: 1.5}
FEW, MANY = 0.3, 10
"""With k other terms of its kind, baseline or effect, a term's prior odds are times (k + FEW) / (k + MANY)."""


class TermPrior:
    """The cost of a term is minus its log prior odds. Covariates, factors and terms in use make their kin cheaper."""

    def __init__(self, terms: list[Term], dictionary: Dictionary) -> None:
        self._terms, self._dictionary = set(terms), dictionary
        self._products = Counter(map(without_arm, terms))
        self._factors = Counter(factor for product in self._products for factor in product)
        self._covariates = Counter(factor.covariate for factor in self._factors.elements())
        self._kinds = Counter(term != without_arm(term) for term in terms)
        self._uses = self._factors.total()

    def of_new_factors(self) -> np.ndarray:
        shares = [self._share(covariate, 0) for covariate in range(len(self._dictionary.covariates))]
        return -np.log(np.repeat(shares, np.diff(self._dictionary.first_factor)) * self._dictionary.shape_prior)

    def cost(self, term: Term) -> float:
        """Return the cost of the shortest way to name the term: afresh, or from another term of the model."""
        product, own, naming_a_term = without_arm(term), term in self._terms, log(len(self._products) + 3)
        factors = [self._factor_cost(factor, own) for factor in product]
        ways = [sum(factors) + 0.3 * len(factors)]
        if self._products[product] > own:
            ways.append(naming_a_term + 0.5)
        for position, last in enumerate(factors):
            if product[:position] + product[position + 1 :] in self._products:
                ways.append(naming_a_term + 1 + last)
        kin = self._kinds[product != term] - own
        return min(ways) + ARM_COST.get(term[-1], 0) + log((kin + MANY) / (kin + FEW))

    def _share(self, covariate: int, own: int) -> float:
        return (self._covariates[covariate] - own + 20 / len(self._dictionary.covariates)) / (self._uses + 20)

    def _factor_cost(self, factor: Factor, own: int) -> float:
        fresh = (
            self._share(factor.covariate, own) * self._dictionary.covariates[factor.covariate].shape_prior[factor.shape]
        )
        return -log((self._factors[factor] - own + (self._uses + 10) * fresh) / (2 * self._uses + 10))


class Selection:
    """The present terms of a regression, and the moves that change them. With `arms`, a term may hold in one arm."""

    def __init__(self, dictionary: Dictionary, products: Products, arms: bool, rng: np.random.Generator) -> None:
        self.terms: list[Term] = []
        self._dictionary, self._products, self._arms, self._rng = dictionary, products, arms, rng

    def candidates(self, weight: np.ndarray, residual: np.ndarray) -> list[Term]:
        """Return the present terms, and then their kin and the products that would fit the weighted residual best."""
        dictionary, parents = self._dictionary, self._parents()
        listed, first = list(parents), dictionary.first_factor
        gains = dictionary.gains(self._products(listed, weight), residual, list(parents.values()))
        gains = gains / 2 - TermPrior(self.terms, dictionary).of_new_factors().astype(np.float32)

        def best(parent: int, covariate: int) -> Term:
            position = first[covariate] + gains[parent, first[covariate] : first[covariate + 1]].argmax()
            return times(listed[parent], dictionary.factors[position])

        promise = np.maximum.reduceat(gains, first[:-1], axis=1) - [[2 * len(without_arm(term))] for term in listed]
        top = np.unravel_index(np.argsort(-promise, axis=None)[:CANDIDATES], promise.shape)
        found = [*self.terms, *listed, *map(best, *top)]
        for parent, (term, factors) in enumerate(parents.items()):
            for covariate in sorted({factor.covariate for factor in factors} - {TREATMENT}):
                simplest = dictionary.covariates[covariate].factors[:3]
                found += [best(parent, covariate), times(term, simplest[self._rng.integers(len(simplest))])]
        if self._arms:
            found += [without_arm(term) + arm for term in self.terms for arm in ((), (TREATED,), (CONTROL,))]
        return [term for term in dict.fromkeys(found) if without_arm(term)]

    def _parents(self) -> dict[Term, list[Factor]]:
        """Return the terms that may gain a factor, each with the factors by which the model already multiplies it."""
        parents: dict[Term, list[Factor]] = {(): [], (TREATED,): []} if self._arms else {(): []}
        for term in self.terms:
            if len(without_arm(term)) < MAX_FACTORS:
                parents.setdefault(term, [])
            for position, factor in enumerate(term):
                parents.setdefault((factor,), [])
                if factor.covariate != TREATMENT:
                    parents.setdefault(term[:position] + term[position + 1 :], []).append(factor)
        for covariate in self._rng.integers(len(self._dictionary.covariates), size=RANDOM_PARENTS):
            arm = (TREATED,) if self._arms and self._rng.random() < 0.3 else ()
            parents.setdefault((self._dictionary.covariates[covariate].factors[0], *arm), [])
        return parents

    def choose(self, candidates: list[Term], gram: np.ndarray, variance: float) -> np.ndarray:
        """Draw new terms from the candidates, and return their positions.

        `gram` holds the sums of products of the candidates and, last, the outcome, in units of the noise and with the
        rest of the model taken out. Each coefficient has a normal prior with this variance.
        """
        prior = TermPrior(self.terms, self._dictionary)
        sampler = _Gibbs(gram, np.array([prior.cost(term) for term in candidates]), variance, self._rng)
        for position in range(len(self.terms)):
            sampler.flip(position)
        for _ in range(2):
            sampler.add()
            sampler.replace()
        chosen = np.flatnonzero(sampler.chosen)
        self.terms = [candidates[position] for position in chosen]
        return chosen

    def move_steps(self, coefficients: np.ndarray, weight: np.ndarray, residual: np.ndarray) -> np.ndarray:
        """Draw the knot of each step among all gaps in its covariate, and return the weighted residual that is left.

        The grid of knots is too coarse for a high step, which must have every unit on its right side.
        """
        steps = dict.fromkeys((f.covariate, f.knot) for term in self.terms for f in term if f.shape in STEPS)
        for covariate, knot in steps:
            if covariate == TREATMENT or len((binned := self._dictionary.covariates[covariate]).cuts) == 1:
                continue
            sides = [Factor(covariate, shape, knot) for shape in STEPS]
            signs = np.array([(sides[0] in term) - (sides[1] in term) for term in self.terms])
            users = np.flatnonzero(signs)
            others = [tuple(factor for factor in self.terms[user] if factor not in sides) for user in users]
            height, z = (signs * coefficients)[users] @ self._products(others, weight), self._products.z[covariate]
            unstepped = residual + height * (z > knot)
            log_likelihood = np.cumsum((height * (height / 2 - unstepped))[binned.order])[binned.gaps]
            moved = float(binned.cuts[draw(log_likelihood, self._rng)])
            residual = unstepped - height * (z > moved)
            for user, other in zip(users, others, strict=True):
                self.terms[user] = times(other, sides[int(signs[user] < 0)]._replace(knot=moved))
        self.terms = list(dict.fromkeys(self.terms))
        return residual


class _Gibbs:
    """Adds, drops and swaps predictors by their posterior odds. The sweep operator keeps those odds up to date."""

    def __init__(self, gram: np.ndarray, costs: np.ndarray, variance: float, rng: np.random.Generator) -> None:
        self.chosen = np.zeros(len(costs), bool)
        self._swept = gram + np.eye(len(gram)) / variance
        self._costs, self._variance, self._rng = costs, variance, rng

    def flip(self, position: int) -> None:
        swept, column = self._swept, self._swept[position].copy()
        dger(-1 / column[position], column, column, a=swept.T, overwrite_a=True)
        swept[position] = swept[:, position] = column / abs(column[position])
        swept[position, position] = -1 / column[position]
        self.chosen[position] ^= True

    def add(self) -> None:
        """Offer empty places to the candidates, until four have stayed empty or 15 have been offered."""
        empty = 0
        for _ in range(15):
            empty += not self._fill(self._pick(self._swept.diagonal()[:-1], self._swept[-1, :-1], ~self.chosen))
            if empty == 4:
                break

    def replace(self) -> None:
        """Offer the place of each chosen predictor to itself, to every other candidate and to none."""
        for position in np.flatnonzero(self.chosen).tolist():
            row, free = self._swept[position], ~self.chosen
            slopes = row[:-1] / row[position]
            precision, score = self._swept.diagonal()[:-1] - row[:-1] * slopes, self._swept[-1, :-1] - row[-1] * slopes
            precision[position], score[position], free[position] = -1 / row[position], -row[-1] / row[position], True
            if (picked := self._pick(precision, score, free)) != position:
                self.flip(position)
                self._fill(picked)

    def _pick(self, precision: np.ndarray, score: np.ndarray, free: np.ndarray) -> int:
        """Draw a free candidate. The position after the last stands for none."""
        precision = np.maximum(precision, 1 / self._variance)
        log_odds = (score * score / precision - np.log(precision * self._variance)) / 2 - self._costs
        return draw(np.append(np.where(free, log_odds, -np.inf), 0), self._rng)

    def _fill(self, picked: int) -> bool:
        if picked < len(self.chosen):
            self.flip(picked)
        return picked < len(self.chosen)


def draw(log_odds: np.ndarray, rng: np.random.Generator) -> int:
    odds = np.exp(np.maximum(log_odds - log_odds.max(), -700)).cumsum()
    return int(odds.searchsorted(rng.random() * odds[-1]))
