import numpy as np


def sum_where_active(opens: np.ndarray, closes: np.ndarray, terms: np.ndarray, points: int) -> np.ndarray:
    """At each of `points` places on a line, the sum of the terms of the items with opens <= place < closes.

    Each item is added where it opens and taken away where it closes, so the cost is items plus points rather than
    their product. `terms` is items by terms; `opens` and `closes` are lines by items; the result is lines by points
    by terms.
    """
    from scipy.sparse import csc_array

    lines, items = opens.shape
    places = np.empty((items, 2, lines), dtype=np.int32)
    places[:, 0], places[:, 1] = opens.T, np.maximum(opens, closes).T
    places += (points + 1) * np.arange(lines, dtype=np.int32)
    signs = np.tile(np.repeat([1.0, -1.0], lines), items)
    first_entries = 2 * lines * np.arange(items + 1, dtype=np.int32)
    changes = csc_array((signs, places.ravel(), first_entries), shape=(lines * (points + 1), items)) @ terms
    changes = changes.reshape(lines, points + 1, -1)
    return np.cumsum(changes, axis=1, out=changes)[:, :-1]
