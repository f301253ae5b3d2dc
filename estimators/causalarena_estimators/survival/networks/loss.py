"""The losses of the blip networks.

The paper adds two correlations at each visit, of the artificially censored time and of its censoring indicator.
Each is linear in Y = max(horizon - untreated lifetime, 0), so here one correlation counts twice.
"""

import numpy as np
import torch
from torch import Tensor

from causalarena_estimators.survival.networks.panel import Fields
from causalarena_estimators.survival.networks.recurrent import Weights, outputs

DEPENDENCE = 200
MAX_RATE = 4
FIELDS = len(Fields._fields)


def rates(weights: Weights, people: Tensor) -> list[Tensor]:
    """exp(psi) at each visit. `people` holds the fields, then the inputs, then any instruments."""
    inputs = people[:, :, FIELDS : FIELDS + weights.input.shape[-1]]
    return [MAX_RATE * logit.sigmoid() for logit in outputs(weights, inputs)]


def blip_loss(weights: Weights, people: Tensor, penalty: Tensor, is_scaled: Tensor) -> Tensor:
    """Unless the contrast `is_scaled` already, it is brought to unit length within each batch and visit."""
    loss = torch.zeros((), device=people.device)
    for _, row, n, y, spread in _visits(weights, people):
        contrast_squares = torch.where(is_scaled, 1, _co_moment(row.contrast, row.contrast, n).clamp(min=1e-6))
        squares = _co_moment(y, y, n).clamp(min=1e-6) * contrast_squares
        dependence = _co_moment(row.contrast, y, n).abs() * squares.rsqrt() * (n > 1)
        loss = loss + DEPENDENCE * dependence + penalty * spread
    return loss


def basis_loss(weights: Weights, people: Tensor, penalty: Tensor) -> Tensor:
    """The instruments are centred and orthonormal, so each visit adds n times the R squared of Y on them."""
    loss = torch.zeros((), device=people.device)
    for visit, _, n, y, spread in _visits(weights, people):
        instruments = people[:, None, visit, FIELDS + weights.input.shape[-1] :]
        explained = (instruments * y[:, :, None]).sum(-1).square().sum(-1)
        loss = loss + n * explained / _co_moment(y, y, n).clamp(min=1e-6) + penalty * spread
    return loss


def _visits(weights: Weights, people: Tensor) -> list[tuple[int, Fields, Tensor, Tensor, Tensor]]:
    """From the last visit to the first: its number, its fields, how many are at risk, Y, and the variance of psi."""
    treated = torch.zeros((), device=people.device)
    visits = []
    for visit, rate in reversed(list(enumerate(rates(weights, people)))):
        row = Fields(*people[:, None, visit, :FIELDS].unbind(2))
        treated = treated + row.treated_time * rate
        lifetime = treated + row.untreated_rest
        # The horizon is the batch's least, in proportion to each person's follow-up. A person's own would be biased.
        pace = (lifetime.detach() + row.unobserved + (1 - row.at_risk) * 1e6) / (row.remaining + 1 - row.at_risk)
        y = row.weight * torch.relu(pace.amin(-1, keepdim=True) * row.remaining - lifetime)
        psi = row.at_risk * rate.log()
        n = row.at_risk.sum(-1).clamp(min=1)
        visits.append((visit, row, n, y, _co_moment(psi, psi, n) / n))
    return visits


def _co_moment(a: Tensor, b: Tensor, n: Tensor) -> Tensor:
    return (a * b).sum(-1) - a.sum(-1) * b.sum(-1) / n


def mimic_contrast(
    rng: np.random.Generator, at_risk: np.ndarray, treatment: np.ndarray, probability: np.ndarray, draws: int
) -> np.ndarray:
    """The real treatment at unit length, less the mean of redrawn ones. So the number of draws costs no training."""
    n = np.maximum(at_risk.sum(-1, keepdims=True), 1)

    def unit(binary: np.ndarray) -> np.ndarray:
        count = binary.sum(-1, keepdims=True, dtype=np.float32)
        return (binary - count / n) * at_risk / np.sqrt(np.maximum(count * (1 - count / n), 1e-6))

    return (
        unit(treatment) - sum(unit(rng.random(at_risk.shape, np.float32) < probability) for _ in range(draws)) / draws
    )
