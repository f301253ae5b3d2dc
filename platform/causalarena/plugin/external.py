"""Estimators that are programs in another language."""

import csv
import json
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Generic

import numpy as np
from pydantic import PrivateAttr

from causalarena.plugin.context import Context
from causalarena.plugin.contract import Data, Estimate, Estimator
from causalarena.plugin.program import Launch, ProgramError, running
from causalarena.plugin.tabular import Table, tables_of

SCRIPT = re.compile(r"[\w ./~-]+\.(R|r|jl|py|do|sas|m|sh)")
LIMITS = ("se", "lower", "upper")


class ExternalEstimator(Estimator[Data], Generic[Data]):
    """Runs `command` once in each worker, and hands it one replicate after another as CSV tables."""

    command: ClassVar[tuple[str, ...]]
    """The program and its arguments. Files among them are found beside the module that sets this."""
    helpers: ClassVar[tuple[str, ...]] = ()
    """Other files there that the program reads."""

    # As private state, the files' contents count as code and travel to the workers.
    _launch: Launch = PrivateAttr()

    def model_post_init(self, _: Any) -> None:
        carried = self._carried()
        words = tuple(f"./{carried[word][0]}" if word in carried else word for word in self.command)
        contents = {name: path.read_bytes() for name, path in carried.values()}
        if len(contents) < len({path for _, path in carried.values()}):
            raise ValueError("two of its files have one name; rename one")
        self._launch = Launch(words, tuple(contents.items()))

    @property
    def files(self) -> list[Path]:
        return [path for _, path in self._carried().values()]

    def tables(self, data: Data) -> Mapping[str, Any]:
        """By name, what the program receives: DataFrames, or mappings of columns. Override this to choose them."""
        return tables_of(data)

    def estimate(self, data: Data, context: Context) -> list[Estimate]:
        with context.setting_up():
            program = running(self.name, self._launch)
        _write_tables(program.folder / "tables", self.tables(data))
        _write_rows(program.folder / "parameters.csv", ("name", "type", "value"), self._parameter_rows())
        (answer := program.folder / "estimates.csv").unlink(missing_ok=True)
        program.ask(f"{context.rng.integers(2**31 - 1)} {context.level!r}")
        return _read_estimates(answer)

    def _parameter_rows(self) -> list[tuple[str, str, str]]:
        rows = []
        for name, value in self.model_dump(mode="json").items():
            for item in value if isinstance(value, list) else [] if value is None else [value]:
                kind = (
                    "logical" if isinstance(item, bool) else "numeric" if isinstance(item, int | float) else "character"
                )
                rows.append((name, kind, item if isinstance(item, str) else json.dumps(item)))
        return rows

    @classmethod
    def _carried(cls) -> dict[str, tuple[str, Path]]:
        """By the word that names it, each file's place in the program's folder and on this machine."""
        carried = {}
        for declared in ("command", "helpers"):
            words = getattr(cls, declared, None)
            if (
                not isinstance(words, tuple | list)
                or not all(isinstance(word, str) for word in words)
                or not cls.command
            ):
                raise ValueError(f'{declared} is a tuple of words with no annotation, as in ("Rscript", "fit.R")')
            module = sys.modules.get(next(base for base in cls.__mro__ if declared in vars(base)).__module__)
            home = Path(getattr(module, "__file__", "notebook")).resolve().parent
            for position, word in enumerate(words):
                if declared == "command" and not position and (os.path.isabs(word) or os.sep not in word):  # noqa: PTH117
                    continue  # an installed program
                path = Path(os.path.normpath(home / os.path.expanduser(word)))
                if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises for a long word)
                    carried[word] = (str(path.relative_to(home)) if path.is_relative_to(home) else path.name, path)
                elif declared == "helpers" or (SCRIPT.fullmatch(word) and not word.startswith("-")):
                    raise ValueError(f"its {declared} names {word}, but there is no file {path}")
        return carried


def _write_tables(folder: Path, tables: Mapping[str, Any]) -> None:
    import pyarrow as pa
    import pyarrow.csv

    folder.mkdir(exist_ok=True)
    for earlier in folder.iterdir():
        earlier.unlink()
    described = []
    for name, table in tables.items():
        if not re.fullmatch(r"\w[\w .-]*", name):
            raise ValueError(f"a table's name must suit a file, and {name!r} does not")
        columns: Table = {str(key): np.asarray(table[key]) for key in table}
        arrays = {
            key: pa.array(v.astype(np.int8) if v.dtype == bool else v, from_pandas=True) for key, v in columns.items()
        }
        pyarrow.csv.write_csv(pa.table(arrays), folder / f"{name}.csv")
        for key, array in arrays.items():
            is_number = pa.types.is_integer(array.type) or pa.types.is_floating(array.type)
            described.append((name, key, "numeric" if is_number else "character"))
    _write_rows(folder.with_name("columns.csv"), ("table", "column", "type"), described)


def _write_rows(file: Path, header: tuple[str, ...], rows: list[tuple[str, str, str]]) -> None:
    with file.open("w", encoding="utf-8", newline="") as opened:
        csv.writer(opened, quoting=csv.QUOTE_ALL, lineterminator="\n").writerows([header, *rows])


def _read_estimates(file: Path) -> list[Estimate]:
    """Several rows for one estimand are its units' effects, and the first of them gives the rest."""
    if not file.is_file():
        raise ProgramError(f"the program wrote no {file.name}")
    with file.open(encoding="utf-8-sig", newline="") as opened:
        reader = csv.DictReader(opened)
        if not {"estimand", "value"} <= set(reader.fieldnames or ()):
            raise ProgramError(f"the estimates need the columns estimand and value, and have {reader.fieldnames}")
        groups: dict[str, list[dict[str, str]]] = {}
        for row in reader:
            groups.setdefault(row.pop("estimand"), []).append(row)
    estimates = []
    for estimand, rows in groups.items():
        values = np.array([_number("value", row["value"]) for row in rows], dtype=float)
        rest = {name: number for name, text in rows[0].items() if (number := _number(name, text)) is not None}
        se, lower, upper = map(rest.get, LIMITS)
        diagnostics = {name: number for name, number in rest.items() if name not in ("value", *LIMITS, "")}
        estimates.append(Estimate(estimand, values if len(rows) > 1 else values[0], se, lower, upper, diagnostics))
    return estimates


def _number(column: str, text: str | None) -> float | None:
    try:
        return None if text in (None, "", "NA") else float(str(text))
    except ValueError:
        raise ProgramError(f"the estimates' column {column!r} holds {text!r}, which is not a number") from None
