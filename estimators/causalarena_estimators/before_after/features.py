"""Design matrices that stay well behaved with constant, repeated or very many columns. People are in rows."""

import numpy as np

MOST_FOR_PRODUCTS = 6
"""With more measurements than this at one time, their products would outnumber what a few labels can support."""


def standardised(x: np.ndarray) -> np.ndarray:
    """Mean 0 and SD 1 in each column. Those that are constant, but for rounding, are left out."""
    columns = np.array(x.T, dtype=float, order="C")  # NumPy is many times faster along a long axis
    mean = columns.mean(axis=1, keepdims=True)
    columns -= mean
    sd = np.sqrt(np.einsum("ij,ij->i", columns, columns) / len(x))[:, None]
    varies = (sd > 1e-12 * np.abs(mean)).ravel()
    columns = columns if varies.all() else columns[varies]
    columns *= 1 / sd[varies]
    return columns.T


def side_by_side(*blocks: np.ndarray) -> np.ndarray:
    """`np.column_stack`, with each column contiguous."""
    return np.vstack([np.ascontiguousarray(block.T) for block in blocks]).T


def products(x: np.ndarray) -> np.ndarray:
    """The squares of the standardised columns, and the products of each pair."""
    columns = standardised(x).T
    first, second = np.triu_indices(len(columns))
    return (columns[first] * columns[second]).T


def orthonormal(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For centred columns: a map onto orthonormal ones of the same span, and the sums of squares along them."""
    squares, directions = np.linalg.eigh(x.T @ x)
    kept = squares > 1e-10 * squares.max(initial=0)
    return directions[:, kept] / np.sqrt(squares[kept]), squares[kept]
