from functools import cached_property

import numpy as np


class Histories:
    """Sums within each person, over rows that are sorted by person and time. Rows are the last axis."""

    def __init__(self, is_first: np.ndarray) -> None:
        self._is_first = is_first
        self._firsts = np.flatnonzero(is_first)

    @cached_property
    def person(self) -> np.ndarray:
        return self._is_first.cumsum() - 1

    @cached_property
    def _later_rows(self) -> list[np.ndarray]:
        """Everyone's second row, everyone's third, and so on."""
        continues = np.append(~self._is_first[1:], False)
        rows, later = self._firsts, []
        while len(rows := rows[continues[rows]] + 1):
            later.append(rows)
        return later

    def total(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self._firsts, axis=-1)

    # One cumulative sum over all rows would be shorter, but its rounding error grows with the table.
    def so_far(self, values: np.ndarray) -> np.ndarray:
        """The sum over this row and the person's earlier ones."""
        sums = values.astype(float)
        for rows in self._later_rows:
            sums[..., rows] += sums.take(rows - 1, axis=-1)
        return sums

    def from_here(self, values: np.ndarray) -> np.ndarray:
        """The sum over this row and the person's later ones."""
        sums = values.astype(float)
        for rows in reversed(self._later_rows):
            sums[..., rows - 1] += sums.take(rows, axis=-1)
        return sums
