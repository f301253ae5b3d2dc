"""The kinds of data that built-in scenarios and estimators share."""

from causalarena.problems.before_after import BeforeAfter, Group
from causalarena.problems.visits import PlannedEndMissing, Visits

__all__ = ["BeforeAfter", "Group", "PlannedEndMissing", "Visits"]
