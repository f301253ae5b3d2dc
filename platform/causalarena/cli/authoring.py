"""The commands for the authors of plugins."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import causalarena
from causalarena.cli.process import interruptible, plugins_print_to_stderr
from causalarena.errors import InputError


def list_(
    files: Annotated[list[Path] | None, Option("--plugins", metavar="FILE", help="List this file's too.")] = None,
) -> None:
    """List the scenarios, estimators and bundled sweeps."""
    from causalarena_dashboards.plugins import catalogue

    with plugins_print_to_stderr():
        plugins = causalarena.list_plugins(files or ())
    print(catalogue(plugins, shutil.get_terminal_size().columns))


def check(
    targets: Annotated[list[str], Argument(metavar="FILE|NAME...", help="Python files, or installed plugins.")],
    plugins: Annotated[
        list[str] | None, Option(metavar="FILE|NAME", help="Scenarios to try the estimators on.")
    ] = None,
    settings: Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Replaces a default.")] = None,
    seed: Annotated[int, Option(metavar="N", help="All the data derive from it.")] = 0,
    skip: Annotated[list[str] | None, Option(metavar="CHECK", help="Leaves out a check, such as calibrated.")] = None,
) -> None:
    """Test plugins, and say how to mend what is wrong."""
    from causalarena.api.authoring import check_results
    from causalarena_dashboards.plugins import check_lines

    statuses = set()

    def results() -> Iterator[Any]:
        for result in check_results(targets, plugins or (), _settings(settings or []), seed, skip or ()):
            statuses.add(result.status)
            yield result

    width = shutil.get_terminal_size().columns
    with os.fdopen(os.dup(1), "w") as data, plugins_print_to_stderr(), interruptible("The checks are incomplete."):
        for line in check_lines(results(), width):
            print(line, file=data, flush=True)
    raise typer.Exit(1 if "failed" in statuses else 0)


def _settings(pairs: list[str]) -> dict[str, Any]:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    settings = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, not {pair!r}")
        try:
            settings[key.strip()] = YAML(typ="safe", pure=True).load(value)
        except YAMLError:
            raise InputError(f"--set {key}: {value!r} is not a value as a sweep file would write it") from None
    return settings


COMMANDS = {"list": list_, "check": check}
