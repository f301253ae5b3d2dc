"""The estimators that the user named, with their settings."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from causalarena.errors import InputError, unknown
from causalarena.plugin import Estimator
from causalarena.plugin.declarations import problem_type, resource_fault
from causalarena.plugin.discovery import Registry
from causalarena.sweep.document import Document, read_settings
from causalarena.sweep.grid import Grid, read_grid
from causalarena.sweep.identity import label_of, parameters_of, stream_of
from causalarena.sweep.loading import load_plugins

MAX_VARIANTS = 100
NAMED = re.compile(r"\s*([^,()]+?)\s*(?:\(([^()]*)\))?\s*(?:,|$)")
"""A name, with settings in brackets as leaderboards print them."""


@dataclass(frozen=True)
class Choice:
    estimator: Estimator
    label: str
    shown: str
    """The plugin's name, or the label where that is needed to tell variants apart."""
    stream: int
    cpus: float
    gpus: float


@contextmanager
def chosen(
    estimators: Any, settings: Mapping[str, Any], plugins: Iterable[Any], problem: type, seed: int
) -> Iterator[list[Choice]]:
    """In the order given. Plugin files can be imported for as long as the context lasts."""
    document = Document({})
    with load_plugins(document, [plugins] if isinstance(plugins, str | Path) else list(plugins)) as registry:
        entries = list(_entries(estimators))
        if not entries:
            raise InputError("name at least one estimator")
        grids = [read_grid(document, "estimator", i, entry, registry) for i, entry in enumerate(entries)]
        for grid in grids:
            if problem_type(grid.plugin) not in problem.__mro__:
                taken = getattr(problem_type(grid.plugin), "__name__", None)
                raise InputError(f"{grid.plugin.name} takes {taken} data, not {problem.__name__}")
        grids = _with_settings(grids, settings, registry)
        if sum(grid.size for grid in grids) > MAX_VARIANTS:
            raise InputError(f"the settings make more than the limit of {MAX_VARIANTS} estimator variants")
        choices = [choice for grid in grids for choice in _choices(grid, seed)]
        for i, choice in enumerate(choices):
            if any(choice.estimator == other.estimator or choice.label == other.label for other in choices[:i]):
                raise InputError(f"the estimator {choice.label} is given twice")
        uses = Counter(choice.shown for choice in choices)
        yield [choice if uses[choice.shown] == 1 else replace(choice, shown=choice.label) for choice in choices]


def _choices(grid: Grid, seed: int) -> Iterator[Choice]:
    """Nothing is stored, so unlike a sweep's methods these need no fingerprint, which takes longer than most fits."""
    cpus, gpus = grid.options.get("cpus", grid.plugin.cpus), grid.options.get("gpus", grid.plugin.gpus)
    if fault := resource_fault(cpus, gpus):
        raise grid.fault((), fault)
    name = str(grid.options.get("label", grid.plugin.name))
    for estimator in grid:
        assert isinstance(estimator, Estimator)
        label = label_of(name, parameters_of(estimator), estimator.model_fields_set)
        yield Choice(estimator, label, name, stream_of(seed, estimator, "estimator"), cpus, gpus)


def _entries(estimators: Any) -> Iterator[Any]:
    for entry in estimators if isinstance(estimators, list | tuple) else [estimators]:
        if not isinstance(entry, str):
            yield entry
        elif NAMED.sub("", entry):
            raise InputError(f"write an estimator as NAME or NAME(KEY=VALUE, ...), not {entry!r}")
        else:
            for name, inside in NAMED.findall(entry):
                yield {name: read_settings(re.split(r",(?=\s*\w+\s*=)", inside) if inside.strip() else ())}


def _with_settings(grids: list[Grid], settings: Mapping[str, Any], registry: Registry) -> list[Grid]:
    """`KEY` goes to every estimator that has such a parameter, and `NAME.KEY` to one. An entry's own come first."""
    grids = list(grids)
    for written in sorted(settings, key=lambda written: "." not in written):
        name, _, key = written.rpartition(".")
        named = [i for i, grid in enumerate(grids) if name in ("", grid.plugin.name) and grid.given is None]
        if not named:
            raise InputError(f"the setting {written!r} is for none of the estimators given by name")
        takers = [i for i in named if key in grids[i].plugin.model_fields]
        if not takers:
            raise InputError(unknown("parameter", key, {f for i in named for f in grids[i].plugin.model_fields}))
        for i in takers:
            grid = grids[i]
            added = read_grid(grid.document, "estimator", i, {grid.plugin: {key: settings[written]}}, registry)
            grids[i] = replace(grid, axes=added.axes | grid.axes)
    return grids
