"""A user's table with its roles, whose faults name the line, the person and the column."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from causalarena.delimited import Table
from causalarena.errors import InputError

FLAGS = dict.fromkeys(("1", "true", "t", "yes", "y"), 1.0) | dict.fromkeys(("0", "false", "f", "no", "n"), 0.0)


@dataclass(frozen=True)
class People:
    table: Table
    roles: dict[str, str]

    @cached_property
    def ids(self) -> pd.Series:
        """What tells people apart and sorts them. Only for a table with the role id."""
        column = self.roles["id"]
        ids = self.table.values(column)
        if ids.isna().any():
            raise self.table.fault(ids.index[ids.isna().argmax()], f"{column} is missing")
        # 1.1 and 1.10 are two people.
        return ids if ids.nunique() == self.table.cells[column].nunique() else self.table.text(column)

    @cached_property
    def written_ids(self) -> pd.Series:
        """As the user would look them up: 007 is not 7."""
        table, column = self.table, self.roles["id"]
        if pd.api.types.is_numeric_dtype(table.cells[column]):
            return self.ids
        text = table.text(column)
        return self.ids if table.separator and text.str.fullmatch(r"0|-?[1-9]\d*").all() else text

    def flags(self, role: str) -> np.ndarray:
        column = self.roles[role]
        values = self.table.values(column)
        self.require(values.notna().to_numpy(), column)
        if not pd.api.types.is_numeric_dtype(values):
            values = values.str.lower().map(FLAGS)
        flags = values.to_numpy(float, na_value=np.nan)
        wrong = (flags != 0) & (flags != 1)
        written = str(self.table.cells[column].iloc[wrong.argmax()])
        self.refuse(wrong, f"{column} is {written!r}; it must be 0 or 1, true or false, or yes or no")
        return flags == 1

    def numbers(self, column: str, optional: np.ndarray | bool = False) -> np.ndarray:
        """Only the `optional` rows may lack a value."""
        numbers = self.table.numbers(column)
        self.require(~np.isnan(numbers) | optional, column)
        self.refuse(np.isinf(numbers), f"{column} is infinite")
        return numbers

    def require(self, present: np.ndarray, column: str) -> None:
        self.refuse(
            ~present, f"{column} is missing", ". No row is dropped for you: fill these in, or remove the people"
        )

    def refuse(self, rows: np.ndarray, fault: str, advice: str = "") -> None:
        if count := np.count_nonzero(rows):
            raise self.fault(int(rows.argmax()), fault + (f" ({count:,} such rows)" if count > 1 else "") + advice)

    def fault(self, position: int, fault: str) -> InputError:
        person = f"for person {self.written_ids.iloc[position]}, " if "id" in self.roles else ""
        return self.table.fault(self.table.cells.index[position], person + fault)
