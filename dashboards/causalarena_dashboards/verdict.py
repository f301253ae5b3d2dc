"""The verdict in words: who ranks first, and where each estimator stands and why."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from causalarena_dashboards import columns, summary
from causalarena_dashboards.columns import Column
from causalarena_dashboards.findings import Findings
from causalarena_dashboards.summary import OVERCONFIDENT, Row, counted, listed

BEHIND, UNTESTED, ALONE, ALONE_UNTESTED = "valid but behind", "behind", "valid", "unchecked"
STANDINGS: list[tuple[str, ...]] = [(word,) for word in ("first", BEHIND, UNTESTED, ALONE, ALONE_UNTESTED)]
STANDINGS += [("first", fault) for fault in OVERCONFIDENT] + [(fault,) for fault in (*OVERCONFIDENT, "fails")]
"""An estimator has one of these in each cell. It can be first but invalid only if the measure ignores that.

One without a rival is neither first nor behind. It is called valid only if its coverage or its size was tested.
"""
MOST_REASONS, MOST_NAMED, LONGEST_CAUSE = 4, 3, 160
FURTHER = "The table counts the cells that all of these have run. Those that only some have run are “further cells”."


class Place(NamedTuple):
    standing: tuple[str, ...]
    where: str
    why: list[str]


class Group(NamedTuple):
    """Estimators that are ranked together. The first group has no heading."""

    heading: str
    table: list[Column]
    places: dict[str, list[Place]]
    none_valid: str
    """The cells in which none of them is valid, if some is valid elsewhere."""
    note: str


class Verdict(NamedTuple):
    estimand: str
    headline: str
    groups: list[Group]


def verdicts(findings: Findings) -> Iterator[Verdict]:
    for estimand, own in _attempted(findings).items():
        cells, groups = _Cells(findings, estimand, own), findings.groups[estimand]
        by = f" by {findings.title(findings.study.by)}" if findings.study.by else ""
        headline = _headline(groups[0], cells.grid.size, len(groups) == 1, by)
        if summary.kind(groups[0][0]) == "power" and len(null := {row["under_null"] for row in own}) == 1:
            headline += (
                f" The null is true, so {summary.TYPE_I}."
                if null.pop()
                else " No cell has a true null, so the size of the tests is unchecked."
            )
        yield Verdict(estimand, headline, [cells.group(rows, rows is groups[0]) for rows in groups])


def standings(findings: Findings) -> list[str]:
    """Return the standing of each row of the board, in the verdict's words."""
    cells = {estimand: _Cells(findings, estimand, own) for estimand, own in _attempted(findings).items()}
    return [", ".join(cells[row["estimand"]].standing(row)) if row["replicates"] else "" for row in findings.rows]


def _attempted(findings: Findings) -> dict[str, list[Row]]:
    rows: dict[str, list[Row]] = {estimand: [] for estimand in findings.groups}
    for row in (row for row in findings.rows if row["replicates"]):
        rows[row["estimand"]].append(row)
    return rows


class _Cells:
    """One estimand's cells. Counts are of the cells that the ranks across cells use, so they match that table."""

    def __init__(self, findings: Findings, estimand: str, rows: list[Row]) -> None:
        self.findings, self.grid = findings, findings.grids[estimand]
        comparisons = findings.comparisons.index[findings.comparisons.estimand == estimand]
        self.position = {comparison: i for i, comparison in enumerate(comparisons)}
        self.rows: dict[str, list[Row]] = defaultdict(list)
        for row in rows:
            self.rows[row["label"]].append(row)
        self.ran = {label: self._mask(own) for label, own in self.rows.items()}
        self.kind = {
            label: findings.study.by or (summary.kind(own[0]), any(map(summary.answered, own)))
            for label, own in self.rows.items()
        }
        self.rivals = Counter(self.kind.values())
        ranked = sorted(rows, key=lambda row: -row["rank"])
        self.best = {(row["comparison"], self.kind[row["label"]]): row["rank"] for row in ranked}

    def group(self, overall: list[Row], is_first: bool) -> Group:
        labels, cells = [row["label"] for row in overall], overall[0]["cells"]
        heading = summary.group_heading(overall) + f", across {counted(cells, 'cell')}" * (self.grid.size > 1)
        shared = self._shared(labels[0])
        valid = self._mask(row for label in labels for row in self.rows[label] if row["verdict"] == "valid")
        worth_saying = len(labels) > 1 and (shared & valid).any() and (shared & ~valid).any()
        return Group(
            "" if is_first else heading,
            columns.of_one_estimand(overall),
            {label: list(self._places(label)) for label in labels},
            self._where(shared & ~valid, shared) if worth_saying else "",
            FURTHER * bool(shared.any() and any((self.ran[label] & ~shared).any() for label in labels)),
        )

    def _shared(self, label: str) -> np.ndarray:
        return np.all([self.ran[other] for other, kind in self.kind.items() if kind == self.kind[label]], axis=0)

    def _places(self, label: str) -> Iterator[Place]:
        shared, found = self._shared(label), defaultdict(list)
        for row in self.rows[label]:
            found[shared[self.position[row["comparison"]]], self.standing(row)].append(row)
        sound = [row for row in self.rows[label] if row["verdict"] == "valid" and _is_tested(row)]
        survived = {name for broken in _broken(self.findings, sound) for name, _ in broken}
        for is_shared, among in ((True, shared), (False, self.ran[label] & ~shared)):
            for standing in STANDINGS:
                if rows := found.get((is_shared, standing)):
                    where = self._where(self._mask(rows), among, "further " * bool(not is_shared and shared.any()))
                    why = [*_evidence(self.findings, standing, rows), *_causes(self.findings, standing, rows, survived)]
                    yield Place(standing, where, why)

    def standing(self, row: Row) -> tuple[str, ...]:
        verdict, measure = row["verdict"], row["ranked_by"]
        is_first = row["rank"] == self.best[row["comparison"], self.kind[row["label"]]]
        is_first &= row[measure] is not None
        if self.rivals[self.kind[row["label"]]] == 1:
            return (verdict if verdict != "valid" or _is_tested(row) else ALONE_UNTESTED,)
        if verdict == "valid":
            return ("first" if is_first else BEHIND if _is_tested(row) else UNTESTED,)
        is_ignored = verdict in OVERCONFIDENT and not self.findings.style(measure).needs_validity
        return ("first", verdict) if is_first and is_ignored else (verdict,)

    def _where(self, chosen: np.ndarray, among: np.ndarray, which: str = "") -> str:
        if chosen.all():
            return "" if self.grid.size == 1 else "everywhere"
        count = f"in {chosen.sum():,} of {counted(int(among.sum()), f'{which}cell')}"
        clauses = self.grid.describe(chosen, among) if chosen.sum() < among.sum() or chosen.sum() <= 2 else []
        return f"{count}: {'; '.join(clauses)}" if clauses else count

    def _mask(self, rows: Iterable[Row]) -> np.ndarray:
        mask = np.zeros(self.grid.size, dtype=bool)
        mask[[self.position[row["comparison"]] for row in rows]] = True
        return mask


def _is_tested(row: Row) -> bool:
    """Tell whether the row's verdict rests on a test of its coverage or of its size."""
    return row["coverage_p"] is not None


def _evidence(findings: Findings, standing: tuple[str, ...], rows: list[Row]) -> Iterator[str]:
    """Give the numbers behind a standing."""

    def span(column: str, form: str) -> str:
        return summary.span([row[column] for row in rows], form)

    if standing[-1] == "under-covers":
        said = f"Its intervals cover {span('coverage', '.0%')} of the time"
        said += ", not counting failed fits, which count as misses" * any(row["hard_failures"] for row in rows)
        yield f"{said}. {_shortfall(findings.level, rows)}".strip()
    elif standing[-1] == "over-rejects":
        yield f"It rejects a true null {span('power', '.1%')} of the time."
    elif standing[-1] == "fails":
        succeeded = [row["replicates"] - row["failed"] for row in rows]
        kept = [row["intervals"] or count for row, count in zip(rows, succeeded, strict=True)]
        lost = summary.span([1 - count / row["replicates"] for row, count in zip(rows, kept, strict=True)], ".0%")
        yield f"{lost} of its fits {'fail' if kept == succeeded else 'give no interval'}."
        causes = Counter(row["note"] for row in rows if row["note"] and row["failed"]).most_common(1)
        yield from (f"For example: {cause[:LONGEST_CAUSE]}{'…' * (len(cause) > LONGEST_CAUSE)}" for cause, _ in causes)
    elif standing[-1] in (BEHIND, UNTESTED) and len(measures := {row["ranked_by"] for row in rows}) == 1:
        title = findings.title(measures.pop())
        if all(row[row["ranked_by"]] is None for row in rows):
            yield f"It has no {title}."
        elif times := span("relative_score", ".2f"):
            yield f"Its {title} is {times} times the best estimator's."
        elif gap := span("gap", ".2g"):
            yield f"Its {title} is {gap} behind the best estimator's."


def _shortfall(level: float, rows: list[Row]) -> str:
    """Blame bias for under-coverage as far as taking the bias away would mend it."""
    rows = [row for row in rows if row["bias_eliminated_coverage"] is not None and row["coverage"] < level]
    mended = [(row["bias_eliminated_coverage"] - row["coverage"]) / (level - row["coverage"]) for row in rows]
    if not rows:
        return ""
    bias = summary.span([row["bias"] for row in rows], ".2g")
    centred = summary.span([row["bias_eliminated_coverage"] for row in rows], ".0%")
    if min(mended) > 2 / 3:
        return f"The main cause is a bias of {bias}, without which they would cover {centred}."
    if max(mended) < 1 / 3:
        return f"Bias is not the main cause: without it they would still cover only {centred}."
    return f"Its bias is {bias}, without which they would cover {centred}."


def _broken(findings: Findings, rows: list[Row]) -> list[list[tuple[str, str]]]:
    """For each of one estimator's rows, list its assumptions that fail in that cell, with the scenario's reasons."""
    described = findings.study.estimators.get(rows[0]["estimator"]) if rows else None
    assumed = {name.casefold(): name for name in described.assumes} if described else {}
    violated = (findings.study.violates[row["cell"]] or {} for row in rows if assumed)
    return [
        [(assumed[key], why) for name, why in own.items() if (key := name.casefold()) in assumed] for own in violated
    ]


def _causes(findings: Findings, standing: tuple[str, ...], rows: list[Row], survived: set[str]) -> Iterator[str]:
    """Say what the plugins declare of these cells. `survived` has the assumptions whose failure it withstood."""

    def share(count: int) -> str:
        return "" if count == len(rows) else f" (in {count:,} of these {len(rows):,} cells)"

    def quoted(names: Iterable[str]) -> str:
        return listed([f"“{name}”" for name in names])

    described = findings.study.estimators.get(rows[0]["estimator"])
    is_unscored = standing == (UNTESTED,) and all(row[row["ranked_by"]] is None for row in rows)
    if not described or standing == ("fails",) or is_unscored:
        return
    broken = _broken(findings, rows)
    cells: dict[str, dict[int, str]] = defaultdict(dict)
    for i, name, why in ((i, *pair) for i, own in enumerate(broken) for pair in own):
        cells[name][i] = why
    if standing[-1] in ("first", BEHIND, ALONE):
        if cells and all(map(_is_tested, rows)):
            verb = "do" if len(cells) > 1 else "does"
            yield f"It is valid although {quoted(cells)} {verb} not hold{share(sum(map(bool, broken)))}."
        return
    together = defaultdict(list)
    for name, reasons in sorted(cells.items(), key=lambda item: (item[0] in survived, -len(item[1]))):
        together[tuple(reasons.items()), name in survived].append(name)
    for (found, is_survived), names in together.items():
        whys = [why.rstrip(".") for why in dict.fromkeys(why for _, why in found)]
        said = ", or ".join(whys[:MOST_REASONS]) + ", or the like" * (len(whys) > MOST_REASONS)
        elsewhere = "; in other cells it is valid despite that" * is_survived
        yield f"It assumes {quoted(names)}, but {said}{share(len(found))}{elsewhere}."
    by_design = Counter(described.biased_on[row["scenario"]] for row in rows if row["scenario"] in described.biased_on)
    yield from (f"It is known to be biased: {why.rstrip('.')}{share(count)}." for why, count in by_design.items())
    is_known = described.assumes and all(findings.study.violates[row["cell"]] is not None for row in rows)
    if is_known and standing[-1] in OVERCONFIDENT and not cells and not by_design:
        yield "None of its assumptions is declared to fail there."


def _headline(overall: list[Row], cells: int, alone: bool, by: str) -> str:
    """Sum up those that are ranked together. Unless they are `alone`, others are ranked apart."""
    first = [row for row in overall if row["rank"] is not None and row["rank"] == overall[0]["rank"]]
    shared = overall[0]["cells"]
    if not first:
        return "No cell was run by every estimator, so there is no ranking across cells."
    if first[0]["relative_score"] is None and first[0]["gap"] is None:
        return "No estimator has a score to rank by."
    winners = _labels(first) + (" share first place" if first[1:] else " ranks first") + by
    if len(first) == len(overall) > 2:
        winners = f"All {len(first):,} estimators share first place{by}"
    scope = "" if cells == 1 else f" across {'the ' * (shared < cells)}{shared} cell{'s' * (shared > 1)}"
    scope += " that all have run" * (shared < cells)
    kind = "" if alone else f" {summary.KINDS.get(summary.kind(first[0]) or '', 'of its kind')}"
    scope = (kind and f" among those{kind}") + scope
    if len(overall) == 1:
        winners, scope = f"{_labels(first)} is the only estimator", kind
    return " ".join([f"{winners}{scope}.", *_qualifications(overall, first, kind)])


def _qualifications(overall: list[Row], first: list[Row], kind: str) -> Iterator[str]:
    tested = [row for row in overall if not summary.untested(row)]
    if not any(row["intervals"] for row in overall) and len(tested) < len(overall):
        if summary.kind(first[0]) != "power":
            yield "There are no intervals, so coverage is untested."
        return
    if untested := [row for row in first if summary.untested(row)]:
        yield f"{_labels(untested)} give{'s' * (len(untested) == 1)} no intervals."
    most_firsts, share = max(row["first_share"] for row in first), first[-1]["valid_share"]
    if less_valid := [row for row in overall if row["first_share"] > most_firsts and row["valid_share"] < share]:
        yield f"{_labels(less_valid)} {'are' if less_valid[1:] else 'is'} first more often, but valid in fewer cells."
    if (most_valid := max(row["valid_share"] for row in tested)) < 1:
        which = kind or " with intervals" * (len(tested) < len(overall))
        yield f"No estimator{which} is valid{' in every cell' * (most_valid > 0)}."
    elif invalid := [row for row in first if row["valid_share"] < 1]:
        everywhere = " in every cell" * any(row["valid_share"] for row in invalid)
        yield f"{_labels(invalid)} {'are' if invalid[1:] else 'is'} not valid{everywhere}."


def _labels(rows: list[Row]) -> str:
    labels = [row["label"] for row in rows]
    return listed(
        labels if len(labels) <= MOST_NAMED + 1 else [*labels[:MOST_NAMED], f"{len(labels) - MOST_NAMED} others"]
    )
