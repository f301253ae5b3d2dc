"""The kinds of data that built-in scenarios and estimators share."""

from causalarena.problems.assumptions import AssumptionCheck, check_assumptions, check_positivity, check_sufficiency
from causalarena.problems.before_after import BeforeAfter, Group
from causalarena.problems.visits import PlannedEndMissing, Visits

__all__ = [
    "AssumptionCheck",
    "BeforeAfter",
    "Group",
    "PlannedEndMissing",
    "Visits",
    "check_assumptions",
    "check_positivity",
    "check_sufficiency",
]
