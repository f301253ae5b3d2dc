"""Fitting the blip networks, which give psi, from several starts and for several replicates at once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
import torch

from causalarena import Context, Estimate
from causalarena.problems import Visits
from causalarena_estimators.survival.networks.average import LevelEquation, corrected_average
from causalarena_estimators.survival.networks.exposure import Exposure, exposures
from causalarena_estimators.survival.networks.losses import (
    MAX_RATE,
    distance_loss,
    jackknife_loss,
    published_loss,
    rates,
)
from causalarena_estimators.survival.networks.panel import (
    FIELDS,
    PREVIOUS,
    Fields,
    Panel,
    case_cohort,
    mimic_contrast,
    residual_fields,
    with_instruments,
)
from causalarena_estimators.survival.networks.training import (
    Loss,
    Plan,
    Trainer,
    Weights,
    group_by_shape,
    in_stacks,
    initial_weights,
    plan,
)

BEST_STARTS = 3
MIN_PENALTY, PENALTY_PER_INPUT = 30.0, 10.0
LOSSES = {"linear": jackknife_loss, "distance": distance_loss}


@dataclass(frozen=True)
class Settings:
    """The parameters and class variables of a `BlipNetwork`."""

    cell: str
    hidden: int
    starts: int
    epochs: int
    penalty: float | None
    inputs: list[str] | None
    batches: int
    mimics: int
    """The number of redrawn treatments to contrast the real one with. With none, the contrast is its residual."""
    basis: bool
    """Whether the instruments are the contrast times each term of a basis, or the contrast alone."""
    dependence: str
    as_published: bool


class TrainingData(NamedTuple):
    """One data set, ready to train on."""

    table: np.ndarray
    training: np.ndarray
    validation: np.ndarray
    rng: np.random.Generator


def fit_blips(datasets: Sequence[Visits], contexts: Sequence[Context], settings: Settings) -> list[list[Estimate]]:
    """For each data set, estimate psi at every row, and its average."""
    panels = [Panel(data) for data in datasets]
    inputs = [panel.inputs(settings.inputs) for panel in panels]
    if settings.as_published:
        fitted = exposures(datasets, contexts)
        prepared = [_split(*one, settings) for one in zip(panels, fitted, inputs, contexts, strict=True)]
    else:
        rows = [context.shared(residual_fields, data) for data, context in zip(datasets, contexts, strict=True)]
        prepared = [_everyone(*one, settings) for one in zip(panels, rows, inputs, contexts, strict=True)]

    answers = []
    for i, (wide, diagnostics) in enumerate(_train_in_stacks(prepared, settings, contexts[0].device)):
        psi = wide[panels[i].cells].astype(float)
        if settings.as_published:
            average = Estimate("average_psi", psi.mean())
        else:
            equation = LevelEquation(panels[i], rows[i], psi, inputs[i])
            average = corrected_average(equation, psi.mean(), contexts[i].level)
            diagnostics["shift"] = average.value - psi.mean()
            psi += diagnostics["shift"]
        answers.append([Estimate("psi", psi, diagnostics=diagnostics), average])
    return answers


def _everyone(
    panel: Panel, row: Fields, inputs: list[np.ndarray], context: Context, settings: Settings
) -> TrainingData:
    """Prepare a data set for the jackknife loss, which holds nobody out."""
    table = panel.wide([*row, *inputs])
    if settings.mimics:
        wide, treatment = Fields(*table[:, :FIELDS].swapaxes(0, 1)), panel.wide([panel.data.treatment])[:, 0]
        probability = treatment - wide.contrast
        wide.contrast[:] = mimic_contrast(context.rng, wide.at_risk, treatment, probability, settings.mimics)
    covariates = [i for i, name in enumerate(settings.inputs or panel.data.covariates) if name != PREVIOUS]
    sample = case_cohort(context.rng, with_instruments(table, covariates, varying=settings.basis))
    return TrainingData(table, sample, sample, context.rng)


def _split(
    panel: Panel, exposure: Exposure, inputs: list[np.ndarray], context: Context, settings: Settings
) -> TrainingData:
    """Prepare a data set for the published loss, with the exposure network's training and validation people."""
    table, rng = panel.wide([*panel.fields(), *inputs]), context.rng
    training, validation = (_subset(table, exposure, side, rng, settings) for side in ("training", "validation"))
    return TrainingData(table, training, validation, rng)


def _train_in_stacks(
    prepared: list[TrainingData], settings: Settings, device: str
) -> list[tuple[np.ndarray, dict[str, float]]]:
    """For each data set, return psi by visit and person, and diagnostics."""
    found: dict[int, tuple[np.ndarray, dict[str, float]]] = {}
    units, steps = settings.hidden * (1 + (settings.cell == "lstm")), settings.epochs * settings.batches
    name = "validation_loss" if settings.as_published else "training_loss"
    for positions in group_by_shape([(one.table.shape[1], one.training.shape) for one in prepared]):
        visits, _, people = prepared[positions[0]].training.shape
        sorts = settings.dependence == "distance"  # a compiler cannot speed up a sort
        how = plan(device, visits, people // settings.batches, settings.starts, units, steps, eager=sorts)
        for stack in in_stacks(positions, how.replicates):
            outcomes = _train([prepared[i] for i in stack], settings, device, how)
            for i, (psi, loss) in zip(stack, outcomes, strict=False):
                found[i] = psi, {name: loss, "compiled": how.compiled}
    return [found[position] for position in range(len(prepared))]


def _train(prepared: list[TrainingData], settings: Settings, device: str, how: Plan) -> list[tuple[np.ndarray, float]]:
    """For each replicate, return psi by visit and person, and the mean final loss of the starts that gave it."""
    if how.compiled and len(prepared) == 1:  # a compiled stack needs two replicates: see `plan`
        prepared = [*prepared, prepared[0]._replace(rng=np.random.default_rng(0))]
    rngs = [one.rng for one in prepared]
    training = torch.tensor(np.array([one.training for one in prepared]), device=device)
    features = prepared[0].table.shape[1] - FIELDS
    weights = initial_weights(rngs, settings.starts, settings.cell, features, settings.hidden, device)
    loss: Loss = published_loss if settings.as_published else LOSSES[settings.dependence]
    # Each input is another direction in which psi could follow noise, so the default penalty grows with their number.
    penalty = max(MIN_PENALTY, PENALTY_PER_INPUT * features) if settings.penalty is None else settings.penalty
    fixed = [torch.tensor(penalty, device=device)]
    if settings.as_published:
        fixed.append(torch.tensor(settings.mimics > 0, device=device))
    else:
        weights.output_bias.fill_(-math.log(MAX_RATE - 1))  # so that psi starts near 0
    groups = zip(*(weight.tensor_split(how.groups_of_starts, 1) for weight in weights), strict=True)
    steps = settings.epochs * settings.batches
    trainers = [Trainer(loss, Weights(*group), steps, compiled=how.compiled) for group in groups]
    for _ in range(settings.epochs):
        for batch, trainer in product(_batches(training, rngs, settings.batches), trainers):
            trainer.step(batch, *fixed)
    weights = Weights(*(torch.cat(parts, 1) for parts in zip(*(trainer.weights for trainer in trainers), strict=True)))

    outcomes = []
    kept = min(BEST_STARTS, settings.starts) if settings.as_published else settings.starts
    for replicate, one in enumerate(prepared):
        own = Weights(*(weight[replicate, None] for weight in weights))
        losses, best = loss(own, torch.tensor(one.validation[None], device=device), *fixed)[0].topk(kept, largest=False)
        chosen = rates(Weights(*(weight[:, best] for weight in own)), torch.tensor(one.table[None], device=device))
        outcomes.append((torch.stack(chosen).log().mean((1, 2)).numpy(force=True), losses.mean().item()))
    return outcomes


def _subset(
    table: np.ndarray, exposure: Exposure, side: str, rng: np.random.Generator, settings: Settings
) -> np.ndarray:
    """Return the training or the validation people with their contrast, padded with zeros to fill whole batches."""
    people = getattr(exposure, side)
    subset, probability = table[..., people], exposure.probability[:, people]
    row = Fields(*subset[:, :FIELDS].swapaxes(0, 1))
    if settings.mimics:
        row.contrast[:] = mimic_contrast(rng, row.at_risk, row.contrast, probability, settings.mimics)
    else:
        row.contrast[:] -= probability
    return np.pad(subset, [(0, 0), (0, 0), (0, -len(people) % settings.batches)])


def _batches(training: torch.Tensor, rngs: list[np.random.Generator], count: int) -> list[torch.Tensor]:
    if count == 1:
        return [training]
    # The order within a batch does not matter, and ascending order is several times quicker to gather.
    orders = np.sort([rng.permutation(training.shape[-1]).reshape(count, -1) for rng in rngs])
    batches = torch.tensor(orders, device=training.device).unbind(1)
    return [training.gather(3, batch[:, None, None].expand(*training.shape[:3], -1)) for batch in batches]
