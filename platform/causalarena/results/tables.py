"""A sweep's results as the two public tables."""

import json
from collections import defaultdict
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from causalarena.design import Variant
from causalarena.measure_names import DIAGNOSTIC
from causalarena.results.store import Store
from causalarena.rows import FAILED
from causalarena.scoring.board import score_board
from causalarena.scoring.published import beside_published

EXPORTED = (
    *("estimand", "replicate", "status", "estimate", "se", "lower", "upper", "truth"),
    *("seconds", "message", "mae", "mse", "device", "data_hash"),
)


class Results:
    """The fits of the sweep that last ran in a folder. Reading them needs no plugin code."""

    def __init__(self, folder: str | Path, fits_run: int = 0) -> None:
        store = Store(folder)
        self.folder = store.folder
        self.design = store.design()
        self.fits_run = fits_run
        """How many of the fits the call that returned this had to run."""
        self.tracking_error: str | None = None
        self._rows = store.fits(self.design)

    def __repr__(self) -> str:
        return f"<Results of {self.design.name!r} in {self.folder}: {self.fits:,} fits, {self.failed:,} failed>"

    @cached_property
    def _fits(self) -> pd.DataFrame:
        return self._rows[["cell", "method", "replicate", "status"]].drop_duplicates(["cell", "method", "replicate"])

    @property
    def fits(self) -> int:
        return len(self._fits)

    @property
    def failed(self) -> int:
        """Fits that failed, or whose data could not be simulated."""
        return int(self._fits.status.isin([*FAILED, "scenario_error"]).sum())

    def export(self) -> pd.DataFrame:
        """One row per fit and estimand, in an order that depends on nothing but the sweep."""
        rows = self._rows[[*("cell", "method"), *EXPORTED, *self._diagnostics()]]
        rows = rows.astype(dict.fromkeys(rows.select_dtypes("category"), "str") | {"replicate": "int64"})
        return self._described(rows.sort_values(["cell", "method", "estimand", "replicate"]))

    def leaderboard(self, by: str | None = None, reference: str | None = None) -> pd.DataFrame:
        """One row per cell, estimand and estimator, best first."""
        return self._described(self.scores(by, reference))

    def scores(self, by: str | None = None, reference: str | None = None) -> pd.DataFrame:
        """The leaderboard, with `cell` and `method` as positions in the design."""
        board = self._default_scores if by is None and reference is None else self._score(by, reference)
        return board.copy()

    @cached_property
    def _default_scores(self) -> pd.DataFrame:
        return self._score(None, None)

    def _score(self, by: str | None, reference: str | None) -> pd.DataFrame:
        labels = [method.label for method in self.design.methods]
        board = score_board(self._rows, labels, self._diagnostics(), self.design.level, by, reference)
        return beside_published(board, self.design.published)

    def caveats(self) -> list[str]:
        """What a reader of these results ought to know."""
        caveats = []
        if self.fits < (planned := self.design.fits):
            caveats.append(f"Only {self.fits:,} of {planned:,} fits are stored; run the sweep again to finish it.")
        versions = defaultdict(set)
        for made_with in self._rows.versions.unique():
            for library, version in json.loads(made_with).items():
                versions[library].add(version)
        if mixed := [f"{name} {' and '.join(sorted(seen))}" for name, seen in versions.items() if len(seen) > 1]:
            caveats.append(f"These fits were made with different versions: {'; '.join(mixed)}.")
        if self._default_scores.unpaired.any():
            caveats.append("Some estimators were fitted to different data for the same replicate: see `unpaired`.")
        return caveats

    def _diagnostics(self) -> list[str]:
        return sorted(c for c in self._rows if c.startswith(DIAGNOSTIC) and self._rows[c].notna().any())

    def _described(self, table: pd.DataFrame) -> pd.DataFrame:
        """Replace the positions `cell` and `method` by names and parameters."""
        methods = _describe("estimator", self.design.methods).assign(label=[m.label for m in self.design.methods])
        parts = (
            _describe("scenario", self.design.cells).take(table.cell),
            methods.take(table.method),
            table.drop(columns=["cell", "method"]),
        )
        return pd.concat([part.reset_index(drop=True) for part in parts], axis=1)


def _describe(kind: str, variants: list[Variant]) -> pd.DataFrame:
    columns = {kind: pd.Series([variant.name for variant in variants])}
    for key in dict.fromkeys(key for variant in variants for key in variant.parameters):
        columns[f"{kind}.{key}"] = _column([variant.parameters.get(key) for variant in variants])
    return pd.DataFrame(columns)


def _column(values: list) -> pd.Series:
    """Whole numbers and flags stay so where some plugins lack the parameter; lists and mixtures become text."""
    kinds = {type(value) for value in values if value is not None}
    if kinds == {bool}:
        return pd.Series(values, dtype="boolean" if None in values else bool)
    if kinds == {int} and all(abs(value or 0) < 2**63 for value in values):
        return pd.Series(values, dtype="Int64" if None in values else np.int64)
    if float in kinds and kinds <= {int, float}:
        return pd.Series(values, dtype=float)
    return pd.Series([v if v is None or isinstance(v, str) else json.dumps(v) for v in values], dtype="str")
