"""The declarations of the problem `visits`."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic import SkipValidation

from causalarena.base import Estimand, Ratio
from causalarena.problems.base import Problem, Study
from causalarena.problems.visits.data import LAYOUT, Clock, Visits

if TYPE_CHECKING:
    from causalarena.tables import TableReader

TIME_RATIO = Ratio(
    "time_ratio", "exp(-psi), the factor by which treatment stretches the time to the event. 1.2 is 20% longer", sign=-1
)
HAZARD_RATIO = Ratio(
    "hazard_ratio", "the rate of events when treated, over that when untreated. Below 1 treatment delays the event"
)


class VisitsProblem(Problem[Visits]):
    """The effect of a treatment on the time to an event.

    The table has one row per person and interval. Individual effects can also be averaged with --by visit.
    """

    name = "visits"
    estimands = (
        Estimand(
            "psi",
            "the effect in a single interval, shown as its mean over intervals. Below 0 treatment delays the event",
            ratio=TIME_RATIO,
        ),
        Estimand(
            "average_psi",
            "the average effect over intervals. While treated, the untreated time to the event runs down "
            "exp(psi) times as fast, so below 0 treatment delays the event",
            ratio=TIME_RATIO,
            mean_of="psi",
        ),
        Estimand("log_hazard_ratio", "the log of the hazard ratio", ratio=HAZARD_RATIO),
    )
    roles = ("id", "stop", "event")
    optional_roles = ("treatment", "start", "dropout", "competing", "cluster", "arm", "switch", "at_visit")
    layout = LAYOUT
    covariate_roles = ("start", "cluster", "arm")
    untestable = {
        "No unmeasured confounding": "The covariates must hold every common cause of treatment and the event, "
        "measured before the treatment of their interval.",
        "Ignorable censoring": "Who is lost may depend on treatment and the covariates so far, but on nothing else "
        "that predicts the event.",
    }
    scaffolds = Path(__file__).with_name("templates")

    follow_up: SkipValidation[float | str | None] = None
    """The planned end of follow-up: a number, a date or a column."""
    clock: Clock | None = None
    """If people start at different times: `calendar` counts time from each one's entry, and `age` keeps the times."""

    def read(self, reader: "TableReader") -> Study[Visits]:
        from causalarena.problems.visits.reading import read_visits  # it imports pandas, which workers never need

        return read_visits(reader, self.follow_up, self.clock)

    def subgroup(self, data: Visits, rows: np.ndarray) -> None:
        """A subgroup of intervals holds parts of people's histories, which no estimator can fit."""

    def resample(self, data: Visits, size: int, rng: np.random.Generator) -> tuple[Visits, np.ndarray]:
        """Draw whole clusters, or else whole people."""
        people = np.arange(data.is_first.sum())
        units = people if data.cluster is None else data.cluster[data.is_first]
        count = units.max() + 1
        times_drawn = np.bincount(rng.integers(count, size=count), minlength=count)
        drawn = data.of_people(people.repeat(times_drawn[units]))
        return drawn, drawn.row
