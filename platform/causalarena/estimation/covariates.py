"""Covariates as the user names them, turned into the numeric terms that estimators take."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from causalarena.delimited import respelled
from causalarena.errors import InputError
from causalarena.estimation.people import People

MAX_CATEGORIES = 50
MAX_TERMS = 500
POWER = re.compile(r"(.+?)\s*\^\s*([2-9])")

Names = str | Iterable[str]
Variable: TypeAlias = np.ndarray | pd.Categorical


def listed(names: Names) -> list[str]:
    """Text may hold several names, between commas."""
    parts = [part.strip() for text in ([names] if isinstance(names, str) else names) for part in str(text).split(",")]
    return list(dict.fromkeys(filter(None, parts)))


@dataclass
class Covariates:
    people: People
    categorical: Collection[str]
    barred: Collection[str]
    """The roles whose columns are not known before treatment."""
    variables: dict[str, Variable] = field(default_factory=dict)
    """Those read so far, by column."""

    def terms(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        """A name is a column, a power such as `age^2`, or a product such as `age:sex`."""
        terms: dict[str, np.ndarray] = {}
        for name in names:
            terms |= self._terms(name)
            _check_size(len(terms))
        return terms

    def variable(self, name: str) -> Variable:
        column = self.people.table.find(name)
        for role in self.barred:
            if self.people.roles.get(role) == column:
                raise InputError(f"{column} has the role {role}, so it cannot also be a covariate or define subgroups")
        if column not in self.variables:
            self.variables[column] = self._read(column)
        return self.variables[column]

    def _terms(self, name: str) -> dict[str, np.ndarray]:
        if not self.people.table.has(name):
            if ":" in name:
                left, right = (self._terms(part.strip()) for part in name.split(":", 1))
                _check_size(len(left) * len(right))
                return {f"{a}:{b}": x * y for a, x in left.items() for b, y in right.items()}
            if power := POWER.fullmatch(name):
                if isinstance(base := self.variable(power[1]), pd.Categorical):
                    raise InputError(f"{power[1]} holds categories, so {name} has no meaning")
                return {name: base ** int(power[2])}
        variable = self.variable(name)
        if not isinstance(variable, pd.Categorical):
            return {name: variable}
        if len(variable.categories) <= 2:
            return {name: variable.codes.astype(float)}
        return {f"{name}={c}": (variable.codes == i).astype(float) for i, c in enumerate(variable.categories) if i}

    def _read(self, column: str) -> Variable:
        table = self.people.table
        values = table.values(column)
        declared = column in map(table.find, self.categorical) or table.cells[column].dtype == "category"
        if is_numeric_dtype(values) and not declared:
            return self.people.numbers(column)
        self.people.require(values.notna().to_numpy(), column)
        codes, levels = pd.factorize(values)
        if not declared:
            self._refuse_doubtful(column, codes, levels)
        elif is_numeric_dtype(values) and not is_numeric_dtype(table.cells[column]):
            self._refuse_merged(column, codes)
        if len(levels) > MAX_CATEGORIES:
            raise InputError(
                f"{column} has {len(levels):,} categories, such as {str(levels[0])!r}, and the limit is "
                f"{MAX_CATEGORIES}; merge them, or give it as numbers"
            )
        order = sorted(levels, key=lambda level: (level.casefold(), level) if isinstance(level, str) else level)
        return pd.Categorical.from_codes(codes, levels).reorder_categories(order)

    def _refuse_doubtful(self, column: str, codes: np.ndarray, levels: pd.Index) -> None:
        """A slip of the keyboard must not become a category."""
        advice = f". Correct it, or declare {column} as categorical"
        numeral = np.asarray(levels.str.fullmatch(r"[+-]?[\d.,]+"), bool)
        if numeral.any():
            odd = ~numeral if numeral[codes].mean() >= 0.5 else numeral
            usual = "text" if odd is numeral else "numbers"
            self.people.refuse(odd[codes], f"{column} is {levels[odd.argmax()]!r}, among {usual}", advice)
        if found := respelled(codes, levels, ignored=r"[\s\x00_*]|[.,;:]$"):
            rows, usual = found
            self.people.refuse(rows, f"{column} is {levels[codes[rows][0]]!r}, and elsewhere {usual!r}", advice)

    def _refuse_merged(self, column: str, codes: np.ndarray) -> None:
        """As numbers, the codes 250.1 and 250.10 would be one category."""
        written = self.people.table.text(column)
        first = written.groupby(codes).transform("first")
        other = (written != first).to_numpy(bool)
        fault = f"{column} is {written.iloc[other.argmax()]!r}, and elsewhere {first.iloc[other.argmax()]!r}"
        self.people.refuse(other, fault, ". Write them alike if they are one category, and with a letter if two")


def _check_size(terms: int) -> None:
    if terms > MAX_TERMS:
        raise InputError(f"the covariates make more than the limit of {MAX_TERMS} terms")
