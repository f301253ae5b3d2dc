"""The commands for the authors of plugins."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import causalarena
from causalarena.cli.process import plugins_print_to_stderr

if TYPE_CHECKING:
    pass


def list_(
    files: Annotated[list[Path] | None, Option("--plugins", metavar="FILE", help="List this file's too.")] = None,
) -> None:
    """List the scenarios, estimators and bundled sweeps."""
    from causalarena_dashboards.terminal import catalogue

    with plugins_print_to_stderr():
        plugins = causalarena.list_plugins(files or ())
    print(catalogue(plugins, shutil.get_terminal_size().columns))


COMMANDS = {"list": list_}
