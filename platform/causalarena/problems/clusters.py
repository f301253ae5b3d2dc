"""Reading and resampling clusters, for the problems with one row for each person and two arms."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from causalarena.errors import InputError

if TYPE_CHECKING:
    from causalarena.tables import TableReader


def read_clusters(reader: "TableReader", treated: np.ndarray) -> np.ndarray:
    """Number the clusters. They are told apart as ids are, so 1.1 and 1.10 are two."""
    column = reader.roles["cluster"]
    reader.require(reader.table.values(column).notna().to_numpy(), column)
    cluster = replace(reader, roles={"id": column}).ids.factorize(sort=True)[0]
    if np.ptp(cluster[treated]) == 0:
        raise InputError(
            f"{reader.table.source}: all the treated have the same {column}, so the effect of treatment cannot be told "
            "from the differences between clusters"
        )
    return cluster


def draw_clusters(cluster: np.ndarray, treated: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of a resample, in order, and their clusters. A cluster that is drawn twice counts as two.

    The numbers of clusters that hold the treated, controls or both are kept.
    """
    clusters, numbered, sizes = np.unique(cluster, return_inverse=True, return_counts=True)
    members = np.split(np.argsort(numbered, kind="stable"), sizes.cumsum()[:-1])
    has_treated = np.isin(clusters, cluster[treated])
    arms = has_treated + 2 * np.isin(clusters, cluster[~treated])
    if np.bincount(arms)[arms].min() == 1:  # A cluster that is the only one of its kind would be in every resample.
        arms = np.where(has_treated, 1, 2)
    drawn = np.concatenate([rng.choice(np.flatnonzero(arms == kind), np.sum(arms == kind)) for kind in np.unique(arms)])
    rows = np.concatenate([members[chosen] for chosen in drawn])
    order = np.argsort(rows, kind="stable")
    return rows[order], np.arange(len(drawn)).repeat(sizes[drawn])[order]
