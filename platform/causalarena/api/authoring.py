"""Tools for the authors of plugins."""

import inspect
import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from causalarena.errors import InputError
from causalarena.plugin.discovery import KINDS
from causalarena.sweep.document import Document, bundled_sweeps
from causalarena.sweep.loading import load_plugins

if TYPE_CHECKING:
    from causalarena.checking.runner import Result
    from causalarena.checking.subjects import Target

logger = logging.getLogger(__name__)


def list_plugins(plugins: Sequence[str | Path] = ()) -> pd.DataFrame:
    """The installed scenarios, estimators and sweeps, with those of the given plugin files."""
    rows = []
    with load_plugins(Document({}), list(plugins)) as registry:
        for kind in KINDS:
            sound, faults = registry.sound(kind)
            for fault in faults:
                logger.warning("%s", fault)
            for plugin in sound:
                summary = inspect.cleandoc(plugin.__doc__ or "").partition("\n")[0]
                rows.append((kind, plugin.name, ", ".join(plugin.estimands), ", ".join(plugin.model_fields), summary))
    for name, file in bundled_sweeps().items():
        first_line = file.read_text(encoding="utf-8").partition("\n")[0]
        rows.append(("sweep", name, "", "", first_line.removeprefix("# ") if first_line.startswith("#") else ""))
    return pd.DataFrame(rows, columns=["kind", "name", "estimands", "parameters", "summary"])


def check(
    *targets: "Target",
    plugins: Sequence["Target"] = (),
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    skip: Collection[str] = (),
) -> pd.DataFrame:
    """One row for each plugin and check, whose `status` is passed, failed or skipped.

    A target is a Python file, an installed plugin's name, a class or an object. `plugins` offers more scenarios to
    try estimators on, `settings` replaces default parameters, and `skip` names checks to leave out.
    """
    return pd.DataFrame(check_results(targets, plugins, settings or {}, seed, skip))


def check_results(
    targets: Sequence["Target"],
    plugins: Sequence["Target"],
    settings: Mapping[str, Any],
    seed: int,
    skip: Collection[str],
) -> Iterator["Result"]:
    """The rows of `check`, each as soon as it is known."""
    from causalarena.checking.runner import run_checks
    from causalarena.checking.subjects import gather

    if not targets:
        raise InputError("name a file or a plugin to check")
    if isinstance(seed, bool) or not isinstance(seed, int) or seed < 0:
        raise InputError(f"the seed must be a whole number from 0 up, not {seed!r}")
    with gather(targets, plugins, settings) as subjects:
        yield from run_checks(subjects, seed, skip)
