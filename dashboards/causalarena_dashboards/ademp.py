"""The design of a study in words: aims, data, estimands, methods and performance measures (ADEMP).

The report shows these sections, and `formats` writes them for a paper. The layout is that of Morris, White and
Crowther, "Using simulation studies to evaluate statistical methods".
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from causalarena_dashboards import rules, summary
from causalarena_dashboards.findings import Description, Findings
from causalarena_dashboards.formats import Docstring, Sections, Terms
from causalarena_dashboards.summary import Row, counted, listed

TITLE = "Simulation study"
MOST_VALUES, MOST_REASONS, MOST_FIXED = 12, 3, 4
CELL = (
    "A scenario is a way to simulate data with a known truth, and a cell is a scenario with every parameter fixed. "
    "A replicate is one data set from a cell, and a fit is one estimator applied to it."
)
ROLES = {"varied": "Parameters that vary", "fixed": "Fixed parameters", "default": "Parameters left at their defaults"}


class Parameter(NamedTuple):
    name: str
    values: str
    meaning: str
    role: str
    """One of `ROLES`."""


class Ademp:
    """Everything here is said of the rows on the board, which may be only a part of the study."""

    def __init__(self, findings: Findings) -> None:
        self._findings, self._study = findings, findings.study
        self._cells = list({row["cell"]: row for row in findings.rows}.values())
        self._methods = list({row["label"]: row for row in findings.rows}.values())
        self._methods.sort(key=lambda row: findings.estimators.index(row["label"]))
        self._plugins = {row["label"]: row["estimator"] for row in self._methods}
        self._of_scenarios = list(_parameters(self._cells, "scenario", self._study.scenarios))
        self._of_estimators = list(_parameters(self._methods, "estimator", self._study.estimators))

    def sections(self) -> Sections:
        return {
            "Aims": list(self._aims()),
            "Data": list(self._data()),
            "Estimands": [Terms([(name, list(self._estimand(name))) for name in self._estimands()])],
            "Methods": list(self._estimators()),
            "Performance measures": list(self._measures()),
        }

    def opening(self) -> list[str]:
        """Return what a reader needs before the verdict: what a cell is, and what the data are like."""
        return [*self._setting(), CELL]

    def key(self) -> Terms:
        """Define the estimands, scenarios and parameters that the verdict names."""
        study, estimands = self._study, self._estimands()
        meanings = [(name, self._meaning(name)) for name in estimands]
        entries: list[tuple[str, list[str]]] = [(name, ["An estimand.", *texts]) for name, texts in meanings if texts]
        scenarios = dict.fromkeys(row["scenario"] for row in self._cells)
        entries += [
            (name, ["A scenario.", *texts]) for name in scenarios if (texts := _text(study.scenarios.get(name)))
        ]
        chosen = [each for each in self._of_scenarios if each.role != "default"]
        chosen += [each for each in self._of_estimators if each.role == "varied" and each.meaning]
        chosen.sort(key=lambda each: each.role != "varied")
        fixed = [each for each in chosen if each.role == "fixed"]
        for each in chosen if len(fixed) <= MOST_FIXED else chosen[: -len(fixed)]:
            said = f"A parameter, {'fixed at' if each.role == 'fixed' else 'set to'} {each.values}."
            entries.append((each.name, [said, each.meaning]))
        if len(fixed) > MOST_FIXED:
            entries.append(("throughout", ["; ".join(f"{each.name} = {each.values}" for each in fixed)]))
        return Terms([(name, [Docstring(" ".join(texts))]) for name, texts in entries])

    def introduction(self, label: str) -> list[str]:
        """Return what an estimator says of itself, as one paragraph or none."""
        texts = _text(self._study.estimators.get(self._plugins[label]))
        return [Docstring(" ".join(texts[:2]))] if texts else []

    def _setting(self) -> list[str]:
        names = dict.fromkeys(row["scenario"] for row in self._cells)
        texts = dict.fromkeys(self._study.scenarios[name].data for name in names if name in self._study.scenarios)
        return [Docstring(f"The data: {text}") for text in texts if text]

    def _meaning(self, estimand: str) -> list[str]:
        described = [self._study.scenarios.get(row["scenario"]) for row in self._cells]
        described += [self._study.estimators.get(name) for name in self._plugins.values()]
        texts = [each.estimands[estimand] for each in described if each and estimand in each.estimands]
        return [Docstring(_sentence(text)) for text in texts[:1]]

    def caveats(self) -> list[str]:
        """Say if this is only a part of the study."""
        study, kept = self._study, []
        sizes = {"cell": len(study.violates), "estimator": len(self._findings.estimators)}
        for (noun, total), shown in zip(sizes.items(), (self._cells, self._methods), strict=True):
            kept += [f"{len(shown):,} of its {counted(total, noun)}"] * (len(shown) < total)
        part = f"This covers only the part of the study with {study.where}{': ' + listed(kept) if kept else ''}."
        return [f"{part} Ranks are within that part."] if study.where else []

    def _estimands(self) -> list[str]:
        return list(dict.fromkeys(self._study.vectors.get(name, name) for name in self._findings.comparisons.estimand))

    def _aims(self) -> Iterator[str]:
        count, cells = len(self._methods), len(self._cells)
        whom = f"compare {count:,} estimators" if count > 1 else f"assess the estimator {self._methods[0]['label']}"
        aim = "whether it is valid" if cells == 1 else "where it is valid"
        if count > 1:
            aim = "which are valid" + " in which cells" * (cells > 1) + ", and which performs best"
        yield f"The aim is to {whom} of {listed(self._estimands())} on data with a known truth, and to find {aim}."
        yield from self.caveats()

    def _data(self) -> Iterator[str | Terms]:
        findings, study = self._findings, self._study
        size = f"{summary.replicates(findings.board)}{' each' * (len(self._cells) > 1)}"
        said = f"{CELL} There {'are' if self._cells[1:] else 'is'} {counted(len(self._cells), 'cell')}, with {size}."
        if study.seed is not None:
            is_paired = len(self._methods) > 1 and not study.imported and not findings.board.unpaired.any()
            said += f" The seed is {study.seed}{', and the estimators see the same data sets' * is_paired}."
        yield said
        yield from self._setting()
        entries = []
        for name, count in Counter(row["scenario"] for row in self._cells).items():
            own = [row for row in self._cells if row["scenario"] == name]
            sizes = {c: len({row[c] for row in own}) for c in own[0] if c.startswith("scenario.")}
            varied = [column.removeprefix("scenario.") for column, size in sizes.items() if size > 1]
            how = "each combination" if math.prod(sizes.values()) == count else "each of some combinations"
            which = f", one for {'each value' if len(varied) == 1 else how} of {listed(varied)}" if varied else ""
            cells = f"It has {counted(count, 'cell')}{which}."
            entries.append((name, [*_text(study.scenarios.get(name)), cells]))
        yield Terms(entries)
        yield from _settings(self._of_scenarios)
        if broken := list(self._broken()):
            yield Terms(broken, "Assumptions that the scenarios break")

    def _broken(self) -> Iterator[tuple[str, list[str]]]:
        grid, cells = self._findings.cell_grid, defaultdict(list)
        for i, row in enumerate(self._cells):
            for name, why in (self._study.violates[row["cell"]] or {}).items():
                cells[name, why].append(i)
        reasons, together = defaultdict(list), defaultdict(list)
        for (name, why), places in cells.items():
            reasons[name].append((why, tuple(places)))
        for name, own in reasons.items():
            together[tuple(own)].append(name)
        for found, names in together.items():
            said = []
            for why, members in found[:MOST_REASONS]:
                chosen = np.isin(np.arange(grid.size), members)
                condition = "" if chosen.all() else grid.condition_for(chosen)
                where = f"in {len(members):,} of {grid.size:,} cells" if condition is None else f"where {condition}"
                said.append(_sentence(why.rstrip(".") + f" ({where})" * (condition != "")))
            yield ", ".join(names), [" ".join(said + ["Other cells have other reasons."] * (len(found) > MOST_REASONS))]

    def _estimand(self, name: str) -> Iterator[str]:
        findings, vectors = self._findings, self._study.vectors
        rows = [row for row in findings.rows if vectors.get(row["estimand"], row["estimand"]) == name]
        yield from self._meaning(name)
        elements = list(dict.fromkeys(row["estimand"] for row in rows if row["estimand"] != name))
        whole = findings.spread.loc[[row["entry"] for row in rows if row["estimand"] == name]]
        said, has_units = [], whole.has_units.any()
        if elements:
            said.append(f"It is a vector, and each element is scored by itself: {listed(elements)}.")
        if has_units:
            part = "element" if name in vectors.values() else "unit"
            said.append(
                f"It has a truth for each {part}. Bias is that of their mean, and other measures are over {part}s."
            )
        if truth := summary.span([whole.truth_least.min(), whole.truth_most.max()], ".3g"):
            said.append(
                f"Its true {'mean' if has_units else 'value'} {'ranges from' if ' ' in truth else 'is'} {truth}."
            )
        if set(summary.POWERS) & set(findings.main_measures):
            said.append(f"Its null value, which means no effect, is {self._study.nulls.get(name, 0):g}.")
        yield " ".join(said)

    def _estimators(self) -> Iterator[str | Terms]:
        entries, ran, scenarios = [], defaultdict(set), {row["scenario"] for row in self._cells}
        for row in (row for row in self._findings.rows if row["replicates"]):
            ran[row["estimator"]].add(row["cell"])
        for name in dict.fromkeys(row["estimator"] for row in self._methods):
            described, said = self._study.estimators.get(name), []
            labels = [row["label"] for row in self._methods if row["estimator"] == name]
            if described:
                said += [f"Its assumptions: {', '.join(described.assumes)}."] * bool(described.assumes)
                biases = [(scenario, why.rstrip(".")) for scenario, why in described.biased_on.items()]
                said += [f"It is known to be biased on {where}: {why}." for where, why in biases if where in scenarios]
            if len(labels) > MOST_VALUES:
                said.append(f"It has {len(labels):,} variants.")
            elif labels != [name]:
                said.append(f"It appears as {listed(labels)}.")
            if set(labels) <= set(self._study.imported) and self._study.software:
                said.append("Its fits come from other software.")
            if len(ran[name]) < len(self._cells):
                said.append(f"It was fitted in {len(ran[name]):,} of {counted(len(self._cells), 'cell')}.")
            entries.append((name, [*_text(described), *([" ".join(said)] if said else [])]))
        if any(texts for _, texts in entries):
            yield Terms(entries)
        else:
            yield f"The estimator{'s are' if entries[1:] else ' is'} {listed([name for name, _ in entries])}."
        yield from _settings(self._of_estimators)

    def _measures(self) -> Iterator[str | Terms]:
        findings = self._findings
        said = "Each measure sums up an estimator's successful fits in one cell."
        if findings.board.intervals.any():
            said += f" Intervals are at the {findings.level * 100:g}% level."
        yield f"{said} A measure's Monte Carlo SE is its standard error from having only so many replicates."
        main = [*findings.main_measures, *["gap"] * (not findings.pairs.empty)]
        yield Terms(rules.measures(findings, main))
        others = [name for name in findings.measures if name in rules.MEASURES and name not in main]
        yield Terms(rules.measures(findings, others), "The other measures", folded=True)

    def for_a_paper(self, caveats: Sequence[str]) -> Sections:
        """Return the sections with what the report says elsewhere: the caveats, the rules, and the software."""
        sections, study = self.sections(), self._study
        sections["Aims"] += caveats
        sections["Performance measures"][-1:] = rules.ranking(self._findings)  # in place of the other measures
        if lost := int(self._findings.board.groupby(["cell", "label"]).failed.max().sum()):
            redrawn = "" if study.imported else " No data were drawn again in their place."
            sections["Performance measures"].append(f"In all, {counted(lost, 'fit')} failed.{redrawn}")
        whose = "Apart from those of other software, the" if study.imported else "The"
        return sections | ({"Software": [f"{whose} fits were made with {study.software}."]} if study.software else {})


def _parameters(rows: list[Row], kind: str, described: Mapping[str, Description]) -> Iterator[Parameter]:
    """Plugins that have a parameter of the same name and meaning share its entry."""
    plugins = list(dict.fromkeys(row[kind] for row in rows))
    for column in (column for column in rows[0] if column.startswith(f"{kind}.")):
        name, found = column.removeprefix(f"{kind}."), defaultdict[str, dict[str, dict[Any, None]]](dict)
        for row in rows:
            meaning = described[row[kind]].parameters.get(name, "") if row[kind] in described else ""
            found[meaning].setdefault(row[kind], {})[row[column]] = None
        for meaning, every in found.items():
            values = {plugin: own for plugin, own in every.items() if set(own) != {None}}
            owners = defaultdict(list)
            for plugin, own in values.items():
                owners[_values(list(own))].append(plugin)
            is_set = any(plugin not in described or name in described[plugin].changed for plugin in values)
            is_varied = any(len(own) > 1 for own in values.values()) or (kind == "scenario" and len(owners) > 1)
            texts = [text + (f" in {listed(whose)}" if whose != plugins else "") for text, whose in owners.items()]
            if values:
                yield Parameter(
                    name, "; ".join(texts), meaning, "varied" if is_varied else "fixed" if is_set else "default"
                )


def _values(values: list[Any]) -> str:
    if is_numeric := all(type(value) in (int, float) for value in values):
        values = sorted(values)
    texts = ["none" if value is None else summary.setting(value) for value in values]
    if len(texts) <= MOST_VALUES:
        return listed(texts, "or")
    return f"{len(texts):,} values " + (f"from {texts[0]} to {texts[-1]}" if is_numeric else f"such as {texts[0]}")


def _settings(parameters: list[Parameter]) -> Iterator[Terms]:
    for role, heading in ROLES.items():
        own = [each for each in parameters if each.role == role]
        entries = [(f"{each.name} = {each.values}", [Docstring(each.meaning)] * bool(each.meaning)) for each in own]
        if entries:
            yield Terms(entries, heading, folded=role == "default")


def _text(described: Description | None) -> list[str]:
    return [Docstring(paragraph) for paragraph in described.text] if described else []


def _sentence(phrase: str) -> str:
    """A first word that may be a name, such as x1, keeps its case."""
    first = phrase.partition(" ")[0]
    capitalised = phrase[:1].upper() + phrase[1:] if first.isascii() and first.isalpha() and first.islower() else phrase
    return capitalised + "." * (not phrase.endswith((".", "?", "!")))
