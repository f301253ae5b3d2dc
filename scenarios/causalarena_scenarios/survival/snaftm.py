from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from causalarena import Context, Sample, Scenario
from causalarena.problems import Visits

VISITS, INTERVAL = 3, 2.0
WEIBULL_SCALE = 5.0


@dataclass(frozen=True)
class Confounding:
    """The frail, whose untreated lifetime is short, have a higher L, and L and past exposure drive exposure."""

    weibull_shape: float
    frail_below: float
    frailty_at_baseline: float
    later_noise: float
    exposure: tuple[float, float, float]
    """The intercept, and the coefficients of L and of the previous exposure."""


CONFOUNDING = {
    "paper": Confounding(1.0, frail_below=20, frailty_at_baseline=0, later_noise=0.01, exposure=(-0.5, 0.5, 0.5)),
    "strong": Confounding(1.5, frail_below=4, frailty_at_baseline=1, later_noise=0.5, exposure=(-1.25, 0.5, 2.0)),
}


class Snaftm(Scenario[Visits]):
    """A structural nested failure time model: exposure at three visits speeds or slows a person's clock.

    While exposed, untreated lifetime is used up at the rate exp(psi), so psi < 0 lengthens life. `blip` sets
    what psi depends on: I nothing, II the covariate L, III also gender and history, IV those non-linearly.
    """

    name = "snaftm"
    estimands = ("psi", "average_psi", "log_hazard_ratio")

    blip: Literal["I", "II", "III", "IV"] = "I"
    effect: Literal["beneficial", "harmful"] = "beneficial"
    exposure: Literal["logistic", "nonlogistic"] = "logistic"
    confounding: Literal["paper", "strong"] = "paper"
    reading: Literal["calibrated", "printed"] = "calibrated"
    dropout: bool = False
    n: Annotated[int, Field(ge=10, le=10_000_000)] = 3000

    def simulate(self, context: Context) -> Sample[Visits]:
        rng, world, n = context.rng, CONFOUNDING[self.confounding], self.n
        gender = rng.random(n) < 0.5
        lifetime = WEIBULL_SCALE * rng.weibull(world.weibull_shape, n)
        frail = lifetime < world.frail_below

        covariate, exposed, psi = np.zeros((3, VISITS, n))
        covariate[0] = world.frailty_at_baseline * frail + rng.normal(0, 0.5, n)
        for k in range(VISITS):
            if k:
                covariate[k] = exposed[k - 1] + covariate[k - 1] / 2 + frail + rng.normal(0, world.later_noise, n)
            exposed[k] = rng.random(n) < self._propensity(rng, covariate[k], exposed[k - 1] if k else 0.0)
            psi[k] = self._blip(covariate[k], gender, (covariate * exposed)[:k])

        rate = np.exp(psi * exposed)
        # How long each person would live from each visit on, at that interval's rate.
        time_left = (lifetime - INTERVAL * (rate.cumsum(axis=0) - rate)) / rate
        leaves = self.dropout & (rng.random((VISITS, n)) < _expit(-2.5 + 0.6 * covariate + 0.7 * exposed))
        person, visit = np.nonzero(((time_left > 0) & (leaves.cumsum(axis=0) == leaves)).T)
        left = time_left[visit, person]
        data = Visits(
            person,
            start=INTERVAL * visit,
            # Visits takes times that differ by 1e-9 of the follow-up for equal, and refuses an empty interval.
            stop=INTERVAL * visit + left.clip(1e-7, INTERVAL),
            treatment=exposed[visit, person],
            event=left <= INTERVAL,
            covariates={"L": covariate[visit, person], "gender": gender[person]},
            planned_end=VISITS * INTERVAL,
        )

        truth = {"psi": psi[visit, person], "average_psi": psi[visit, person].mean()}
        if self.blip == "I":  # always against never exposed; with any other blip it changes over time
            truth["log_hazard_ratio"] = world.weibull_shape * psi[0, 0]
        rates = {"censoring_rate": 1 - data.event.sum() / n, "dropout_rate": data.dropout.sum() / n}
        return Sample(data, truth, rates)

    def _propensity(self, rng: np.random.Generator, covariate: np.ndarray, previous: np.ndarray | float) -> np.ndarray:
        intercept, slope, persistence = CONFOUNDING[self.confounding].exposure
        base = intercept + persistence * previous
        if self.exposure == "logistic":
            return _expit(base + slope * covariate + rng.normal(0, 0.01, self.n))
        return 0.1 + 0.8 * _expit(base - 0.5 + slope * np.abs(covariate) + np.sin(2 * covariate))

    def _blip(self, covariate: np.ndarray, gender: np.ndarray, past: np.ndarray) -> np.ndarray | float:
        """`past` is L times exposure at each earlier visit."""
        sign = -1 if self.effect == "beneficial" else 1
        calibrated = self.reading == "calibrated"
        history = (1 / (np.arange(len(past), 0, -1) + calibrated)) @ past
        index = 0.2 * gender + 0.2 * (covariate + history) + 0.1 * gender * covariate
        match self.blip:
            case "I":
                return sign * 0.5
            case "II":
                return sign * 0.3 * covariate
            case "III":
                return sign * index
        return sign * np.log(3 * _expit(((1.5 if calibrated else 1) * index) ** 2))


def _expit(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))
