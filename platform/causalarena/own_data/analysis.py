"""The function `estimate`: choosing the estimators, reading the table, and fitting them to it."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from causalarena.base import Estimator
from causalarena.errors import InputError, unknown
from causalarena.execution.options import RunOptions
from causalarena.own_data.bootstrap import Bootstrap
from causalarena.own_data.estimates import Estimates, report_of
from causalarena.own_data.fits import Choice, Dataset, fit_all
from causalarena.own_data.warned import collected_warnings
from causalarena.plugins.discovery import COMMON_OPTIONS, Registry, problem_type, takes_data
from causalarena.problems.base import Problem, Study, counted, listed
from causalarena.sweep.document import Document, read_settings, validate
from causalarena.sweep.entries import Grid, read_grid
from causalarena.sweep.grid import label_of, stream_of
from causalarena.sweep.loading import load_plugins
from causalarena.sweep.parameters import parameters_of
from causalarena.tables import Columns, Source, TableReader, column_name, read_roles
from causalarena.tables.formats import file_and_sheet
from causalarena_dashboards.data import save_table

logger = logging.getLogger(__name__)

MAX_VARIANTS = 100
NAMED = re.compile(r"\s*([^,()]+?)\s*(?:\(([^()]*)\))?\s*(?:,|$)")
"""A name, with settings in brackets as leaderboards print them."""


def estimate(
    problem: str | type[Problem] | Problem,
    table: Source,
    estimators: Any = None,
    *,
    columns: Columns | None = None,
    treated: Any = None,
    covariates: Iterable[str] = (),
    categorical: Iterable[str] = (),
    settings: Mapping[str, Any] | None = None,
    plugins: Iterable[Any] = (),
    by: Iterable[str] = (),
    level: float = 0.95,
    seed: int = 0,
    bootstrap: int = 0,
    workers: int | None = None,
    gpus: str = "auto",
    progress: bool = True,
    effects: str | Path | None = None,
    report: str | Path | None = None,
    **options: Any,
) -> Estimates:
    """Apply estimators to your own table.

    Args:
        problem: The kind of data: a problem's name, class or object.
        table: A DataFrame, or a file: text, Parquet, Excel, Stata, SPSS or SAS.
        estimators: Names, labels as a leaderboard prints them, objects or classes. By default, the problem's own.
        columns: Maps roles to columns. By default a role's column has the role's name.
        treated: Which of two named arms is treated, as in "drug". A mapping gives a value for each role.
        covariates: What to adjust for, in a list or between commas. "age^2" and "age:sex" are terms too.
        categorical: Further covariates, whose numbers are codes.
        settings: Parameters, for each estimator that has them. The key NAME.KEY sets one estimator's.
        plugins: Python files with problems and estimators of your own.
        by: Columns whose subgroups get rows of their own.
        level: The level of intervals.
        seed: Seeds the estimators and the resamples.
        bootstrap: The number of resamples of people, for estimates with no interval of their own.
        workers, gpus, progress: How the resamples run, as in `run`.
        effects: A CSV or Parquet file to write the individual effects to.
        report: An HTML file to write a report to.
        **options: The problem's own, which `describe(problem)` lists.

    >>> people = pd.DataFrame({"treated": [1, 1, 0, 0], "pred_pre": 0, "pred_post": 0, "y": [3, 5, 1, 2]})
    >>> estimate("before-after", people, "dim", columns={"outcome": "y"}).table.estimate.tolist()
    [2.5]
    """
    resampling = Bootstrap(bootstrap, level, seed, RunOptions(workers=workers, gpus=gpus), progress)
    effects_file, report_file = _output_files(table, effects, report)
    files = [plugins] if isinstance(plugins, str | Path) else list(plugins)
    with load_plugins(files) as registry, collected_warnings() as said:
        problem = _problem(problem, options, registry)
        estimators = problem.default_estimators if estimators is None else estimators
        choices = _choose(estimators, settings or {}, type(problem), seed, registry)
        reader = _reader(problem, table, columns, treated, covariates, categorical, by)
        study, dataset, units = _read(problem, reader)
        description = study.description
        unadjusted = [choice.label for choice in choices if not choice.estimator.uses_covariates]
        if reader.covariate_names and unadjusted:
            logger.warning("%s", caution := f"Not adjusted for the covariates: {', '.join(unadjusted)}.")
            description += f" {caution}"
        fits = fit_all(choices, dataset, seed, level)
        refits = resampling.run(dataset, fits)
        estimates = Estimates(dataset, description, units, fits, refits, resampling, [*map(reader.anonymous, said)])
        for caveat in estimates.caveats():
            if caveat not in estimates.warnings:
                logger.warning("%s", caveat)
        if effects_file and len(estimates.effects):
            save_table(estimates.effects, effects_file)
        elif effects_file:
            logger.warning("No estimator gave individual effects, so %s was not written.", effects_file.name)
        if report_file:
            page = report_of(estimates, reader.table.source, study.checks, map(reader.anonymous, said))
            report_file.write_text(page, encoding="utf-8")
    return estimates


def read_data(
    problem: str | type[Problem] | Problem,
    table: Source,
    *,
    columns: Columns | None = None,
    treated: Any = None,
    covariates: Iterable[str] = (),
    categorical: Iterable[str] = (),
    **options: Any,
) -> Any:
    """Return the data that `estimate` would give its estimators. Their rows need not be in the table's order.

    Args:
        problem, table, columns, treated, covariates, categorical, **options: As in `estimate`.

    >>> units = pd.DataFrame({"treatment": [1, 1, 0, 0], "outcome": [3, 5, 1, 2], "age": [40, 60, 40, 60]})
    >>> read_data("point", units, covariates="age").covariates.shape
    (4, 1)
    """
    problem = _problem(problem, options, Registry())
    return _read(problem, _reader(problem, table, columns, treated, covariates, categorical, ()))[0].data


def _reader(
    problem: Problem,
    table: Source,
    columns: Columns | None,
    treated: Any,
    covariates: Iterable[str],
    categorical: Iterable[str],
    by: Iterable[str],
) -> TableReader:
    codes = listed(categorical)
    cells, roles = read_roles(table, problem.roles, problem.optional_roles, columns, problem.layout)
    arms = _treated(treated, [*problem.roles, *problem.optional_roles])
    return TableReader(
        cells, roles, listed([*listed(covariates), *codes]), codes, listed(by), problem.covariate_roles, arms
    )


def _output_files(source: Source, *wanted: str | Path | None) -> list[Path | None]:
    """Check the files before any work starts, so that neither a long bootstrap nor the table itself can be lost."""
    table = file_and_sheet(source)[0] if isinstance(source, str | os.PathLike) else None
    files = [None if file is None else Path(os.path.expanduser(file)) for file in wanted]
    given = [file for file in files if file is not None]
    for file in given:
        if file.is_dir() or not file.parent.is_dir() or not os.access(file if file.exists() else file.parent, os.W_OK):
            raise InputError(f"cannot write {file}: name a file in a folder that exists and may be written to")
        if table and table.exists() and file.exists() and file.samefile(table):
            raise InputError(f"{file} is the table being read; choose another name")
    if len({file.resolve() for file in given}) < len(given):
        raise InputError(f"{given[0]} is given for two outputs")
    return files


def _problem(given: Any, options: Mapping[str, Any], registry: Registry) -> Problem:
    plugin: Any = read_grid(Document({}), "problem", 0, given, registry).plugin
    if isinstance(given, Problem):
        if options:
            raise InputError(f"set {min(options)} on the problem's object, or name its class instead")
        return given
    return validate(plugin, options, "option", lambda _, fault: InputError(f"{plugin.name}: {fault}"), COMMON_OPTIONS)


def _treated(given: Any, roles: list[str]) -> dict[str, str]:
    """Read VALUE and ROLE=VALUE, alone or in a list, or a mapping. A value for no particular role has the key ""."""
    if isinstance(given, Mapping):
        if strange := [role for role in given if role not in roles]:
            raise InputError(unknown("role", strange[0], roles))
        return {role: str(value).strip() for role, value in given.items()}
    arms: dict[str, str] = {}
    for text in map(str, () if given is None else given if isinstance(given, list | tuple) else [given]):
        role, equals, value = text.partition("=")
        role, value = (column_name(role), value) if equals and column_name(role) in roles else ("", text)
        if arms.setdefault(role, value.strip()) != value.strip():
            raise InputError(f"both {arms[role]!r} and {value!r} are given as treated; give one for each role")
    return arms


def _read(problem: Problem, reader: TableReader) -> tuple[Study, Dataset, pd.DataFrame]:
    """Read the table, and fill in what the problem leaves to the defaults. Also name the units for the user."""
    study = read if isinstance(read := problem.read(reader), Study) else Study(read)
    if reader.covariate_names and not reader.gave_covariates:
        raise InputError(f"the problem {problem.name} takes no covariates")
    for role in reader.treated.keys() - reader.named_arms.values():
        value = reader.treated[role]
        if role:
            raise InputError(f"--treated {role}={value} has no use: no column is read as yes or no for that role")
        raise InputError(f"no column of arms holds {value!r}; check it, or name the role, as in --treated ROLE={value}")
    if type(problem).resample is Problem.resample:  # which takes each row for a person
        reader.require_one_row_each()
    rows = np.arange(len(reader.table)) if study.rows is None else study.rows
    subgroups = reader.subgroups() if study.subgroups is None else study.subgroups
    places = rows[: study.units]
    dataset = Dataset(problem, study.data, len(rows), len(places), {key: mask[rows] for key, mask in subgroups.items()})
    ids = {"id": reader.written_ids.array[places]} if "id" in reader.roles else {}
    units = pd.DataFrame({"row": reader.table.cells.index[places], **ids, **study.labels})
    units.index = places if study.list_as_table else units.index
    plain = f"{counted(len(rows), 'row')}. Covariates: {', '.join(reader.covariate_names) or 'none'}."
    return replace(study, description=study.description or plain), dataset, units


def _choose(
    estimators: Any, settings: Mapping[str, Any], problem: type[Problem], seed: int, registry: Registry
) -> list[Choice]:
    """Build the estimators that the user named, in that order."""
    grids = [read_grid(Document({}), "estimator", i, entry, registry) for i, entry in enumerate(_entries(estimators))]
    if not grids:
        raise InputError("name at least one estimator")
    for grid in grids:
        if not takes_data(grid.plugin, problem):
            taken, given = (getattr(problem_type(plugin), "__name__", None) for plugin in (grid.plugin, problem))
            raise InputError(f"{grid.plugin.name} takes {taken} data, not {given}")
    grids = _with_settings(grids, settings, registry)
    if sum(grid.size for grid in grids) > MAX_VARIANTS:
        raise InputError(f"the settings make more than the limit of {MAX_VARIANTS} estimator variants")
    choices = [choice for grid in grids for choice in _choices(grid, seed)]
    for i, choice in enumerate(choices):
        if any(choice.estimator == other.estimator or choice.label == other.label for other in choices[:i]):
            raise InputError(f"the estimator {choice.label} is given twice")
    uses = Counter(choice.shown for choice in choices)
    return [choice if uses[choice.shown] == 1 else replace(choice, shown=choice.label) for choice in choices]


def _choices(grid: Grid, seed: int) -> Iterator[Choice]:
    """Expand a grid. Nothing is stored, so these need no fingerprint, which takes longer than most fits."""
    if "only" in grid.options:
        raise grid.fault((), "`only` chooses among a sweep's cells, so it has no meaning here")
    cpus, gpus = grid.resources()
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
    """Give `KEY` to every estimator with that parameter, and `NAME.KEY` to one. An entry's own settings win."""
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
