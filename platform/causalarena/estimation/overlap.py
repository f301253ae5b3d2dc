"""Finding the covariate values at which everyone, or nobody, is treated."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from causalarena.estimation.covariates import Variable
from causalarena.estimation.subgroups import MAX_VALUES, subgroups_of

CHANCE = 1e-6
"""A stretch of rows in one arm is remarked on if it is less likely than this with treatment at random."""
TAIL = 0.05
"""The far tail of a confounder is expected to be in one arm, so a range must hold this share of the rows."""


@dataclass(frozen=True)
class Gap:
    """`example` is the position of one such row in the table."""

    column: str
    description: str
    example: int
    complete: bool
    """Whether the column tells every row's treatment."""


def gaps_in_overlap(variables: Mapping[str, Variable], treated: np.ndarray, rows: np.ndarray) -> Iterator[Gap]:
    """`rows` are the positions in the table at which treatment is decided, and hold both arms."""
    arm = treated[rows]
    for column, variable in variables.items():
        one_sided = list(_one_sided(column, variable[rows], arm))
        complete = bool(one_sided) and bool(np.any([where for _, where, _ in one_sided], axis=0).all())
        for name, where, fewest in one_sided:
            count, side = np.count_nonzero(where), arm[where.argmax()]
            if complete or (count >= fewest and np.mean(arm == side) ** count < CHANCE):
                description = f"all {count:,} rows with {name} are {'treated' if side else 'untreated'}"
                yield Gap(column, description, int(rows[where.argmax()]), complete)


def _one_sided(column: str, variable: Variable, arm: np.ndarray) -> Iterator[tuple[str, np.ndarray, float]]:
    """Sets of rows that are all in one arm: each one's name, its rows, and how many make it worth a remark."""
    if isinstance(variable, pd.Categorical) or len(pd.unique(variable)) <= MAX_VALUES:
        for name, where in subgroups_of(column, variable).items():
            if where.any() and (arm[where].all() or not arm[where].any()):
                yield name, where, 0
        return
    for other in (variable[arm], variable[~arm]):
        for sign, limit, where in (
            (">", other.max(), variable > other.max()),
            ("<", other.min(), variable < other.min()),
        ):
            if where.any():
                yield f"{column}{sign}{limit:g}", where, TAIL * len(arm)
