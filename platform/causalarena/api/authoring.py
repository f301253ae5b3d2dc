"""Tools for the authors of plugins."""

import inspect
import logging
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from causalarena.errors import InputError
from causalarena.plugin.discovery import KINDS
from causalarena.sweep.document import Document, bundled_sweeps
from causalarena.sweep.loading import load_plugins

logger = logging.getLogger(__name__)


def list_plugins(plugins: Sequence[str | Path] = ()) -> pd.DataFrame:
    """The installed scenarios, estimators and sweeps, with those of the given plugin files."""
    rows = []
    with load_plugins(Document({}), list(plugins)) as registry:
        for kind in KINDS:
            for name in registry.names(kind):
                try:
                    plugin = registry.find(kind, name)
                except InputError as error:
                    logger.warning("%s", error)
                    continue
                summary = inspect.cleandoc(plugin.__doc__ or "").partition("\n")[0]
                rows.append((kind, name, ", ".join(plugin.estimands), ", ".join(plugin.model_fields), summary))
    for name, file in bundled_sweeps().items():
        first_line = file.read_text(encoding="utf-8").partition("\n")[0]
        rows.append(("sweep", name, "", "", first_line.removeprefix("# ") if first_line.startswith("#") else ""))
    return pd.DataFrame(rows, columns=["kind", "name", "estimands", "parameters", "summary"])
