"""Fits in one order, so that scores agree to the last bit however the fits arrived."""

import numpy as np
import pandas as pd

from causalarena.rows import FAILED
from causalarena.scoring.groups import Runs


class Fits:
    """An entry is one method's fits for one cell and estimand. The entries of a cell and estimand are a contest."""

    def __init__(self, rows: pd.DataFrame) -> None:
        """`rows` has the store's columns, with `cell` and `method` as positions."""
        estimands = rows.estimand.astype("category").cat
        names = sorted(estimands.categories)
        contest = rows.cell.to_numpy(dtype=int) * len(names) + estimands.reorder_categories(names).cat.codes.to_numpy()
        method, replicate = rows.method.to_numpy(), rows.replicate.to_numpy()
        entry = contest * (int(method.max(initial=0)) + 1) + method
        order = np.argsort(entry * (int(replicate.max(initial=0)) + 1) + replicate, kind="stable")

        self.rows = rows.take(order).reset_index(drop=True)
        self.entries = Runs.of(entry[order])
        firsts = self.entries.edges[:-1]
        self.contests = Runs.of(contest[order[firsts]])
        """Groups of entries, not of fits."""
        self.keys = self.rows.loc[firsts, ["cell", "method", "estimand"]].reset_index(drop=True)
        self.keys["estimand"] = self.keys.estimand.astype("str")
        self.ok, self.failed = (self.rows.status == "ok").to_numpy(), self.rows.status.isin(FAILED).to_numpy()
        self.attempted = self.ok | self.failed
        self.error = self["estimate"] - self["truth"]

    def __getitem__(self, column: str) -> np.ndarray:
        return self.rows[column].to_numpy()


class Table:
    """A contest's fits, with a row for each entry and a column for each replicate."""

    def __init__(self, fits: Fits, members: slice, entries: np.ndarray) -> None:
        self._fits = slice(fits.entries.edges[members.start], fits.entries.edges[members.stop])
        self.replicates, columns = np.unique(fits["replicate"][self._fits], return_inverse=True)
        self._places = fits.entries.codes[self._fits] - members.start, columns
        self._shape, self._kept = (members.stop - members.start, len(self.replicates)), entries - members.start
        self.attempted = self.of(fits.attempted) == 1

    def of(self, values: np.ndarray) -> np.ndarray:
        table = np.full(self._shape, np.nan)
        table[self._places] = values[self._fits]
        return table[self._kept]
