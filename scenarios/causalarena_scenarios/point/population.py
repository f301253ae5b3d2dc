"""What the scenarios of a point treatment share: drawing treatments and outcomes, and finding the truths."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cache
from typing import ClassVar

import numpy as np

from causalarena import Context, NotApplicable, Sample, Scenario
from causalarena.problems import Point

ORACLE_UNITS = 200_000
CONFOUNDED = {"no confounding": "the covariates drive both treatment and the outcome"}
NOT_LINEAR = {"linear outcomes": "the mean outcome is not linear in the covariates"}
NOT_LOGISTIC = {"logistic propensity": "the log odds of treatment are not linear in the covariates"}


@dataclass(frozen=True)
class Units:
    """Units before treatment is drawn: what estimators see of them, and what is true of each."""

    covariates: np.ndarray
    propensity: np.ndarray
    baseline: np.ndarray
    """The mean outcome without treatment."""
    effect: np.ndarray
    cluster: np.ndarray | None = None

    @property
    def means(self) -> np.ndarray:
        """The mean outcomes without and with treatment, as two rows."""
        return np.array([self.baseline, self.baseline + self.effect])

    def average_effects(self) -> dict[str, float]:
        return {"ate": float(self.effect.mean()), "att": float(np.average(self.effect, weights=self.propensity))}

    def sample(self, treated: np.ndarray, outcomes: np.ndarray, new: "Units | None" = None) -> Sample[Point]:
        """Show one of each unit's two `outcomes`, untreated and treated. The truths are `satt` and `cate`."""
        if treated.all() or not treated.any():
            raise NotApplicable("all units fell in one arm")
        observed = np.where(treated, outcomes[1], outcomes[0])
        data = Point(self.covariates, treated, observed, self.cluster, new.covariates if new else None)
        return Sample(data, {"satt": (outcomes[1] - outcomes[0])[treated].mean(), "cate": (new or self).effect})


@cache
def evenly_spread(dimensions: int) -> np.ndarray:
    """Return Sobol's points as standard normals. Means over them are within about 0.0001 SDs of the integrals."""
    from scipy.special import ndtri
    from scipy.stats.qmc import Sobol

    return ndtri(Sobol(dimensions, scramble=False).random_base2(17) + 2.0**-18)


class Population(Scenario[Point]):
    """A scenario whose units are functions of independent standard normals, one for each covariate."""

    estimands: ClassVar = ("ate", "att", "satt", "cate")

    @abstractmethod
    def sizes(self) -> tuple[int, int, int]:
        """Return the numbers of units, of covariates, and of the first covariates that matter."""

    @abstractmethod
    def units(self, normals: np.ndarray) -> Units:
        """Return the units behind these rows. There may be columns for only the covariates that matter."""

    def draw(self, rng: np.random.Generator, n: int, d: int) -> tuple[Units, np.ndarray, np.ndarray]:
        """Return units, their treatments, and their outcomes without and with treatment, as two rows."""
        units = self.units(rng.standard_normal((n, d)))
        treated = rng.random(n) < units.propensity
        return units, treated, units.means + self.noise(rng, n)

    def noise(self, rng: np.random.Generator, n: int) -> np.ndarray:
        return rng.standard_normal((2, n))

    def new_units(self, rng: np.random.Generator) -> Units | None:
        """Return the units whose `cate` is asked for, if they are not the sample's."""
        return None

    def average_effects(self) -> dict[str, float]:
        """Return the population's `ate` and `att`, by numerical integration."""
        return self.units(evenly_spread(self.sizes()[2])).average_effects()

    def simulate(self, context: Context) -> Sample[Point]:
        n, d, _ = self.sizes()
        units, treated, outcomes = self.draw(context.rng, n, d)
        sample = units.sample(treated, outcomes, self.new_units(context.rng))
        return Sample(sample.data, {**context.once(_average_effects, self), **sample.truth})

    def oracle(self, context: Context) -> dict[str, float]:
        """Compare the two outcomes of 200,000 simulated units."""
        _, treated, (without, under) = self.draw(context.rng, ORACLE_UNITS, self.sizes()[2])
        return by_experiment(under - without, treated)


def by_experiment(differences: np.ndarray, treated: np.ndarray) -> dict[str, float]:
    """Return the mean of each truth, from the difference between each unit's two outcomes."""
    everyone, on_treated = differences.mean(), differences[treated].mean()
    return {"ate": everyone, "att": on_treated, "satt": on_treated, "cate": everyone}


def _average_effects(context: Context, scenario: Population) -> dict[str, float]:
    return scenario.average_effects()


def correlated(normals: np.ndarray, correlation: float) -> np.ndarray:
    """Return standard normals whose columns j and k have the correlation `correlation` ** |j - k|."""
    mixed = np.array(normals, order="F")
    for j in range(1, mixed.shape[1]):
        mixed[:, j] = correlation * mixed[:, j - 1] + (1 - correlation**2) ** 0.5 * mixed[:, j]
    return mixed
