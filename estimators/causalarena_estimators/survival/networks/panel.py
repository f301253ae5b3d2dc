"""What the networks train on: the table as arrays of visits by people, and the contrasts of treatment."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from causalarena import Context
from causalarena.problems import Visits
from causalarena_estimators.numerics import CannotEstimate, interaction_pairs
from causalarena_estimators.survival.nuisance import Nuisances, censoring_weights
from causalarena_estimators.survival.rows import Histories, require_events_in_both_arms

PREVIOUS = "previous_treatment"
TRAINING, VALIDATION = 0.7, 0.2
"""The shares of the people in the training set and the validation set."""
USUAL_SCALE = (0.1, 5)
MIN_SAMPLE, SAMPLE_PER_EVENT = 512, 1.5

RANK = 1e-6
"""A singular value under this share of the largest counts as zero."""


class Fields(NamedTuple):
    """What the losses need of a row, as arrays or tensors. Times are in units of the longest follow-up."""

    at_risk: Any
    treated_time: Any
    untreated_rest: Any
    """The time spent untreated in this row and the later ones."""
    unobserved: Any
    """The time from the person's last stop to the planned end."""
    remaining: Any
    """The time from this row's start to the planned end."""
    weight: Any
    """The weight of the person's event: 1 over the probability of not dropping out before it, or 0 without one."""
    contrast: Any
    """What untreated lifetime must be uncorrelated with. It holds the treatment until its model is fitted."""


class Panel:
    """Lays out a table of visits by visit number and person, with zeros where a person has no row."""

    def __init__(self, data: Visits) -> None:
        if not data.is_visit.all():
            raise CannotEstimate(
                "treatment changes between visits, and the networks model it only at visits; use gest-1d or msm"
            )
        self.data = data
        self._histories = Histories(data.is_first)
        self.cells = (np.arange(len(data)) - data.first_row, self._histories.person)
        self.shape = (int(self.cells[0].max()) + 1, int(self.cells[1][-1]) + 1)

    def wide(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        """Return the columns as one array of the shape (visits, columns, people)."""
        wide = np.zeros((self.shape[0], len(columns), self.shape[1]), dtype=np.float32)
        wide[self.cells[0], :, self.cells[1]] = np.transpose(columns)
        return wide

    def inputs(self, names: Sequence[str] | None = None) -> list[np.ndarray]:
        """Return the named inputs of a network: by default, every covariate and the previous treatment."""
        offered = {**self.data.covariates, PREVIOUS: self.data.previous_treatment.astype(float)}
        for name in names or ():
            if name not in offered:
                raise CannotEstimate(f"the input {name!r} is none of {list(offered)}")
        return [_rescaled(offered[name]) for name in names or offered]

    def design_inputs(self) -> list[np.ndarray]:
        """Return each row's start and planned end, unless the visit's number determines them, and its entry."""
        data, end = self.data, self.data.require_planned_end()
        times = [] if data.schedule is not None and not np.ptp(end) else [data.start / end.max(), end / end.max()]
        return times if data.entry is None else [*times, _rescaled(data.entry)]

    def fields(self) -> list[np.ndarray]:
        """Return the columns of `Fields`, with one value for each row of the table."""
        data, histories, end = self.data, self._histories, self.data.require_planned_end()
        require_events_in_both_arms(data)
        length = (data.stop - data.start) / end.max()
        fields = Fields(
            at_risk=np.ones(len(data)),
            treated_time=length * data.treatment,
            untreated_rest=histories.from_here(length * ~data.treatment),
            unobserved=(end - data.stop[data.is_last][histories.person]) / end.max(),
            remaining=(end - data.start) / end.max(),
            weight=histories.from_here(data.event) * censoring_weights(data),
            contrast=data.treatment,
        )
        return list(fields)


def residual_fields(context: Context, data: Visits) -> Fields:
    """Return the `Fields` of each row, with the residual of the g-methods' model of treatment as the contrast."""
    fields, nuisances = Fields(*Panel(data).fields()), Nuisances(data)
    (model,) = nuisances.treatment()
    return fields._replace(contrast=np.bincount(nuisances.pieces.row, model.residual))


def split(rng: np.random.Generator, people: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw the training people and the validation people. The last tenth is the paper's test set, and is not used."""
    if people < 10:
        raise CannotEstimate("a network needs at least 10 people")
    training, validation, _ = np.split(
        rng.permutation(people), np.round(people * np.cumsum([TRAINING, VALIDATION])).astype(int)
    )
    return training, validation


def _rescaled(values: np.ndarray) -> np.ndarray:
    """Standardise an input only if it is so large that it would saturate a unit, or so small as never to move it."""
    usual = USUAL_SCALE[0] <= values.std() and np.sqrt((values**2).mean()) <= USUAL_SCALE[1]
    return values if usual else (values - values.mean()) / (values.std() if np.ptp(values) else 1)


FIELDS = len(Fields._fields)


def mimic_contrast(
    rng: np.random.Generator, at_risk: np.ndarray, treatment: np.ndarray, probability: np.ndarray, draws: int
) -> np.ndarray:
    """Return the contrast of `ge-mimic`: the real treatment minus the mean of redrawn ones, each at unit length.

    Taking the mean first makes the cost of training independent of the number of draws.
    """
    n = np.maximum(at_risk.sum(-1, keepdims=True), 1)

    def unit(binary: np.ndarray) -> np.ndarray:
        count = binary.sum(-1, keepdims=True, dtype=np.float32)
        return (binary - count / n) * at_risk / np.sqrt(np.maximum(count * (1 - count / n), 1e-6))

    return (
        unit(treatment) - sum(unit(rng.random(at_risk.shape, np.float32) < probability) for _ in range(draws)) / draws
    )


def with_instruments(table: np.ndarray, covariates: list[int], *, varying: bool) -> np.ndarray:
    """Append to the table the number at risk, each person's leverage, and the instruments.

    The basis is 1, the inputs, and the products of the inputs at the positions `covariates`. The instruments are the
    contrast times each term of the basis if `varying`, and otherwise the contrast alone. At each visit they are made
    orthonormal, and orthogonal to the basis. A leverage is the sum of a person's squared instruments.
    """
    row = Fields(*table[:, :FIELDS].swapaxes(0, 1))
    pairs = interaction_pairs(covariates)
    count = 1 + varying * (table.shape[1] - FIELDS + len(pairs))
    columns = np.zeros((len(table), 2 + count, table.shape[2]), dtype=table.dtype)
    for visit, at_risk in enumerate(row.at_risk > 0):
        inputs, n = table[visit, FIELDS:][:, at_risk].astype(float), at_risk.sum()
        basis = _orthonormal(np.array([np.ones(n), *inputs, *(inputs[i] * inputs[j] for i, j in pairs)]))
        scores = (basis if varying else np.full((1, n), n**-0.5)) * row.contrast[visit, at_risk]
        found = _orthonormal(scores - scores @ basis.T @ basis, largest=1)
        columns[visit, 0] = n
        columns[visit, 1 : 2 + len(found)][:, at_risk] = [(found**2).sum(0), *found]
    return np.concatenate([table, columns], axis=1)


def case_cohort(rng: np.random.Generator, table: np.ndarray) -> np.ndarray:
    """Keep everyone with an event and a random sample of the others, who count only in the horizon and the penalty.

    The size is a power of 2, so that the replicates of a cell can mostly share a stack.
    """
    had_event = Fields(*table[0, :FIELDS]).weight > 0
    size = max(MIN_SAMPLE, 2 ** math.ceil(math.log2(SAMPLE_PER_EVENT * had_event.sum())))
    return table[..., np.sort(np.lexsort([rng.random(len(had_event)), ~had_event])[:size])]


def _orthonormal(terms: np.ndarray, largest: float | None = None) -> np.ndarray:
    """Return the right singular vectors of the terms, which are an orthonormal basis of their span.

    Training magnifies rounding, so another basis of the same span would give visibly different estimates. Pass the
    `largest` possible singular value where the terms could be nothing but rounding error.
    """
    _, sizes, axes = np.linalg.svd(terms, full_matrices=False)
    return axes[sizes > RANK * (largest or sizes[0])]
