"""The kinds of data that built-in scenarios and estimators share."""

from causalarena.problems.before_after import BeforeAfter, Group

__all__ = ["BeforeAfter", "Group"]
