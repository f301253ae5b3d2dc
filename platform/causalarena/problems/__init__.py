"""The kinds of data that built-in scenarios and estimators share, and what it takes to write another."""

from causalarena.problems.base import AssumptionCheck, Names, Problem, Study
from causalarena.problems.before_after.assumptions import check_assumptions, check_positivity, check_sufficiency
from causalarena.problems.before_after.data import BeforeAfter, Group
from causalarena.problems.point.data import Point
from causalarena.problems.visits.data import PlannedEndMissing, Visits

__all__ = [
    "AssumptionCheck",
    "BeforeAfter",
    "Group",
    "Names",
    "PlannedEndMissing",
    "Point",
    "Problem",
    "Study",
    "Visits",
    "check_assumptions",
    "check_positivity",
    "check_sufficiency",
]
