"""The scenario `plasmode`, which keeps the covariates of a user's table and draws new treatments and outcomes."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from causalarena import Context, InputError, Sample, Scenario
from causalarena.problems import Names, Point
from causalarena_scenarios.numerics import expit
from causalarena_scenarios.point.caching import until_changed
from causalarena_scenarios.point.generators import FOLDS, Kind, fit_generator
from causalarena_scenarios.point.population import (
    CONFOUNDED,
    NOT_LINEAR,
    NOT_LOGISTIC,
    ORACLE_UNITS,
    Units,
    by_experiment,
)

FEWEST_UNITS = 20
STRATA, STRATUM_SIZE = 10, 50
"""An arm's residuals are pooled in up to 10 strata of its mean outcome, each of at least 50 units."""


class Plasmode(Scenario[Point]):
    """Data like those of your own table: its real covariates, with treatments and outcomes from models fitted to it.

    A replicate resamples the rows, redraws each treatment from the fitted propensity, and adds a real residual to the
    fitted mean outcome. An estimator that fails here may fail on your table. One that passes may only suit the
    generator, so run all four generators, and go by the worst.
    """

    name = "plasmode"
    estimands = ("ate", "att", "satt", "cate")

    file: Path
    """The table, as `estimate point` reads it."""
    covariates: Names = ()
    """The confounders, as for `estimate`."""
    categorical: Names = ()
    """Further covariates, whose numbers are codes."""
    columns: dict[Literal["treatment", "outcome", "cluster", "id"], str] = {}
    """The column of each role whose name is not the role's own."""
    treated: str | int | dict[Literal["treatment", "outcome"], str | int] | None = None
    """Which of two named arms is treated. A mapping can also name the outcome that counts as 1."""
    generator: Kind = "trees"
    """The fitted models: linear, additive with a bent line for each covariate, a smooth surface, or boosted trees."""
    effect: Annotated[float, Field(allow_inf_nan=False)] | None = None
    """The `ate` to plant, in the outcome's unit or as a difference in risk. By default, the one that is fitted."""
    heterogeneity: Annotated[float, Field(ge=0, le=100)] = 1.0
    """This multiplies the fitted differences between units' effects. 0 gives all one effect, or one odds ratio."""
    n: Annotated[int, Field(ge=FEWEST_UNITS, le=10_000_000)] | None = None
    """The number of units, on average if whole clusters are drawn. By default, the table's."""

    @model_validator(mode="after")
    def _can_be_read(self) -> Self:
        """A fault in the table stops the sweep before it starts, rather than failing each fit."""
        if not (self.covariates or self.categorical):
            raise InputError("name the table's confounders, as in covariates: [age, sex]")
        data = self._table()
        group = np.arange(len(data)) if data.cluster is None else data.cluster
        kinds = {"treated units": data.treated, "untreated units": ~data.treated}
        kinds |= {"outcomes of 1": data.outcome == 1, "outcomes of 0": data.outcome == 0} if data.binary else {}
        for name, rows in kinds.items():
            if (count := int(rows.sum())) < FEWEST_UNITS:
                raise InputError(f"{self.file} has {count} {name}, and fitting a generator takes {FEWEST_UNITS}")
            if (count := len(np.unique(group[rows]))) < FOLDS:
                raise InputError(f"{self.file} has {name} in {count} clusters, and fitting a generator takes {FOLDS}")
        if data.binary and abs(self.effect or 0) >= 1:
            raise InputError(f"the outcome is binary, so effect is a difference in risk, and cannot be {self.effect}")
        return self

    def simulate(self, context: Context) -> Sample[Point]:
        population = context.once(_population, self.model_copy(update={"n": None}))
        units, treated, outcomes = population.draw(context.rng, self.n or len(population.units.effect))
        sample = units.sample(treated, outcomes)
        return Sample(sample.data, {**population.units.average_effects(), **sample.truth})

    def oracle(self, context: Context) -> dict[str, float]:
        """Compare the two outcomes of 200,000 simulated units."""
        population = context.once(_population, self.model_copy(update={"n": None}))
        _, treated, (without, under) = population.draw(context.rng, ORACLE_UNITS)
        return by_experiment(under - without, treated)

    def violates(self) -> dict[str, str]:
        unknown = {"overlap": "the table's own overlap may be poor"}
        if self.generator == "linear":
            return CONFOUNDED | unknown | (NOT_LINEAR if self._table().binary else {})
        return CONFOUNDED | unknown | NOT_LINEAR | NOT_LOGISTIC

    def _table(self) -> Point:
        arms = self.treated if isinstance(self.treated, dict | None) else {"treatment": self.treated}
        return _read(self.file, self.covariates, self.categorical, (*self.columns.items(),), (*(arms or {}).items(),))


@until_changed
def _read(file: Path, covariates: Names, categorical: Names, columns: tuple, treated: tuple) -> Point:
    from causalarena import read_data  # it imports pandas

    return read_data(
        "point", file, columns=dict(columns), treated=dict(treated), covariates=covariates, categorical=categorical
    )


@dataclass(frozen=True)
class Noise:
    """Real residuals, sorted within strata. Each unit draws from the stratum that starts at its `start`."""

    values: np.ndarray
    start: np.ndarray
    size: np.ndarray

    @classmethod
    def of(cls, residuals: np.ndarray, arm: np.ndarray, means: np.ndarray) -> Self:
        """Units with like `means` share a stratum of this arm's residuals, so noise may grow with the mean."""
        ranked = np.sort(means[arm])
        strata = int(np.clip(len(ranked) // STRATUM_SIZE, 1, STRATA))
        cuts = np.unique(ranked[len(ranked) * np.arange(1, strata) // strata])
        stratum = np.searchsorted(cuts[cuts > ranked[0]], means, side="right")
        own, size = stratum[arm], np.bincount(stratum[arm])
        centred = residuals[arm] - (np.bincount(own, residuals[arm]) / size)[own]
        return cls(centred[np.lexsort((centred, own))], (size.cumsum() - size)[stratum], size[stratum])

    def draw(self, rows: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        size = self.size[rows]
        return self.values[self.start[rows] + np.minimum(uniform * size, size - 1).astype(int)]


@dataclass(frozen=True)
class Resampled:
    """The table's units, as the population that replicates are drawn from."""

    units: Units
    noise: tuple[Noise, Noise] | None
    """The noise without and with treatment, or None if the outcome is binary."""
    correlations: tuple[float, float]
    """How alike the members of a cluster are, beyond their covariates, in treatment and in the outcome."""

    def draw(self, rng: np.random.Generator, n: int) -> tuple[Units, np.ndarray, np.ndarray]:
        """Return units, their treatments, and their outcomes without and with treatment, as two rows."""
        from scipy.special import ndtr

        everyone = self.units
        if everyone.cluster is None:
            rows, cluster = rng.integers(len(everyone.effect), size=n), np.arange(n)
        else:
            sizes = np.bincount(everyone.cluster)
            drawn = rng.integers(len(sizes), size=max(round(n / sizes.mean()), 1))
            cluster = np.arange(len(drawn)).repeat(sizes[drawn])
            place = np.arange(len(cluster)) - np.searchsorted(cluster, cluster)
            rows = np.argsort(everyone.cluster, kind="stable")[(sizes.cumsum() - sizes)[drawn][cluster] + place]
        parts = everyone.covariates, everyone.propensity, everyone.baseline, everyone.effect
        units = Units(*(part[rows] for part in parts))

        def uniforms(correlation: float, count: int) -> np.ndarray:
            common, own = rng.standard_normal(cluster[-1] + 1)[cluster], rng.standard_normal((count, len(rows)))
            return ndtr(correlation**0.5 * common + (1 - correlation) ** 0.5 * own)

        treated, chances = uniforms(self.correlations[0], 1)[0] < units.propensity, uniforms(self.correlations[1], 2)
        if self.noise is None:
            outcomes = 1.0 * (chances < units.means)
        else:
            outcomes = units.means + [noise.draw(rows, each) for noise, each in zip(self.noise, chances, strict=True)]
        return replace(units, cluster=None if everyone.cluster is None else cluster), treated, outcomes


def _population(context: Context, scenario: Plasmode) -> Resampled:
    data = scenario._table()
    fitted, a = context.once(fit_generator, data, scenario.generator), data.treated
    change = fitted.under - fitted.without
    change = change.mean() + scenario.heterogeneity * (change - change.mean())
    if data.binary:
        baseline, noise = expit(fitted.without), None
        effect = expit(fitted.without + change + _shift(fitted.without + change, baseline, scenario.effect)) - baseline
    else:
        baseline, effect = fitted.without, change + (0 if scenario.effect is None else scenario.effect - change.mean())
        noise = Noise.of(fitted.residuals, ~a, fitted.without), Noise.of(fitted.residuals, a, fitted.under)
    propensity, correlations = fitted.propensity, (0.0, 0.0)
    if data.cluster is not None:
        of_outcome = _correlation(fitted.residuals, data.cluster, data.outcome.mean() if data.binary else None)
        correlations = _correlation(a - propensity, data.cluster, a.mean()), of_outcome
        sizes = np.bincount(data.cluster)
        if not (np.bincount(data.cluster, a) % sizes).any():  # Whole clusters were treated.
            propensity, correlations = (np.bincount(data.cluster, propensity) / sizes)[data.cluster], (1.0, of_outcome)
    return Resampled(Units(data.covariates, propensity, baseline, effect, data.cluster), noise, correlations)


def _shift(log_odds: np.ndarray, baseline: np.ndarray, effect: float | None) -> float:
    """Return what must be added to the treated log odds for the mean risk to exceed the baseline's by `effect`."""
    from scipy.optimize import brentq

    if effect is None:
        return 0
    if not 0 < (risk := baseline.mean() + effect) < 1:
        raise InputError(f"the untreated risk is {baseline.mean():.3g}, so an effect of {effect} is impossible")
    return brentq(lambda shift: expit(log_odds + shift).mean() - risk, -50 - log_odds.max(), 50 - log_odds.min())


def _correlation(residuals: np.ndarray, cluster: np.ndarray, share: float | None) -> float:
    """Return the correlation within clusters. For events of this `share`, it is roughly that of normals behind them."""
    from scipy.special import ndtri

    centred, sizes = residuals - residuals.mean(), np.bincount(cluster)
    products = np.sum(np.bincount(cluster, centred) ** 2) - centred @ centred
    correlation = products / (sizes @ (sizes - 1) * centred.var() or np.inf)
    if share is not None:
        correlation *= share * (1 - share) * 2 * np.pi * np.exp(ndtri(share) ** 2)
    return float(np.clip(correlation, 0, 1))
