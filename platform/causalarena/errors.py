"""The two errors that users see as a message rather than a traceback, and help with their wording."""

import re
import sys
from collections.abc import Iterable
from difflib import get_close_matches

PUBLIC_OPTIONS = ("endpoint_override", "region", "scheme")
CREDENTIALS = re.compile(
    r"""(?x)(?:(?<=://)|^(?!.*://))
    (?!(?:localhost|[\w-]+\.[\w.-]+):\d+/)                      # not a host and port, whose path may hold an @
    (?:[^\s/]*:(?:(?!\?[\w-]{3,}=)\S)*@                         # user:password, up to the last @ before any query
    |[^\s/:[]*:(?!\s|\d+\b)[^@\n]*@(?:[^\s?]*@)?                # a password with spaces
    |(?<!abfs://)(?<!abfss://)(?<!gs://)(?<!hdfs://)[^\s/?]*@)  # a token; in these stores a lone name is no secret"""
)


class InputError(ValueError):
    """The request is wrong, and nothing was changed. A command then exits with status 2.

    >>> import causalarena
    >>> causalarena.describe("dimm")
    Traceback (most recent call last):
    causalarena.errors.InputError: unknown plugin 'dimm'; did you mean 'dim'?
    """


class InfrastructureError(RuntimeError):
    """The cluster, the disk or a server failed. Finished fits are kept, and a command exits with status 3.

    >>> isinstance(InfrastructureError("the disk is full"), RuntimeError)
    True
    """


class MissingInput(ValueError):
    """An estimator needs something that the data lack, and that an option of the problem can supply.

    `estimate` stops with "ESTIMATOR needs {advice}". In a sweep it is a failed fit like any other.
    """

    advice = "an input that was not given"


def refuse_windows() -> None:
    """Timeouts, interruptions and external programs all rely on POSIX signals."""
    if sys.platform == "win32":
        raise InfrastructureError("causalarena runs on Linux and macOS. On Windows, install it inside WSL 2.")


def name_and_value(text: str, subject: str, form: str = "NAME=VALUE", may_be_empty: bool = False) -> tuple[str, str]:
    """Split `text` at its first equals sign. An error says to write `subject` as `form`."""
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (name and equals and (value or may_be_empty)):
        raise InputError(f"write {subject} as {form}, not {text!r}")
    return name, value


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """Say that `name` is no `kind`, and offer the nearest one or else all of them."""
    choices = {choice.lower(): choice for choice in sorted(known)}
    name = name[:200] if isinstance(name, str) else name
    problem = f"unknown {kind} {name!r}"
    if nearest := get_close_matches(str(name).lower(), choices, n=1, cutoff=0.5):
        return f"{problem}; did you mean {choices[nearest[0]]!r}?"
    return f"{problem}; choose from {', '.join(choices.values())}" if choices else f"{problem}; there are none"


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def without_secrets(text: object) -> str:
    """Remove the credentials from every URI in `text`, and all options but those that locate an object store."""

    def public(query: re.Match) -> str:
        kept = [option for option in query[1].split("&") if option.partition("=")[0] in PUBLIC_OPTIONS]
        return f"?{'&'.join(kept)}" if kept else ""

    return re.sub(r"\?(\S+)", public, CREDENTIALS.sub("", str(text)))
