"""How a check ends. One that passes returns a remark, or nothing."""

import traceback
from collections.abc import Callable
from typing import NamedTuple

from causalarena.errors import InputError, describe
from causalarena.execution.answers import BadAnswer
from causalarena.plugin.sources import ENGINE


class Failed(Exception):
    """The message says what was seen, and how to mend it."""


class Skipped(Exception):
    """The message says why the check does not apply."""


class Verdict(NamedTuple):
    status: str
    message: str


def verdict_of(check: Callable[[], str | None]) -> Verdict:
    try:
        return Verdict("passed", check() or "")
    except Skipped as reason:
        return Verdict("skipped", str(reason))
    except (Exception, SystemExit) as error:
        return Verdict("failed", explain(error))


def explain(error: BaseException) -> str:
    """Our own messages as they are, and a plugin's exception with its part of the traceback."""
    if isinstance(error, Failed | BadAnswer | InputError):
        return str(error)
    frames = [
        (frame, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in (ENGINE, "functools")
    ]
    lines = traceback.StackSummary.extract(iter(frames)).format()
    return "".join([f"it raised {describe(error)}\n", *lines, *getattr(error, "__notes__", ())]).rstrip()
