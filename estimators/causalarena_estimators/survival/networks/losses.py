"""The losses of the blip networks, which measure how far untreated lifetime depends on a contrast of treatment.

The horizon is the untreated time at which lifetimes are artificially censored. The paper's loss adds two correlations
at each visit: that of the censored lifetime, and that of its censoring indicator. Each is linear in Y = max(horizon -
untreated lifetime, 0), so here one correlation counts twice.
"""

import torch
from torch import Tensor

from causalarena_estimators.survival.networks.panel import FIELDS, Fields
from causalarena_estimators.survival.networks.training import Weights, outputs

CORRELATION_WEIGHT = 200
MAX_RATE = 4


def rates(weights: Weights, people: Tensor) -> list[Tensor]:
    """Return exp(psi) at each visit. `people` holds the fields, then the inputs, then any further columns."""
    inputs = people[:, :, FIELDS : FIELDS + weights.input.shape[-1]]
    return [MAX_RATE * logit.sigmoid() for logit in outputs(weights, inputs)]


def published_loss(weights: Weights, people: Tensor, penalty: Tensor, is_scaled: Tensor) -> Tensor:
    """Sum over visits the absolute correlation of Y with the contrast, and a penalty on the variance of psi.

    Unless the contrast `is_scaled` already, it is brought to unit length within each batch and visit.
    """
    loss = torch.zeros((), device=people.device)
    for _, row, n, y, spread in _visits(weights, people):
        contrast_squares = torch.where(is_scaled, 1, _co_moment(row.contrast, row.contrast, n).clamp(min=1e-6))
        squares = _co_moment(y, y, n).clamp(min=1e-6) * contrast_squares
        dependence = _co_moment(row.contrast, y, n).abs() * squares.rsqrt() * (n > 1)
        loss = loss + CORRELATION_WEIGHT * dependence + penalty * spread
    return loss


def jackknife_loss(weights: Weights, people: Tensor, penalty: Tensor) -> Tensor:
    """Sum over visits n times the R squared of Y on the instruments, less own terms, and the penalty.

    The squared moments are a sum over pairs of people. The terms that pair a person with themselves have a positive
    mean even at the true psi, and a network could lower them by censoring the events that weigh most. Without them the
    loss has a mean of 0 there. `people` holds the columns of `with_instruments`.
    """
    loss, first = torch.zeros((), device=people.device), FIELDS + weights.input.shape[-1]
    for visit, _, _, y, spread in _visits(weights, people):
        columns = people[:, None, visit]
        n, leverage, instruments = columns[:, :, first, 0], columns[:, :, first + 1], columns[:, :, first + 2 :]
        explained = (instruments * y[:, :, None]).sum(-1).square().sum(-1) - (leverage * y * y).sum(-1)
        loss = loss + n * explained / _co_moment(y, y, n).clamp(min=1e-6) + penalty * spread
    return loss


def _visits(weights: Weights, people: Tensor) -> list[tuple[int, Fields, Tensor, Tensor, Tensor]]:
    """For each visit, last first, return its number, its fields, the number at risk, Y, and the variance of psi."""
    treated = torch.zeros((), device=people.device)
    visits = []
    for visit, rate in reversed(list(enumerate(rates(weights, people)))):
        row = Fields(*people[:, None, visit, :FIELDS].unbind(2))
        treated = treated + row.treated_time * rate
        lifetime = treated + row.untreated_rest
        # The horizon is each person's remaining follow-up times the batch's lowest speed, in untreated time per unit
        # of time. A person's own speed depends on their treatment, so it would bias the loss.
        speed = (lifetime.detach() + row.unobserved + (1 - row.at_risk) * 1e6) / (row.remaining + 1 - row.at_risk)
        y = row.weight * torch.relu(speed.amin(-1, keepdim=True) * row.remaining - lifetime)
        psi = row.at_risk * rate.log()
        n = row.at_risk.sum(-1).clamp(min=1)
        visits.append((visit, row, n, y, _co_moment(psi, psi, n) / n))
    return visits


def _co_moment(a: Tensor, b: Tensor, n: Tensor) -> Tensor:
    return (a * b).sum(-1) - a.sum(-1) * b.sum(-1) / n
