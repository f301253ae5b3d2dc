"""Deciding which stored fits are still what their plugins would give.

A key covers a plugin's parameters, code and input files, but no reading of code can find all that a result
depends on. So a few stored fits are repeated before any is reused. A cell or method whose fits no longer repeat
gets a new revision of its key, such as "KEY.1". Its old rows stay, and count again if they come to repeat again,
unless the user has had them redone since, which a revision such as "KEY.2r" records.
"""

import json
import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from causalarena.errors import InputError, unknown
from causalarena.execution import repeats
from causalarena.execution.executors import Executor
from causalarena.execution.repeats import FIT, RAISED, differs, gaps, side_by_side
from causalarena.plugins.modules import installed_version
from causalarena.records import Design, Variant
from causalarena.results.store import IDENTITY, Store, rows_of
from causalarena.sweep.loading import Sweep

FEWEST_REPLICATES = 16
"""The sample may take this many fits of each method in each cell, and more where there are few of those."""
NOISE_FACTOR = 10
"""A method that does not repeat has changed if its stored fits are this many times further off than its repeats."""
REDONE = "r"

logger = logging.getLogger(__name__)


class Reuse:
    """Finds the keys under which a folder's fits hold, and the stored failures that would not recur."""

    def __init__(self, sweep: Sweep, store: Store, executor: Executor, redo: Collection[str]) -> None:
        self._executor, self._rows = executor, store.read_rows()
        self._revisions: dict[str, set[str]] = defaultdict(set)
        for key in {*self._rows.cell.unique(), *self._rows.method.unique()}:
            self._revisions[_base(key)].add(key)
        self._rejected: set[str] = set()
        self.resolved: set[tuple[str, str]] = set()
        """For each kind of failure that is to run again, its status and the name of its plugin."""
        sweep = self._resumed(sweep, store.saved_design())
        self.sweep = sweep.with_variants(
            {each.key: self.renewed(each, is_redone=True) for each in variants_named(sweep.design, redo)}
        )
        while self._has_changed():
            pass  # The next sample is of the fits that are left.
        del self._rows

    def _resumed(self, sweep: Sweep, saved: Design | None) -> Sweep:
        """Take up each key at the revision that the folder last showed, or else at its latest."""
        shown = {_base(variant.key): variant for variant in (saved.variants if saved else ())}
        changed = {}
        for variant in sweep.design.variants:
            if last := shown.get(variant.key):
                changed[variant.key] = replace(variant, key=last.key, unrepeatable=last.unrepeatable)
            elif variant.key in self._revisions:
                changed[variant.key] = replace(variant, key=max(self._revisions[variant.key], key=_number))
        return sweep.with_variants(changed)

    def renewed(self, variant: Variant, is_redone: bool = False) -> Variant:
        """Return the variant at a revision under which no fit is stored."""
        base, mark = _base(variant.key), REDONE * is_redone
        number = 1 + max(map(_number, self._revisions[base]), default=-1)
        return replace(variant, key=f"{base}.{number}{mark}" if number else base, unrepeatable=False)

    def _has_changed(self) -> bool:
        """Repeat a sample of the fits that would be reused, and return whether any key had to change."""
        sweep, design, executor = self.sweep, self.sweep.design, self._executor
        if self._rows.empty or (stored := rows_of(self._rows, design)).empty:
            return False
        fits, sample, others = self._sample(stored)
        simulations = [repeats.simulation_of(sweep.cells[i], r) for i, r in others[["cell", "replicate"]].to_numpy()]
        outcomes = executor.quickest().try_out([repeats.blocks_for(sweep, sample) + simulations])
        now = repeats.rows_from(outcomes, design)
        both = side_by_side(stored, now)
        agreed = pd.MultiIndex.from_frame(both[FIT]).difference(pd.MultiIndex.from_frame(both[differs(both)][FIT]))
        disagreeing = sample[~pd.MultiIndex.from_frame(sample[FIT]).isin(agreed)]

        # Data may hash differently only because of another CPU, or in a column that some methods ignore. So each
        # method is fitted to the other data once, however long that takes.
        summaries = {(each.cell, each.replicate): each for outcome in outcomes for each in outcome.summaries}
        simulated = [summaries.get((design.cells[i].key, r)) for i, r in others[["cell", "replicate"]].to_numpy()]
        is_other = [
            not (each and each.agrees_with(row)) for each, row in zip(simulated, others.itertuples(), strict=True)
        ]
        rehashed = both[(both.status == "ok") & (both.data_hash != both.data_hash_now)]
        places = pd.concat([others.loc[is_other, FIT], rehashed[FIT]])[["cell", "replicate"]].drop_duplicates()
        due = fits.merge(places).sort_values("cost").drop_duplicates(["scenario", "method"])
        due = due[~pd.MultiIndex.from_frame(due[FIT]).isin(pd.MultiIndex.from_frame(sample[FIT]))]
        if len(disagreeing) or len(due):
            first, second = repeats.run_twice(
                sweep, disagreeing, executor.quickest() if disagreeing.marked.all() else executor
            )
            self.sweep = repeats.marked(sweep, earlier := pd.concat([now, second]), first)
            further = repeats.rows_from(executor.try_out([repeats.blocks_for(sweep, due)]), design)
            now = pd.concat([first, further, now]).drop_duplicates(IDENTITY)
            if self._revise(
                _beyond_noise(side_by_side(stored, now), side_by_side(earlier, first), self.sweep.design), now
            ):
                return True
        _report(design, stored, now, executor.is_local)
        return False

    def _sample(self, stored: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
        """Return the fits that could be repeated, those chosen, and one of each other cell whose data are to be."""
        design, seconds = self.sweep.design, repeats.budget(stored.seconds.sum() + stored.simulation_seconds.sum())
        most = max(FEWEST_REPLICATES, repeats.MOST_FITS // (len(design.cells) * len(design.methods)))
        fits = repeats.candidates(self.sweep, stored, self._executor, ["cell", "method", "cause"], most)
        fits = fits.assign(scenario=_names(design.cells)[fits.cell], marked=_marks(design)[fits.method])
        sample = repeats.affordable(fits, seconds, [["method", "scenario", "cause"], ["cell"], ["cell", "method"]])
        slow = repeats.affordable(
            fits[~fits.method.isin(sample.method)].sort_values("cost").drop_duplicates("method"),
            repeats.MOST_BUDGET,
            [["method"]],
        )
        sample = pd.concat([sample, slow])
        others = fits[~fits.cell.isin(sample.cell) & (fits.status == "ok")].sort_values(["marked", "cost", "priority"])
        others = others.drop_duplicates("cell").sort_values("simulation", kind="stable")
        others = others.iloc[np.argsort(others.groupby("scenario").cumcount(), kind="stable")]
        return fits, sample, others[2 * others.simulation.cumsum() <= seconds].head(repeats.MOST_FITS)

    def _revise(self, both: pd.DataFrame, now: pd.DataFrame) -> bool:
        """Give other keys to the cells and methods whose repeats differ, and return whether there were any."""
        design, failed = self.sweep.design, both.status.isin(RAISED)
        if self.sweep.from_folder and len(broken := both[(both.status == "ok") & both.status_now.isin(RAISED)]):
            row = broken.iloc[0]
            raise InputError(
                f"a stored fit of {design.methods[row.method].label} on {design.cells[row.cell].label} fails with the "
                f"sources that the folder kept ({_brief(row.message_now)}), so nothing was changed. It may need a "
                "library, or a file that no parameter of the type Path names."
            )
        other_data = (both.data_hash != both.data_hash_now) | gaps(both).truth
        in_cell = (both.status == "scenario_error") | (other_data & ~failed)
        both = both.assign(differs=both.differs & (in_cell | ~both.is_noise))
        changed: dict[str, Variant] = {}
        for kind, variants, blamed in (("cell", design.cells, in_cell), ("method", design.methods, ~in_cell)):
            for place, found in both[both.differs & blamed].groupby(kind):
                variant = variants[place]
                if earlier := self._earlier(variant, now[now[kind] == place]):
                    logger.warning("%s gives its earlier results again, so those fits are reused.", variant.label)
                    changed[variant.key] = earlier
                elif (stale := found[~failed[found.index]]).empty:
                    self._resolve(variant, found.iloc[0])
                elif variant.key not in changed:
                    # Where a change shows in some replicates only, a sample may have missed it in related variants.
                    is_general = both.differs[both[kind] == place].all()
                    unchanged = set(both[kind]) - set(both[kind][both.differs & blamed]) if is_general else set()
                    related = [v for i, v in enumerate(variants) if v.name == variant.name and i not in unchanged]
                    _explain(variant.label if len(related) == 1 else variant.name, design, stale)
                    changed = {each.key: self.renewed(each) for each in related} | changed
        self._rejected.update(changed)
        self.sweep = self.sweep.with_variants(changed)
        return bool(changed)

    def _resolve(self, variant: Variant, row: pd.Series) -> None:
        if (row.status, variant.name) not in self.resolved:
            self.resolved.add((row.status, variant.name))
            logger.warning(
                "%s no longer fails with %s, so its failed fits run again.", variant.name, _brief(row.message)
            )

    def _earlier(self, variant: Variant, now: pd.DataFrame) -> Variant | None:
        """Return the variant at another revision, if that one's rows agree with the repeats."""
        revisions = self._revisions[_base(variant.key)] | {variant.key}
        oldest = max((_number(key) for key in revisions if key.endswith(REDONE)), default=0)
        others = {key for key in revisions if _number(key) >= oldest} - self._rejected - {variant.key}
        for key in sorted(others, key=_number, reverse=True):
            candidate = replace(variant, key=key, unrepeatable=False)
            both = side_by_side(rows_of(self._rows, self.sweep.with_variants({variant.key: candidate}).design), now)
            if len(both) and not differs(both).any():
                return candidate
        return None


def _beyond_noise(both: pd.DataFrame, twice: pd.DataFrame, design: Design) -> pd.DataFrame:
    """Add `differs` and `is_noise` to stored rows beside their repeats. `twice` has repeats beside one another."""
    # A message that changes by itself, as one with a temporary path does, says nothing of the cause.
    varying = pd.MultiIndex.from_frame(twice[repeats.other_cause(twice) & (twice.status == twice.status_now)][FIT])
    is_varying = pd.MultiIndex.from_frame(both[FIT]).isin(varying)
    noise, change = (
        (t.estimate - t.estimate_now).abs().groupby([t.method, t.estimand], observed=True) for t in (twice, both)
    )
    ratio = (change.median() / noise.max().replace(0, np.nan)).groupby(level=0).max()
    return both.assign(
        differs=differs(both, messages=~is_varying),
        is_noise=_marks(design)[both.method] & ~both.method.isin(ratio.index[ratio > NOISE_FACTOR]),
    )


def variants_named(design: Design, handles: Collection[str]) -> Iterator[Variant]:
    """A label stands for the variant that has it, and failing that, a plugin's name for all of its variants."""
    variants = design.variants
    for handle in handles:
        found = [v for v in variants if v.label == handle] or [v for v in variants if v.name == handle]
        if not found:
            raise InputError(unknown("label to redo", handle, {name for v in variants for name in (v.name, v.label)}))
        yield from found


def _base(key: str) -> str:
    return key.partition(".")[0]


def _number(key: str) -> int:
    return int(key.partition(".")[2].removesuffix(REDONE) or 0)


def _names(variants: list[Variant]) -> np.ndarray:
    return np.array([variant.name for variant in variants], object)


def _marks(design: Design) -> np.ndarray:
    return np.array([method.unrepeatable for method in design.methods])


def _brief(message: object) -> str:
    return " ".join(str(message)[:200].split())


def _explain(what: str, design: Design, stale: pd.DataFrame) -> None:
    row, apart = stale.iloc[0], gaps(stale).iloc[0]
    if row.status_now != "ok":
        change = f"ends as {row.status_now} ({_brief(row.message_now)})"
    else:
        name, other_data = apart.idxmax(), row.data_hash != row.data_hash_now
        change = (
            f"has the {name} {row[f'{name}_now']:.6g} in place of {row[name]:.6g}{', from other data' * other_data}"
        )
    versions = "; ".join(_version_changes(json.loads(row.versions), json.loads(row.versions_now)))
    logger.warning(
        f"The stored fits of {what} no longer repeat, so they run again. Replicate {row.replicate} of "
        f"{design.methods[row.method].label} on {design.cells[row.cell].label} now {change}. "
        + (f"Changed since: {versions}." if versions else "A file, a library or other code that it uses has changed.")
    )


def _version_changes(then: Mapping[str, str], now: Mapping[str, str | None]) -> Iterator[str]:
    for name, old in then.items():
        # A library's own version may name a build, as in 2.13.0+cpu, that its distribution's leaves out.
        if (new := now.get(name)) and new.partition("+")[0] != old.partition("+")[0]:
            yield f"{name} from {old} to {new}"


def _report(design: Design, stored: pd.DataFrame, now: pd.DataFrame, is_local: bool) -> None:
    """Say which versions have changed under the fits that are kept, and which fits could not be tested."""

    def labels(rows: pd.DataFrame) -> set[str]:
        pairs = rows[["cell", "method"]].drop_duplicates().to_numpy()
        return {f"{design.methods[j].label} on {design.cells[i].name}" for i, j in pairs}

    untested = sorted(labels(stored[stored.status == "ok"]) - labels(now[now.status != "timeout"]))
    recorded = [json.loads(versions) for versions in stored.versions.dropna().unique()]
    present = {name: version for versions in now.versions.unique() for name, version in json.loads(versions).items()}
    if untested and is_local:
        present |= {name: installed_version(name) for then in recorded for name in then if name not in present}
    if changes := sorted({change for then in recorded for change in _version_changes(then, present)}):
        kept = " Those that were repeated gave the same results, so they are kept." * (not now.empty)
        logger.warning(f"Changed since some stored fits were made: {'; '.join(changes)}.{kept}")
    if untested:
        logger.log(
            logging.WARNING if changes else logging.INFO,
            f"The stored fits of {', '.join(untested[:5])}{' and others' * (len(untested) > 5)} are reused without a "
            "test, as they are slow or cannot be repeated here. If something that they use has changed, "
            "--redo LABEL runs them again.",
        )
