"""The function `search`: sharing out the budget, running the rounds, and confirming the worst cells."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from causalarena.errors import InputError, unknown
from causalarena.execution.executors import Executor, executor_for
from causalarena.execution.kept import is_folder, save_copies, save_once, stored_once, with_copies
from causalarena.execution.options import split_options, takes_options
from causalarena.execution.progress import progress_bar
from causalarena.execution.repeats import mark_unrepeatable
from causalarena.execution.reuse import variants_named
from causalarena.execution.run import JOB_RECORD, SweepSource, job_advice, with_views
from causalarena.execution.search.fitting import Fitter, Request, with_cells
from causalarena.execution.search.losses import COMPARED_ON, LOSSES, Loss, PerFit
from causalarena.execution.search.space import Place, Space
from causalarena.execution.search.team import Team, subjects_of
from causalarena.records import Design, Finding, Search
from causalarena.results.results import Results
from causalarena.results.searched import ranked_by, search_of
from causalarena.results.store import Store
from causalarena.results.tracking import check_tracking_uri
from causalarena.sweep.entries import entry_text
from causalarena.sweep.loading import Sweep, load_for_search

USUAL_FITS, FEWEST_FITS, MOST_FITS = 10_000, 20, 1_000_000
"""How many fits an estimator gets for searching, besides those for confirming. The fewest are for each row."""
TESTED_CELLS = 32

logger = logging.getLogger(__name__)


@takes_options()
def search(
    sweep: SweepSource = None,
    *,
    measure: str = "coverage",
    budget: int | None = None,
    by: str | None = None,
    **keywords: Any,
) -> Results:
    """Look over a sweep's ranges for each estimator's worst cell, and confirm it on replicates that were not searched.

    Args:
        sweep: A sweep file, or a mapping with a sweep file's keys. Its `replicates` are those that confirm.
        measure: "coverage" looks for the lowest, "bias" for the largest, "failure_rate" for the most failures, and
            "gap" for the greatest loss to a rival.
        budget: The most fits for each estimator, including those that confirm. By default, 10,000 besides those.
        by: What a gap is measured in: "interval_score", "rmse", "mae" or "width". By default it is the first, or the
            second if some estimator gives no intervals.
        {options}
        **keywords: Keys of a sweep file, as for `run`. The results folder is results/NAME-search by default.

    >>> scenarios = [{"snaftm": {"n": {"from": 300, "to": 600}}}]
    >>> found = search(scenarios=scenarios, estimators=["cox"], replicates=5, budget=30, workers=0, tracking=False)
    >>> found.worst()[["label", "estimand", "replicates"]].values.tolist()
    [['cox', 'log_hazard_ratio', 5]]
    """
    options, settings = split_options(keywords)
    _check_request(sweep, measure, budget, by)
    if options.tracking_uri is not None:
        check_tracking_uri(options.tracking_uri)
    with load_for_search(sweep, settings) as (loaded, grids, expansion):
        design = replace(loaded.design, stops=[])  # Under a precision target, its `max` confirms.
        list(variants_named(design, options.redo))
        if len(design.cells) == 1 and not any(grid.ranges or grid.lists for grid in grids):
            raise InputError("the sweep has only one cell; give a scenario a range, as in {n: {from: 50, to: 500}}")
        space, loss = Space(grids, expansion), LOSSES[measure](design, by)
        budgets = _budgets(design, loss, budget)
        store = Store(Path("results", f"{design.name}-search") if options.out is None else options.out)
        loaded = with_copies(replace(loaded, design=replace(design, search=Search(measure, by))))
        loaded = replace(loaded, once={} if options.redo else stored_once(store, design))
        with store.writing():
            if (store.folder / JOB_RECORD).exists():
                raise InputError(f"{store} waits for a submitted job. {job_advice(store)}")
            teams = [Team(methods, design, space, loss, fits) for methods, fits in budgets.items()]
            most = sum(len(methods) * (fits + _to_confirm(design, methods)) for methods, fits in budgets.items())
            logger.info("%s: searching with up to %s fits", design.name, f"{most:,}")
            with store.uploading_in_background(), executor_for(loaded, options) as executor:
                ran = _search(loaded, teams, space, loss, store, executor, most)
            return with_views(store, ran, options, loaded.measures)


def _check_request(sweep: SweepSource, measure: str, budget: int | None, by: str | None) -> None:
    if is_folder(sweep):
        raise InputError(
            f"{sweep} is a results folder, which keeps no ranges. Search the sweep file, with --out {sweep}"
        )
    if measure not in LOSSES:
        raise InputError(unknown("measure to search on", measure, LOSSES))
    if by is not None and not LOSSES[measure].needs_rivals:
        raise InputError("`by` says what a gap is measured in, so it needs the measure gap")
    if by is not None and by not in COMPARED_ON:
        raise InputError(unknown("measure for a gap", by, COMPARED_ON))
    if budget is not None and not (isinstance(budget, Integral) and 0 < budget <= MOST_FITS):
        raise InputError(f"the budget must be a whole number of fits from 1 to {MOST_FITS:,}, not {budget!r}")


def _to_confirm(design: Design, methods: Sequence[int]) -> int:
    return len(subjects_of(design, methods)) * design.replicates


def _budgets(design: Design, loss: Loss, budget: int | None) -> dict[tuple[int, ...], int]:
    """Return the methods of each team, and how many fits each of them has for searching."""
    every = tuple(range(len(design.methods)))
    if loss.needs_rivals:
        pairs = [(i, name) for i, _, estimands in design.pairs() for name in estimands]
        if len(set(pairs)) == len(pairs):
            raise InputError(
                "a gap is a loss to a rival, so it needs two estimators with a scenario and estimand in common"
            )
    teams = [every] if loss.needs_rivals else [(j,) for j in every]
    rows = max(len(subjects_of(design, methods)) for methods in teams)
    if budget is not None and budget < (least := rows * (design.replicates + FEWEST_FITS)):
        raise InputError(
            f"a budget of {budget:,} fits is too small: each estimator needs {design.replicates:,} to confirm a worst "
            f"cell{f', {rows:,} times over,' * (rows > 1)} and more to search. Raise it to at least {least:,}, or "
            "lower the replicates."
        )
    return {methods: USUAL_FITS if budget is None else int(budget) - _to_confirm(design, methods) for methods in teams}


def _search(
    sweep: Sweep, teams: list[Team], space: Space, loss: Loss, store: Store, executor: Executor, most: int
) -> int:
    """Run the teams' rounds side by side, store the findings, and return the number of fits that had to run."""
    examples, rounds = list(map(Place, sweep.design.cells, sweep.cells)), [team.next_round() for team in teams]
    sample = [*(request.place for some in rounds for request in some[:TESTED_CELLS]), *_earlier_worst(store, space)]
    with progress_bar(most, executor.options.progress) as advance:
        fitter = Fitter(sweep, _distinct([*sample, *examples]), store, executor, advance)
        while requests := [request for some in rounds for request in some]:
            rows = fitter.rows(requests)
            loss.settle(rows)
            space.note_failures(rows)
            for team in teams:
                team.learn(rows)
            rounds = [team.next_round() for team in teams]
        confirming = _confirming(fitter.sweep, teams, examples, loss)
        design = confirming.design
        places = list(map(Place, design.cells, confirming.cells))
        rows = fitter.rows([Request(places[i], j, range(design.replicates)) for i, j, _ in design.pairs()])
        loss.settle(rows)  # The scenarios may have rejected every point before these.
        advance(0, 0, fitter.asked - most)

    seconds = sum(outcome.seconds for outcome in fitter.outcomes)
    design = mark_unrepeatable(confirming, fitter.outcomes, seconds, executor).design
    design = replace(design, search=replace(search_of(design), by=loss.by))
    found = replace(
        search_of(design),
        findings=list(_judged(Results(design, store.fits(design), []), teams)),
        notes=[*space.notes(), *(note for team in teams for note in team.notes())],
        fits=sum(team.fits.total() for team in teams),
    )
    save_once(store, executor.computed)
    save_copies(sweep, store, with_versions=False)
    fitter.save_tried()
    store.save_design(replace(design, search=found))
    return fitter.ran


def _distinct(places: Sequence[Place]) -> list[Place]:
    return list({place.cell.key: place for place in places}.values())


def _earlier_worst(store: Store, space: Space) -> Iterator[Place]:
    """Yield the cells that the folder's last search found, since that is where an estimator is likely to be mended."""
    saved = store.saved_design()
    for entry, *shares in (f.position for f in (saved.search.findings if saved and saved.search else ()) if f.position):
        fits_the_sweep = entry < len(space.grids) and len(shares) >= len(space.axes[int(entry)])
        if fits_the_sweep and (place := space.apart().at(int(entry), np.array(shares))):
            yield place


def _confirming(sweep: Sweep, teams: list[Team], examples: list[Place], loss: Loss) -> Sweep:
    """Return the sweep of the worst cells, whose findings are yet to be judged."""
    found = [each for team in teams for each in team.worst_cells(examples)]
    places = _distinct([place for _, place in found])
    keys = [place.cell.key for place in places]
    findings = [
        replace(finding, cell=keys.index(cell.key), entry=entry_text(cell.scenario, variant))
        for finding, (variant, cell) in found
    ]
    return with_cells(sweep, places, search=Search(loss.name, loss.by, findings))


def _judged(results: Results, teams: list[Team]) -> Iterator[Finding]:
    design, rows = results.design, results._rows
    rankings = results._rankings(ranked_by(design, results._scores))
    board, pairs = (table.set_index(["cell", "method", "estimand"]) for table in (rankings.board, rankings.pairs))
    for finding in search_of(design).findings:
        key = finding.cell, finding.method, finding.estimand
        unseen = PerFit(rows[rows.cell == finding.cell], design, range(design.replicates))
        team = next(team for team in teams if finding.method in team.methods)
        yield team.judged(finding, board.loc[key], pairs[pairs.index.isin([key])], unseen)
