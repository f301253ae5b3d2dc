"""Reading a table with one row per person, and a model's predictions before and after treatment."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from causalarena.errors import InputError
from causalarena.own_data.analysis import estimate
from causalarena.own_data.estimates import Estimates
from causalarena.problems.base import Study, counted
from causalarena.problems.before_after.data import BeforeAfter, Group
from causalarena.problems.clusters import read_clusters
from causalarena.problems.overlap import check_overlap
from causalarena.tables import Columns, Source, TableReader

CHANCE = 1e-6
"""Labels contradict their probabilities if they are less likely than this."""


def estimate_before_after(
    table: Source,
    estimators: Any,
    *,
    pre: Iterable[str] = (),
    post: Iterable[str] = (),
    columns: Columns | None = None,
    treated: Any = None,
    covariates: Iterable[str] = (),
    categorical: Iterable[str] = (),
    settings: Mapping[str, Any] | None = None,
    plugins: Iterable[Any] = (),
    by: Iterable[str] = (),
    level: float = 0.95,
    seed: int = 0,
    bootstrap: int = 0,
    workers: int | None = None,
    gpus: str = "auto",
    progress: bool = True,
    effects: str | Path | None = None,
    report: str | Path | None = None,
) -> Estimates:
    """Estimate the effect on the treated. The arguments not listed here are those of `causalarena.estimate`.

    Args:
        table: One row per person, with the roles treated, pred_pre, pred_post and outcome, and optionally id, cluster
            and label_probability.
        pre, post: The columns of the measurements behind the two predictions.

    >>> import pandas as pd
    >>> people = pd.DataFrame({"treated": [1, 1, 0, 0], "pred_pre": 0, "pred_post": 0, "outcome": [3, 5, 1, 2]})
    >>> estimate_before_after(people, "dim").table.estimate.tolist()
    [2.5]
    """
    return estimate("before-after", **locals())


def read_before_after(reader: TableReader, pre: Sequence[str], post: Sequence[str]) -> Study[BeforeAfter]:
    table = reader.table
    reader.roles |= {f"post ({name})": table.find(name) for name in post}
    reader.require_one_row_each()
    treated = reader.flags("treated")
    if not treated.any():
        raise InputError(f"{table.source}: {reader.roles['treated']} is never 1, so there is no effect on the treated")

    lasting = list(reader.covariates().values())
    x_pre = [*reader.covariates(pre).values(), *lasting]
    x_post = [*(reader.numbers_in(name, ~treated) for name in post), *lasting]
    everyone = Group(
        np.reshape(x_pre, (len(x_pre), len(table))).T,
        np.reshape(x_post, (len(x_post), len(table))).T,
        reader.numbers("pred_pre"),
        reader.numbers("pred_post", optional=~treated),
        reader.numbers("outcome", optional=True),
        read_clusters(reader, treated) if "cluster" in reader.roles else None,
    )
    if "label_probability" in reader.roles:
        everyone = replace(everyone, label_probability=_label_probabilities(reader, treated, everyone.outcome))
    checks = [check_overlap(reader, treated, np.arange(len(table)))] if x_pre and not treated.all() else []

    subgroups = reader.subgroups()
    order = _order_by_value(everyone, treated, list(subgroups.values()))
    everyone, n = everyone[order], np.count_nonzero(treated)
    if everyone.cluster is not None:  # Clusters are numbered in this order, so that their names decide no fold.
        everyone = replace(everyone, cluster=pd.factorize(everyone.cluster)[0])
    data = BeforeAfter(_without_empty_probabilities(everyone[:n]), _without_empty_probabilities(everyone[n:]))
    description = _description(data, [*pre, *reader.covariate_names], post)
    return Study(data, description, order, len(data.treated), subgroups=subgroups, checks=checks)


def _label_probabilities(reader: TableReader, treated: np.ndarray, outcome: np.ndarray) -> np.ndarray:
    """Read the probabilities. An arm has one for each labelled person, or has none."""
    column, labeled = reader.roles["label_probability"], ~np.isnan(outcome)
    probability = reader.numbers("label_probability", optional=True)
    reader.refuse((probability < 0) | (probability > 1), f"{column} must be a probability, above 0 and at most 1")
    reader.refuse(
        probability == 0, f"{column} is 0", ". No labelled person can stand for one who could not be labelled"
    )
    for people, arm in (("treated person", treated), ("control", ~treated)):
        if np.isnan(probability[arm]).all():
            continue
        reader.require(~(np.isnan(probability) & labeled & arm), column)
        if labeled[arm].all() and np.ptp(probability[arm]) and probability[arm].prod() < CHANCE:
            raise InputError(
                f"{reader.table.source}: every {people} has an outcome, but {column} says that many should have none. "
                "Add the rows of the unlabelled or, if there are none, make it 1"
            )
    return probability


def _without_empty_probabilities(group: Group) -> Group:
    known = group.label_probability is not None and not np.isnan(group.label_probability).all()
    return group if known else replace(group, label_probability=None)


def _order_by_value(everyone: Group, treated: np.ndarray, subgroups: list[np.ndarray]) -> np.ndarray:
    """Put the treated first and sort by value, so that no random split depends on the file's order."""
    leading = np.lexsort((everyone.pred_post, everyone.pred_pre, ~treated))
    keys = np.nan_to_num([everyone.pred_post[leading], everyone.pred_pre[leading], treated[leading]])
    if np.diff(keys).any(axis=0).all():
        return leading
    given = [column for column in (everyone.cluster, everyone.label_probability) if column is not None]
    rest = (*given, *subgroups, *everyone.x_post.T, *everyone.x_pre.T, everyone.outcome)
    return np.lexsort((*rest, everyone.pred_post, everyone.pred_pre, ~treated))


def _description(data: BeforeAfter, before: Sequence[str], after: Sequence[str]) -> str:
    arms = [
        f"{counted(len(group), *nouns)} ({np.count_nonzero(~np.isnan(group.outcome)):,} labelled)"
        for group, nouns in ((data.treated, ("treated person", "treated people")), (data.controls, ("control",)))
    ]
    later = f" Measured after: {', '.join(after)}." if after else ""
    clusters = [group.cluster for group in (data.treated, data.controls) if group.cluster is not None]
    within = f", in {counted(len(np.unique(np.concatenate(clusters))), 'cluster')}" if clusters else ""
    return f"{' and '.join(arms)}{within}. Covariates: {', '.join(before) or 'none'}.{later}"
