"""What was read from a user's table."""

import logging
from dataclasses import dataclass

import pandas as pd

from causalarena.estimation.cohorts import Cohort
from causalarena.estimation.overlap import Gap
from causalarena.estimation.people import People

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Study:
    source: str
    cohort: Cohort
    units: pd.DataFrame
    """The user's own names for the units that have an individual effect, in the cohort's order."""
    description: str
    gaps: list[Gap] | None
    """None where there was no covariate to look for them in."""


def point_out(people: People, gaps: list[Gap]) -> None:
    for gap in gaps:
        fault = f"poor overlap: {gap.description}. For such rows the estimates rest on the models alone"
        logger.warning("%s.", people.fault(gap.example, fault))


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
