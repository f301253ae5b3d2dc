"""Finding one name that is spelled in two ways."""

import numpy as np
import pandas as pd


def respelled(codes: np.ndarray, names: pd.Index, ignored: str) -> tuple[np.ndarray, str] | None:
    """The rows of a name that differs from a commoner one only in case and the pattern `ignored`, and that one.

    `codes` and `names` are as `pandas.factorize` gives them.
    """
    folded = names.str.casefold().str.replace(ignored, "", regex=True)
    if folded.is_unique:
        return None
    order = np.argsort(-np.bincount(codes[codes >= 0], minlength=len(names)), kind="stable")
    rarer = order[folded[order].duplicated().argmax()]
    return codes == rarer, names[order][folded[order] == folded[rarer]][0]
