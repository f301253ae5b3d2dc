"""The kinds of data that built-in scenarios and estimators share."""

from causalarena.problems.before_after import BeforeAfter, Group
from causalarena.problems.visits import Visits

__all__ = ["BeforeAfter", "Group", "Visits"]
