"""The subgroups that a column defines."""

from itertools import pairwise

import numpy as np
import pandas as pd

from causalarena.estimation.cohorts import Subgroups
from causalarena.estimation.covariates import Variable

MAX_VALUES = 12


def subgroups_of(name: str, variable: Variable, most: int = MAX_VALUES) -> Subgroups:
    """One for each category or value, or for each quarter of a column with more than `most` values."""
    if isinstance(variable, pd.Categorical):
        return {f"{name}={level}": variable.codes == i for i, level in enumerate(variable.categories)}
    if len(values := np.unique(variable)) <= most:
        return {f"{name}={value:.15g}": variable == value for value in values}
    cuts = np.unique(np.quantile(variable, [0.25, 0.5, 0.75], method="lower"))
    digits = next(n for n in range(4, 18) if len({f"{cut:.{n}g}" for cut in cuts}) == len(cuts))
    marks = [f"{cut:.{digits}g}" for cut in cuts]
    names = [f"{name}<={marks[0]}", *(f"{a}<{name}<={b}" for a, b in pairwise(marks)), f"{name}>{marks[-1]}"]
    quarter = np.searchsorted(cuts, variable)
    return {label: quarter == i for i, label in enumerate(names) if (quarter == i).any()}
