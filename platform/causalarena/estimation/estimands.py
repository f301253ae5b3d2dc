"""What the built-in estimands mean, and the ratios in which users read them."""

from typing import NamedTuple

import numpy as np

from causalarena.estimation.fits import Answer


class Ratio(NamedTuple):
    name: str
    sign: int

    def of(self, values: np.ndarray | float) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.exp(self.sign * values)

    def of_answer(self, answer: Answer) -> Answer:
        """The limits are transformed, and the SE is by the delta method."""
        ratio = float(self.of(answer.estimate))
        lower, upper = (None if x is None else float(self.of(x)) for x in (answer.lower, answer.upper)[:: self.sign])
        return Answer(ratio, None if answer.se is None else ratio * answer.se, lower, upper)


RATIOS = {
    "psi": Ratio("time_ratio", -1),
    "average_psi": Ratio("time_ratio", -1),
    "log_hazard_ratio": Ratio("hazard_ratio", 1),
}
MEANINGS = {
    "average_psi": "the average effect over intervals. While treated, the untreated time to the event runs down "
    "exp(psi) times as fast, so below 0 treatment delays the event",
    "psi": "the mean of the fitted effects of single intervals. Below 0 treatment delays the event",
    "time_ratio": "exp(-psi), the factor by which treatment stretches the time to the event. 1.2 is 20% longer",
    "log_hazard_ratio": "the log of the hazard ratio",
    "hazard_ratio": "the rate of events when treated, over that when untreated. Below 1 treatment delays the event",
    "att": "the average effect of treatment on the outcome of those who were treated, in the outcome's unit",
    "catt": "the effect on a treated person, given their baseline; shown as its mean over the treated",
}
