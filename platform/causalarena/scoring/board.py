"""One row of counts, measures and a rank for each cell, estimand and method."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from causalarena.errors import InputError, unknown
from causalarena.measure_names import MEASURES
from causalarena.rows import FAILED
from causalarena.scoring.groups import Groups
from causalarena.scoring.measures import error_measures, interval_measures, relative_precision
from causalarena.scoring.ranking import ranked

CONTEST = ["cell", "estimand"]


def score_board(
    fits: pd.DataFrame,
    labels: Sequence[str],
    diagnostics: Sequence[str],
    level: float,
    by: str | None = None,
    reference: str | None = None,
) -> pd.DataFrame:
    """`fits` has the store's columns, with `cell` and `method` as positions; `labels` names the methods."""
    if reference is not None and reference not in labels:
        raise InputError(unknown("estimator label", reference, labels))
    # Sums are taken in one order, so that scores agree to the last bit however the fits arrived.
    estimands = fits.estimand.astype("category")
    fits = fits.assign(estimand=estimands.cat.reorder_categories(sorted(estimands.cat.categories)))
    fits = fits.sort_values([*CONTEST, "method", "replicate"], ignore_index=True)
    grouped = fits.groupby([*CONTEST, "method"], observed=True)
    groups = Groups(grouped.ngroup().to_numpy(), grouped.ngroups)
    board = grouped.size().index.to_frame(index=False)[["cell", "method", "estimand"]].astype({"estimand": "str"})

    ok, failed = (fits.status == "ok").to_numpy(), fits.status.isin(FAILED).to_numpy()
    references = _references(board, groups.sum(ok), None if reference is None else labels.index(reference))
    reference_error, unpaired = _against_reference(fits, groups, references)
    with np.errstate(all="ignore"):
        measures = error_measures(fits, groups)
        measures |= interval_measures(fits, groups, measures["bias"].value, level)
        error = (fits.estimate - fits.truth).to_numpy()
        measures["relative_precision"] = relative_precision(error, reference_error, groups)
        measures["failure_rate"] = groups.share(failed, ok | failed)
        for column in ("seconds", "shared_seconds"):
            measures[column] = groups.mean(np.where(ok | failed, fits[column], np.nan))
        measures |= {column: groups.mean(fits[column].to_numpy()) for column in diagnostics}

    counts = {
        "replicates": ok | failed,
        "failed": failed,
        "not_applicable": fits.status == "not_applicable",
        "scenario_errors": fits.status == "scenario_error",
        "intervals": fits.lower.notna(),
        "unpaired": unpaired,
    }
    columns = {name: groups.sum(np.asarray(counted)).astype(int) for name, counted in counts.items()}
    for name in (*MEASURES, *diagnostics):
        columns[name], columns[f"{name}_mcse"] = measures[name]
    board = pd.concat([board, pd.DataFrame(columns)], axis=1)
    board["reference"] = pd.Series([labels[board.method[r]] if r >= 0 else None for r in references], dtype="str")
    board["note"] = _commonest_message(fits, groups)
    return ranked(board, board.groupby(CONTEST, sort=False).ngroup(), level, by)


def _references(board: pd.DataFrame, usable: np.ndarray, chosen: int | None) -> np.ndarray:
    """For each row of the board, the row of its contest's reference, or -1. By default the first with fits."""
    eligible = (usable > 0) & (True if chosen is None else board.method == chosen)
    rows = pd.Series(np.where(eligible, board.index, np.nan))
    return rows.groupby([board.cell, board.estimand]).transform("min").fillna(-1).to_numpy(dtype=int)


def _against_reference(fits: pd.DataFrame, groups: Groups, references: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each fit's counterpart's error, where both saw the same data; and whether they saw different data."""
    span = int(fits.replicate.max()) + 1 if len(fits) else 1
    places = groups.codes * span + fits.replicate.to_numpy()
    wanted = references[groups.codes] * span + fits.replicate.to_numpy()
    counterpart = np.searchsorted(places, wanted).clip(max=len(places) - 1)
    found = places[counterpart] == wanted
    hashes = pd.factorize(fits.data_hash)[0]
    same = hashes == hashes[counterpart]
    error = (fits.estimate - fits.truth).to_numpy()
    unpaired = found & ~same & (hashes >= 0) & (hashes[counterpart] >= 0)
    return np.where(found & same, error[counterpart], np.nan), unpaired


def _commonest_message(fits: pd.DataFrame, groups: Groups) -> pd.Series:
    """Why fits failed, or else why the estimator does not apply."""
    said = fits.message.notna().to_numpy()
    messages = pd.DataFrame(
        {
            "group": groups.codes[said],
            "skipped": fits.status[said] == "not_applicable",
            "message": fits.message[said].astype("str"),
        }
    )
    counted = messages.value_counts(sort=False).reset_index()
    first = counted.sort_values(["skipped", "count", "message"], ascending=[True, False, True]).drop_duplicates("group")
    return first.set_index("group").message.reindex(range(groups.count)).astype("str")
