"""Several results folders and tables as one study, paired by cell and replicate.

Fits are ranked together only if they saw the same data. Whatever shows that they did not is refused, and whatever
cannot be checked becomes a note.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from causalarena.errors import InputError, unknown
from causalarena.records import TEXT, UNFINISHED, Design, PluginDescription, Variant
from causalarena.results.imported import SourceFits
from causalarena.results.results import Results
from causalarena.tables import column_name

DATA_SET = ["cell", "replicate"]
TARGET = [*DATA_SET, "estimand"]
FIT = [*TARGET, "method"]
ROUNDING = 1e-5
"""Two sources' numbers agree if they are this close, relative to their size. Tables seldom keep every digit."""


def combine(sources: Sequence[SourceFits], first_replicate: int | None = None) -> Results:
    """`first_replicate` is the number that the tables give to a folder's replicate 0."""
    folders, tables = ([source for source in sources if source.is_table == kind] for kind in (False, True))
    _require_alike(folders, "seed", "so their fits saw different data. Run both with one seed")
    _require_alike(sources, "level", "so their intervals cannot be compared. A table's level is set by --level")
    study = _Study([*folders, *tables])
    for folder in folders:
        study.add(folder, [study.folder_cell(cell, folder) for cell in folder.design.cells], folder.rows)
    swept = list(study.cells)
    estimands = {name for source in sources if source.names_estimands for name in source.rows.estimand.unique()}
    estimands = estimands or {table.rows.estimand.iloc[0] for table in tables[:1]}
    for table, replicate in zip(tables, study.replicates(tables, first_replicate), strict=True):
        rows = table.rows.assign(replicate=replicate, estimand=_estimands(table, estimands))
        study.add(table, study.table_cells(table, swept), rows)
    if folders and tables:
        names = ", ".join(table.name for table in tables)
        study.notes.append(f"The fits in {names} are taken to be on the folders' data for the same cell and replicate.")
    rows = study.each_fit_once(study.on_the_same_data(pd.concat(study.parts, ignore_index=True)))
    study.note_unpaired(rows)
    rows = rows.drop(columns="source").reset_index(drop=True)
    rows = rows.astype(
        {name: "category" for name in TEXT if name in rows and name not in FIT} | {"estimand": "category"}
    )
    return Results(study.design(rows), rows, list(dict.fromkeys(study.notes)))


@dataclass
class _Study:
    """The cells, methods and rows gathered so far. Folders come first, so what they know of a fit is what is kept."""

    sources: list[SourceFits]
    cells: list[Variant] = field(default_factory=list)
    methods: list[Variant] = field(default_factory=list)
    parts: list[pd.DataFrame] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    places: list[tuple[list[int], list[int]]] = field(default_factory=list)
    """For each source, the positions here of its cells and of its methods."""
    cell_places: dict[str, int] = field(default_factory=dict)
    method_sources: list[SourceFits] = field(default_factory=list)

    def add(self, source: SourceFits, cells: list[int], rows: pd.DataFrame) -> None:
        methods = [self._method(method, source) for method in source.design.methods]
        placed = {"cell": np.take(cells, rows.cell), "method": np.take(methods, rows.method)}
        self.parts.append(rows.assign(**placed, source=len(self.parts)).astype({"estimand": "str", "status": "str"}))
        self.places.append((cells, methods))
        self.notes += [f"{source.name}: {note}" for note in source.notes]

    def folder_cell(self, cell: Variant, folder: SourceFits) -> int:
        place = self._cell(json.dumps([cell.name, cell.parameters], sort_keys=True), cell)
        if self.cells[place].code != cell.code:
            self.notes.append(
                f"The scenario {cell.name} has other code in {folder.name}. Its data agree in every shared replicate."
            )
        return place

    def table_cells(self, table: SourceFits, swept: list[Variant]) -> list[int]:
        """Find each of a table's cells among those of the folders, by the parameters that the table gives."""
        known = [_comparable({"scenario": cell.name, **cell.parameters}) for cell in swept]
        settings = [_comparable(cell.parameters) for cell in table.design.cells]
        if swept and (strange := settings[0].keys() - set().union(*known)):
            raise InputError(f"{table.name}: {unknown('parameter of the folders', min(strange), set().union(*known))}")
        matching: dict[tuple, list[int]] = {}
        for place, parameters in enumerate(known):
            matching.setdefault(tuple(parameters.get(name) for name in settings[0]), []).append(place)
        places = []
        for cell, setting in zip(table.design.cells, settings, strict=True):
            found = matching.get(tuple(setting.values()), [])
            if len(found) > 1:
                one, other = (known[place] for place in found[:2])
                differing = ", ".join(name for name in one | other if one.get(name) != other.get(name))
                raise InputError(
                    f"the rows of {table.name} fit both {swept[found[0]].label} and {swept[found[1]].label}; give it "
                    f"a column for {differing}, and name that with --group"
                )
            name = (swept or self.cells or [cell])[0].name if len({own.name for own in swept}) < 2 else cell.name
            key = json.dumps(setting, sort_keys=True)
            places.append(found[0] if found else self._cell(key, replace(cell, name=name, label=name)))
        if swept and min(places) >= len(swept):
            example = ", ".join(f"{name}={value}" for name, value in table.design.cells[0].parameters.items())
            raise InputError(f"no cell of {table.name}, such as {example}, is in the folders, such as {swept[0].label}")
        return places

    def replicates(self, tables: list[SourceFits], first: int | None) -> list[np.ndarray]:
        """Return each table's replicates as we count them, from 0. R and Stata count from 1."""
        written = []
        for table in tables:
            if table.replicates is None:
                raise InputError(f"to be paired with other fits, {table.name} needs --column replicate=NAME")
            written.append(table.replicates)
        whole = [pd.api.types.is_integer_dtype(numbers) for numbers in written]
        starts = {int(numbers[0]) for numbers in written if numbers[0] in (0, 1)}
        if tables and len(tables) == len(self.sources) and not (all(whole) and len(starts) == 2 and first is None):
            names = pd.Index(np.concatenate([numbers.astype("str") for numbers in written])).unique()
            return [names.get_indexer(n.astype("str"))[t.rows.replicate] for t, n in zip(tables, written, strict=True)]
        counted = []
        for table, numbers, is_whole in zip(tables, written, whole, strict=True):
            if not is_whole:
                raise InputError(f"to be paired with a folder's, the replicates of {table.name} must be whole numbers")
            own = {first} if first is not None else {int(numbers[0])} & starts or starts
            if len(own) != 1 or numbers[0] < min(own) or numbers[-1] - min(own) >= 2**31:
                raise InputError(
                    f"the replicates of {table.name} run from {numbers[0]} to {numbers[-1]}, and a folder's from 0; "
                    "give the table's number for a folder's first replicate, as in --first-replicate 1"
                )
            if first is None and min(own):
                self.notes.append(
                    f"{table.name} is taken to count replicates from 1, so its first is paired with replicate 0. If "
                    "that is wrong, give --first-replicate 0."
                )
            counted.append((numbers.to_numpy() - min(own))[table.rows.replicate])
        return counted

    def on_the_same_data(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Check the truths and the data hashes against each other, and give a table those that it lacks."""
        from_table = np.take([source.is_table for source in self.sources], rows.source)
        hashes = rows.data_hash.astype("str").replace("", None)
        first, usual = _first(rows, DATA_SET, hashes)
        differs = (hashes != usual) & hashes.notna() & (rows.source != np.take(rows.source.to_numpy(), first))
        if differs.any():
            # The same code and seed may give other last digits on another machine. The board counts such fits.
            codes = [
                {place: cell.code for place, cell in zip(cells, source.design.cells, strict=True)}
                for source, (cells, _) in zip(self.sources, self.places, strict=True)
            ]
            for row in rows[differs].drop_duplicates(["cell", "source"]).itertuples():
                if codes[row.source][row.cell] != self.cells[row.cell].code or from_table[row.Index]:
                    raise self._conflict(rows, first[row.Index], row.Index, "were fitted to different data")
            self.notes.append(f"In {differs.sum():,} rows, the same scenario and seed gave the sources different data.")

        first, truth = _first(rows, TARGET, rows.truth)
        other_source = rows.source != np.take(rows.source.to_numpy(), first)
        if (differs := other_source & rows.truth.notna() & ~_close(rows.truth, truth)).any():
            row = int(differs.argmax())
            fault = f"have the truths {truth[row]:.7g} and {rows.truth[row]:.7g} for {rows.estimand[row]}"
            raise self._conflict(rows, first[row], row, fault)

        # A table has no errors for single units, and the error of its mean would beat any that a folder has.
        of_units = rows.estimand[rows.units > 1].unique() if "units" in rows else []
        if (wrong := from_table & rows.estimate.notna() & rows.estimand.isin(of_units)).any():
            name, estimand = self.sources[rows.source[wrong.argmax()]].name, rows.estimand[wrong.argmax()]
            raise InputError(f"{estimand} has a truth for each unit, so the single numbers in {name} cannot be scored")

        lacking = from_table & rows.truth.isna() & (rows.status == "ok")
        error = (rows.estimate - truth).where(lacking)
        rows = rows.assign(
            truth=rows.truth.mask(lacking, truth),
            mae=rows.mae.mask(lacking, error.abs()),
            mse=rows.mse.mask(lacking, error**2),
            data_hash=hashes.mask(from_table, usual.fillna("")),
        )
        # A failed fit goes with the others of its data set, or it would count against its estimator alone.
        unscored = lacking & truth.isna() & rows.estimate.notna()
        unscored = from_table & unscored.groupby([rows[name] for name in TARGET]).transform("any")
        for source, share in unscored.groupby(rows.source):
            name = self.sources[source].name
            if share.all():
                raise InputError(f"no other source has the truth for any fit in {name}; give --truth or its column")
            if share.any():
                self.notes.append(f"Left out, as no source has their truth: {share.sum():,} rows of {name}.")
        return rows[~unscored].reset_index(drop=True)

    def each_fit_once(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Keep one of the fits that several sources hold. As within a folder, an answer outranks a failure."""
        answered = ~rows.status.isin(UNFINISHED)
        first, _ = _first(rows, FIT, rows.status.where(answered))
        compared = [name for name in ("estimate", "lower", "upper", "p_value") if name in rows]
        numbers = rows[compared].to_numpy(float)
        differs = (~_close(numbers, numbers[first]) & ~np.isnan(numbers + numbers[first])).any(axis=1)
        for row in rows[differs].drop_duplicates(["method", "source"]).itertuples():
            label, name = self.methods[row.method].label, self.sources[row.source].name
            if self.sources[row.source].is_table:
                fault = f"give different answers for {label}, so one of the two needs another name"
                raise self._conflict(rows, first[row.Index], row.Index, fault)
            self.notes.append(f"{label} gave other answers in {name} to the same data. The first source's are kept.")
        kept = first == np.arange(len(rows))
        if repeats := np.count_nonzero(~kept):
            self.notes.append(f"Rows that are in several sources, and count once: {repeats:,}.")
        for row in rows[kept].drop_duplicates(["method", "source"]).itertuples():
            source, origin = self.sources[row.source], self.method_sources[row.method]
            if source.is_table and source is not origin:
                label = self.methods[row.method].label
                self.notes.append(f"{label} in {source.name} is taken for the same estimator as in {origin.name}.")
        return rows[kept]

    def note_unpaired(self, rows: pd.DataFrame) -> None:
        sizes = rows.groupby(["cell", "estimand"]).agg(
            rows=("method", "size"), methods=("method", "nunique"), replicates=("replicate", "nunique")
        )
        if (sizes.rows < sizes.methods * sizes.replicates).any():
            self.notes.append("Not all estimators have every replicate. Each pair is compared on those that both have.")
        if self.sources[-1].is_table and rows.groupby(TARGET).size().max() == 1 < rows.method.nunique():
            raise InputError("no two estimators in these sources share a cell, an estimand and a replicate")

    def design(self, rows: pd.DataFrame) -> Design:
        designs = [source.design for source in self.sources]
        counts = (rows.groupby("cell").replicate.max() + 1).reindex(range(len(self.cells)), fill_value=0).tolist()
        published = {
            (value.cell, value.method, value.estimand, value.measure): value
            for design, (cells, methods) in zip(designs, self.places, strict=True)
            for value in (replace(own, cell=cells[own.cell], method=methods[own.method]) for own in design.published)
        }
        partners: dict[str, list[str]] = {cell.name: [] for cell in self.cells}
        for i, j in rows[["cell", "method"]].drop_duplicates().to_numpy():
            if self.methods[j].name not in partners[self.cells[i].name]:
                partners[self.cells[i].name].append(self.methods[j].name)
        nulls: dict[str, float] = {}
        for source in self.sources:
            for name, null in source.design.nulls.items():
                if nulls.setdefault(name, null) != null:
                    raise InputError(f"the null of {name} is {null:g} in {source.name}, and elsewhere {nulls[name]:g}")
        descriptions: dict[str, PluginDescription] = {}
        for key, said in (item for design in designs for item in design.descriptions.items()):
            first = descriptions.get(key, said)
            descriptions[key] = replace(first, changed=sorted({*first.changed, *said.changed}))
        return replace(
            designs[0],
            nulls=nulls,
            descriptions=descriptions,
            search=None,
            name=" + ".join(dict.fromkeys(design.name for design in designs)),
            replicates=max(counts),
            cells=_with_estimands(self.cells, rows, "cell"),
            methods=_with_estimands(self.methods, rows, "method"),
            partners=partners,
            published=list(published.values()),
            plugins=list(dict.fromkeys(file for design in designs for file in design.plugins)),
            stops=counts if any(design.stops for design in designs) else [],
        )

    def _cell(self, key: str, cell: Variant) -> int:
        if self.cell_places.setdefault(key, len(self.cells)) == len(self.cells):
            self.cells.append(cell)
        return self.cell_places[key]

    def _method(self, method: Variant, source: SourceFits) -> int:
        """A folder's methods are known by their code and parameters, and a table's by their labels."""
        for place, (own, origin) in enumerate(zip(self.methods, self.method_sources, strict=True)):
            same = (own.name, own.parameters, own.code) == (method.name, method.parameters, method.code)
            if own.label == method.label and not (same or source.is_table):
                raise InputError(
                    f"{own.label} has other {'code' if own.parameters == method.parameters else 'parameters'} in "
                    f"{source.name} than in {origin.name}. Run one of them again, or give it another label"
                )
            if own.label == method.label or (same and source is not origin and not source.is_table):
                self.methods[place] = replace(own, unrepeatable=own.unrepeatable or method.unrepeatable)
                return place
            if source.is_table and source is not origin and own.label.casefold() == method.label.casefold():
                raise InputError(
                    f"{source.name} has {method.label} and {origin.name} has {own.label}; spell them alike, or "
                    "further apart"
                )
        self.methods.append(method)
        self.method_sources.append(source)
        return len(self.methods) - 1

    def _conflict(self, rows: pd.DataFrame, first: int, second: int, fault: str) -> InputError:
        one, other = (self.sources[rows.source[row]].name for row in (first, second))
        cell = self.cells[rows.cell[second]]
        given = ", ".join(f"{name}={value}" for name, value in cell.parameters.items())
        place = cell.label if cell.key or not given else given
        return InputError(
            f"in replicate {rows.replicate[second]} (counted from 0) of {place}, {one} and {other} {fault}"
        )


def _require_alike(sources: Sequence[SourceFits], setting: str, reason: str) -> None:
    for source in sources[1:]:
        if (own := getattr(source.design, setting)) != (usual := getattr(sources[0].design, setting)):
            raise InputError(f"the {setting} is {usual} in {sources[0].name} and {own} in {source.name}, {reason}")


def _estimands(table: SourceFits, named: set[str]) -> pd.Series | str:
    """A table that names no estimand has the only one of the other sources."""
    if table.names_estimands:
        return table.rows.estimand
    if len(named) > 1:
        raise InputError(f"say which of {', '.join(sorted(named))} is in {table.name}, as in --estimand {min(named)}")
    return min(named)


def _comparable(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {column_name(name): _spelling(value) for name, value in parameters.items()}


def _spelling(value: Any) -> Any:
    """Return one form for all the ways to write a value, so that 100 matches 100.0, and true matches TRUE and 1."""
    if isinstance(value, str):
        with suppress(ValueError):
            if not isinstance(parsed := json.loads(value.lower()), str):
                return _spelling(parsed)
        return value.casefold()
    if isinstance(value, Mapping):
        return _spelling(sorted(value.items()))
    if isinstance(value, list | tuple):
        return tuple(map(_spelling, value))
    return None if value is None else f"{float(value):.14g}"


def _first(rows: pd.DataFrame, keys: list[str], values: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """For each row, find the first with the same keys that has a value, or else the first. Return it and its value."""
    group = rows.groupby(keys, sort=False).ngroup().to_numpy()
    order = np.argsort(values.isna().to_numpy(), kind="stable")
    first = order[np.unique(group[order], return_index=True)[1]][group]
    return first, values.take(first).set_axis(rows.index)


def _close(one: Any, other: Any) -> np.ndarray:
    return np.isclose(one, other, rtol=ROUNDING, atol=1e-12)


def _with_estimands(variants: list[Variant], rows: pd.DataFrame, kind: str) -> list[Variant]:
    found = rows[[kind, "estimand"]].drop_duplicates().astype({"estimand": "str"}).groupby(kind).estimand.agg(list)
    own = [variant.estimands if variant.key else [] for variant in variants]
    return [replace(v, estimands=list(dict.fromkeys([*own[i], *found.get(i, [])]))) for i, v in enumerate(variants)]
