"""Finding one stored fit, rebuilding its plugins, and running it again in this process as a worker would."""

import bdb
import logging
import os
import pdb
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import chain, combinations, islice
from pathlib import Path
from typing import Any

import pandas as pd

from causalarena.base import Plugin
from causalarena.errors import InputError, unknown
from causalarena.execution.blocks import Block, CellMethod
from causalarena.execution.kept import copy_of, kept_class, kept_code, stored_once
from causalarena.execution.once import OnceConfig
from causalarena.execution.placement import visible_gpus
from causalarena.execution.task import Draw, RunConfig, Task, Watch
from causalarena.plugins.answers import BadAnswer, Failure, own_copy
from causalarena.plugins.calls import Caller
from causalarena.plugins.discovery import Registry
from causalarena.plugins.exchange import tables_of
from causalarena.plugins.fingerprint import fingerprint
from causalarena.plugins.hashing import RELOCATED
from causalarena.plugins.shipping import Input, relocating
from causalarena.records import UNFINISHED, Design, Kept, Row, Variant
from causalarena.results.store import Store
from causalarena.sweep.grid import Cell, Method, hash_of, with_inputs
from causalarena.sweep.loading import load_plugins
from causalarena.sweep.parameters import parameters_of, parts_of, paths_in, rebuilt, with_paths
from causalarena_dashboards.data import save_table

SHOWN = ["estimand", "status", "estimate", "se", "lower", "upper", "truth", "p_value", "message"]
FATAL = ("timeout", "crashed")
MOST_GUESSES = 100_000

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoredFit:
    design: Design
    cell: Variant
    method: Variant
    replicate: int
    rows: pd.DataFrame
    """The fit has a row for each estimand."""

    def options(self) -> list[str]:
        """Return the options of the command `replay` that single this fit out."""
        scenario, estimator = _handle(self.cell, self.design.cells), _handle(self.method, self.design.methods)
        return ["--scenario", scenario, "--estimator", estimator, "--replicate", str(self.replicate)]


@dataclass(frozen=True)
class Replay:
    fit: pd.DataFrame
    """The new fit, with a row for each estimand."""
    stored: pd.DataFrame
    data: Any
    error: BaseException | None
    """What the scenario or the estimator raised, with its traceback."""
    differences: list[str]
    """How the code, the data or the device differ from those of the stored fit."""

    @property
    def failed(self) -> bool:
        return bool(self.fit.status.isin(UNFINISHED).any())


def replay(
    folder: str | Path,
    *,
    scenario: str | None = None,
    estimator: str | None = None,
    replicate: int | None = None,
    plugins: Sequence[Any] = (),
    save: str | Path | None = None,
    debug: bool = False,
) -> Replay:
    """Run one stored fit again in this process, with its data and seeds and today's code. Nothing is stored.

    Args:
        folder: A results folder.
        scenario, estimator, replicate: Which fit, by names or labels. Of several, the first that failed is taken.
        plugins: Files, classes or objects that the folder cannot find by itself.
        save: A .csv or .parquet file to write the data to.
        debug: Open pdb where the fit raises, or else at its first line.

    >>> again = replay("results/example", estimator="cox", replicate=3)
    >>> again.fit.estimate.equals(again.stored.estimate)
    True
    """
    destination = None if save is None else check_destination(save)
    stored = find_fit(folder, scenario, estimator, replicate)
    objects = [plugin for plugin in plugins if isinstance(plugin, Plugin)]
    sources = [type(plugin) if isinstance(plugin, Plugin) else plugin for plugin in plugins]
    store, kept = Store(folder), stored.design.kept
    variants = {"scenario": stored.cell, "estimator": stored.method}
    files = plugin_files(stored.design, Path(os.path.expanduser(folder)), sources)
    with ExitStack() as stack:
        registry = stack.enter_context(load_plugins([*sources, *files]))
        lacking = [f"{kind} {v.name}" for kind, v in variants.items() if v.name not in registry.names(kind)]
        if kept and lacking and kept.classes.keys() >= set(lacking):
            stack.close()
            named = {Path(file).name for file in sources if isinstance(file, str | Path)}
            stack.enter_context(kept_code(store, kept))
            files = [store.folder / file for file in kept.plugins if Path(file).name not in named]
            registry = stack.enter_context(load_plugins([*sources, *files]))
            for kind in (kind for kind, variant in variants.items() if variant.name not in registry.names(kind)):
                registry.add(kept_class(store, kept, kind, variants[kind].name))
        for file in files:
            logger.info("Plugins from %s", file)
        places = input_places(store, kept) if kept else {}
        pair = [rebuild(kind, variant, registry, objects, places) for kind, variant in variants.items()]
        inputs = {given: Input.read(given, places.get(given)) for given in paths_in(pair)}
        stack.enter_context(relocating(inputs.values()))
        logger.info("Replicate %d of %s, fitted by %s", stored.replicate, stored.cell.label, stored.method.label)
        once = OnceConfig(stored=stored_once(store, stored.design))
        return _Replaying(stored, pair, inputs, once, destination).replay(debug)


class _Replaying(Task):
    def __init__(
        self, stored: StoredFit, pair: list[Any], inputs: dict[Path, Input], once: OnceConfig, destination: Path | None
    ) -> None:
        design, self.stored, self.destination = stored.design, stored, destination
        self.error: BaseException | None = None
        self.draw = Draw(stored.replicate)
        self.differences: list[str] = []
        codes = [with_inputs(fingerprint(*parts_of(plugin)).code, plugin, inputs) for plugin in pair]
        scenario, estimator = pair
        for variant, code in zip((stored.cell, stored.method), codes, strict=True):
            if code != variant.code:
                self.differs(f"The code of {variant.name} has changed since the stored fit.")
        on_gpu = bool((stored.rows.device == "cuda").any())
        device = "cuda" if (on_gpu or scenario.gpus) and visible_gpus() else "cpu"
        if on_gpu and device == "cpu":
            self.differs("The stored fit ran on a GPU, and this one runs on the CPU.")
        super().__init__(RunConfig(design.seed, design.level, once=once), Watch(), device)

        stream = stored_stream("scenario", stored.cell, scenario, design)
        self.cell = Cell(with_paths(scenario, RELOCATED), stored.cell.key, stream, codes[0])
        stream = stored_stream("estimator", stored.method, estimator, design)
        estimator = with_paths(estimator, RELOCATED)
        self.method = Method(estimator, stored.method.key, stream, estimator.cpus, float(on_gpu), codes[1])

    def differs(self, how: str) -> None:
        logger.warning("%s", how)
        self.differences.append(how)

    def replay(self, debug: bool) -> Replay:
        replicate, status = self.stored.replicate, min(self.stored.rows.status, key=lambda each: each not in FATAL)
        cells = ((self.cell, (CellMethod(self.method, tuple(self.stored.rows.estimand)),)),)
        self.steps_in = debug and status in FATAL
        if status in FATAL and not debug:
            logger.warning("The stored fit ended as %r, so this one may hang or end this process.", status)
        self.run([Block(cells, range(replicate, replicate + 1), self.method.cpus, self.method.gpus, stack=1)])
        if debug and self.error:
            logger.warning("%s: %s", type(self.error).__name__, self.error)
            pdb.post_mortem(self.error.__traceback__)
        elif debug and not self.steps_in and not self.draw.failure:
            self.step_in()
        fit = pd.DataFrame(self.builder.rows, columns=Row._fields)[SHOWN]
        fit = fit.astype(dict.fromkeys(SHOWN[2:-1], float))
        stored = self.stored.rows[SHOWN].astype(dict.fromkeys(("estimand", "status", "message"), object))
        return Replay(fit, stored.reset_index(drop=True), self.draw.data, self.error, self.differences)

    def simulate(self, *arguments: Any) -> Draw:
        """Compare and save the data now, since the fit that follows may never return."""
        self.draw = super().simulate(*arguments)
        before = self.stored.rows.data_hash.dropna()
        if self.draw.failure:
            if self.destination:
                logger.warning("The scenario gave no data to save.")
            return self.draw
        if not before.empty and before.iloc[0] == self.draw.data_hash:
            logger.info("The data are those of the stored fit (hash %s).", self.draw.data_hash)
        elif not before.empty:
            self.differs(
                f"The data differ from the stored fit's: their hash is {self.draw.data_hash}, not {before.iloc[0]}."
            )
        if self.destination:
            save_data(self.draw.data, self.destination)
            logger.info("The data are saved in %s.", self.destination)
        if self.steps_in and not self.step_in():
            raise KeyboardInterrupt
        return self.draw

    def failure(self, error: BaseException, *place: Any) -> Failure:
        failure = super().failure(error, *place)
        self.error = None if isinstance(error, BadAnswer) or failure[0] == "not_applicable" else error
        return failure

    def step_in(self) -> bool:
        """Stop at the estimator's first line, and say whether the user let it finish."""
        context = self.context(self.cell.stream ^ self.method.stream, self.stored.replicate, self.method.gpus)
        with suppress(bdb.BdbQuit), Caller() as caller:
            arguments = (self.method.estimator.estimate, own_copy(self.draw.data), context)
            return caller.call([context], pdb.runcall, *arguments).unwrap() is not None
        return False


def _handle(variant: Variant, variants: list[Variant]) -> str:
    """Return the first of the variant's name, label and key that no other variant has."""
    handles = (variant.name, variant.label, variant.key)
    return next(handle for handle in handles if [variants[i] for i in _named("", handle, variants)] == [variant])


def _named(kind: str, handle: str | None, variants: list[Variant]) -> list[int]:
    for field in ("label", "name", "key"):
        if found := [i for i, variant in enumerate(variants) if handle in (None, getattr(variant, field))]:
            return found
    raise InputError(unknown(kind, handle, {name for variant in variants for name in (variant.name, variant.label)}))


def find_fit(folder: str | Path, scenario: str | None, estimator: str | None, replicate: int | None) -> StoredFit:
    """Return the one fit that these describe, or else the first that failed among those that they do."""
    store = Store(folder)
    design = store.design()
    cells, methods = _named("scenario", scenario, design.cells), _named("estimator", estimator, design.methods)
    rows = store.fits(design)
    rows = rows[rows.cell.isin(cells) & rows.method.isin(methods)]
    if rows.empty:
        raise InputError(
            f"{store.folder} holds no fit of {estimator or 'any estimator'} on {scenario or 'any scenario'}"
        )
    if replicate is not None:
        if not (rows.replicate == replicate).any():
            raise InputError(f"replicate {replicate} is not stored; they run from 0 to {rows.replicate.max()}")
        rows = rows[rows.replicate == replicate]
    position = ["cell", "method", "replicate"]
    if (failed := rows[rows.status.isin(UNFINISHED)]).empty:
        for option, column, variants in (("scenario", "cell", design.cells), ("estimator", "method", design.methods)):
            if len(left := sorted(rows[column].unique())) > 1:
                choices = ", ".join(_handle(variants[i], variants) for i in left[:10]) + ", ..." * (len(left) > 10)
                raise InputError(f"none of those fits failed, so choose one with --{option}: {choices}")
        if rows.replicate.nunique() > 1:
            raise InputError("none of those fits failed, so choose one with --replicate")
    cell, method, chosen = (rows if failed.empty else failed).sort_values(position)[position].iloc[0]
    rows = rows[(rows[position] == [cell, method, chosen]).all(axis=1)]
    return StoredFit(design, design.cells[cell], design.methods[method], int(chosen), rows)


def plugin_files(design: Design, folder: Path, given: Sequence[Any]) -> list[Path]:
    """Find the sweep's plugin files that `given` does not replace. If they have moved, look near the results."""
    replaced = {Path(file).name for file in given if isinstance(file, str | Path)}
    folder = folder.resolve()
    found = []
    for recorded in map(Path, design.plugins):
        nearby = (above / name for above in folder.parents[:2] for name in _tails(recorded))
        places = chain([recorded], nearby)
        if recorded.name not in replaced and (file := next(filter(os.path.isfile, places), None)):
            found.append(file)
    return found


def _tails(path: Path) -> list[Path]:
    return [Path(*path.parts[start:]) for start in range(1, len(path.parts))]


def input_places(store: Store, kept: Kept) -> dict[Path, Path]:
    """Find each input file where the sweep had it, or else among the folder's copies."""
    places = {}
    for given, each in kept.inputs.items():
        if Path(each.original).exists() or not each.copy:
            places[Path(given)] = Path(each.original)
        else:
            for name in (name for name in kept.files if Path(name).is_relative_to(each.copy)):
                store.fetch_one(name)
            places[Path(given)] = copy_of(store, given, each)
    return {given: place for given, place in places.items() if place.exists()}


def rebuild(
    kind: str, variant: Variant, registry: Registry, objects: Sequence[Plugin], places: Mapping[Path, Path]
) -> Any:
    """Build the plugin with the stored parameters. A parameter that it has gained since takes its default."""
    for given in objects:
        if given.name == variant.name and parameters_of(given) == variant.parameters:
            return given
    if variant.name not in registry.names(kind):
        raise InputError(
            f"the {kind} {variant.name!r} is neither installed nor in a plugin file that can be found. Name its file "
            "with --plugins, or from Python pass its class in plugins=[...]"
        )
    advice = "From Python, pass the object itself in plugins=[...]"
    return rebuilt(registry.find(kind, variant.name), variant, places, advice)


def stored_stream(kind: str, variant: Variant, plugin: Plugin, design: Design) -> int:
    """Return the number that seeded the stored fits.

    For a folder from before 0.3.0, which lacks it, this finds the one that the key was made from. A stream leaves
    out the parameters that were then at their defaults, so each subset of them is tried, the likeliest first.
    """
    if variant.stream:
        return int(variant.stream, 16)
    now = parameters_of(plugin, exclude_defaults=True)
    names = list(variant.parameters)
    guesses = (moved for count in range(len(names) + 1) for moved in combinations(names, count))
    for moved in islice(guesses, MOST_GUESSES):
        seeded = {name: now.get(name, variant.parameters[name]) for name in names if (name in now) != (name in moved)}
        stream = int(hash_of(design.seed, kind, variant.name, seeded), 16)
        if hash_of(stream, design.level, variant.parameters, variant.code)[:16] == variant.key:
            return stream
    raise InputError(f"the seed of {variant.label} cannot be recovered, as its defaults have changed; restore them")


def check_destination(path: str | Path) -> Path:
    file = Path(os.path.expanduser(path))
    if file.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"the file to save to must end in .csv or .parquet, and {file} does not")
    if file.exists():
        raise InputError(f"{file} exists; remove it or choose another name")
    if not file.parent.is_dir():
        raise InputError(f"there is no folder {file.parent}")
    return file


def save_data(data: Any, file: Path) -> None:
    try:
        table = _as_one({name: pd.DataFrame(columns) for name, columns in tables_of(data).items()})
    except (TypeError, ValueError) as error:
        raise InputError(f"the data cannot be saved: {error}. From Python, replay(...).data holds them") from None
    save_table(table, file)


def _as_one(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Join tables side by side if they have equal lengths and distinct columns, or else stack them."""
    columns = [column for table in tables.values() for column in table]
    if len({len(table) for table in tables.values()}) == 1 and len(set(columns)) == len(columns):
        return pd.concat(tables.values(), axis=1)
    return pd.concat(tables, names=["table", None]).reset_index("table").reset_index(drop=True)
