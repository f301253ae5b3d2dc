"""Training blip networks: every start of several replicates at once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch

from causalarena import Context
from causalarena.problems import Visits
from causalarena_estimators.survival.networks.exposure import Exposure, exposures
from causalarena_estimators.survival.networks.loss import FIELDS, blip_loss, mimic_contrast, rates
from causalarena_estimators.survival.networks.panel import TRAINING, Fields, Panel
from causalarena_estimators.survival.networks.recurrent import Weights, initial_weights
from causalarena_estimators.survival.networks.stacks import Plan, alike, in_stacks, plan
from causalarena_estimators.survival.networks.training import Trainer

BEST_STARTS = 3


@dataclass(frozen=True)
class Settings:
    cell: str
    hidden: int
    starts: int
    epochs: int
    penalty: float
    inputs: list[str] | None
    batches: int
    mimics: int
    """Redrawn treatments to contrast the real one with; with none, the contrast is its residual."""


def fit_blips(
    datasets: Sequence[Visits], contexts: Sequence[Context], settings: Settings
) -> list[tuple[np.ndarray, dict[str, float]]]:
    """For each data set, psi at every row, and diagnostics."""
    device = contexts[0].device
    panels = [Panel(data) for data in datasets]
    tables = [panel.wide([*panel.fields(), *panel.inputs(settings.inputs)]) for panel in panels]
    fitted = exposures(datasets, contexts)
    found = {}
    for positions in alike([table.shape for table in tables]):
        visits, _, people = tables[positions[0]].shape
        batch, steps = math.ceil(TRAINING * people / settings.batches), settings.epochs * settings.batches
        how = plan(device, visits, batch, settings.starts, settings.hidden * (1 + (settings.cell == "lstm")), steps)
        for stack in in_stacks(positions, how.replicates):
            members = [(tables[i], fitted[i], contexts[i].rng) for i in stack]
            for i, (psi, loss) in zip(stack, _train(members, settings, device, how), strict=False):
                found[i] = psi[panels[i].cells].astype(float), {"validation_loss": loss, "compiled": how.compiled}
    return [found[position] for position in range(len(datasets))]


def _train(
    members: list[tuple[np.ndarray, Exposure, np.random.Generator]], settings: Settings, device: str, how: Plan
) -> list[tuple[np.ndarray, float]]:
    """For each replicate, psi by visit and person, and the validation loss."""
    if how.compiled and len(members) == 1:
        members = [*members, (*members[0][:2], np.random.default_rng(0))]
    rngs = [rng for _, _, rng in members]
    training, validation = (
        torch.tensor(
            np.array([_subset(table, exposure, side, rng, settings) for table, exposure, rng in members]), device=device
        )
        for side in ("training", "validation")
    )
    fixed = (torch.tensor(settings.penalty, device=device), torch.tensor(settings.mimics > 0, device=device))
    weights = initial_weights(rngs, settings.starts, settings.cell, training.shape[2] - FIELDS, settings.hidden, device)
    groups = zip(*(weight.tensor_split(how.groups_of_starts, 1) for weight in weights), strict=True)
    steps = settings.epochs * settings.batches
    trainers = [Trainer(blip_loss, Weights(*group), steps, compiled=how.compiled) for group in groups]
    for _ in range(settings.epochs):
        for batch, trainer in product(_batches(training, rngs, settings.batches), trainers):
            trainer.step(batch, *fixed)
    weights = Weights(*(torch.cat(parts, 1) for parts in zip(*(trainer.weights for trainer in trainers), strict=True)))

    outcomes = []
    for replicate, (table, _, _) in enumerate(members):
        own = Weights(*(weight[replicate, None] for weight in weights))
        losses = blip_loss(own, validation[replicate, None], *fixed)[0]
        losses, best = losses.topk(min(BEST_STARTS, settings.starts), largest=False)
        chosen = rates(Weights(*(weight[:, best] for weight in own)), torch.tensor(table[None], device=device))
        outcomes.append((torch.stack(chosen).log().mean((1, 2)).numpy(force=True), losses.mean().item()))
    return outcomes


def _subset(
    table: np.ndarray, exposure: Exposure, side: str, rng: np.random.Generator, settings: Settings
) -> np.ndarray:
    """One side of the split with its contrast, padded with nobodies to whole batches."""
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
    # Within a batch order is immaterial, and ascending order is several times quicker to gather.
    orders = np.sort([rng.permutation(training.shape[-1]).reshape(count, -1) for rng in rngs])
    batches = torch.tensor(orders, device=training.device).unbind(1)
    return [training.gather(3, batch[:, None, None].expand(*training.shape[:3], -1)) for batch in batches]
