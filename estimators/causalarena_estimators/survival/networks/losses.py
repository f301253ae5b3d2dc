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
DISTANCE_WEIGHT = 1.5
"""Gives the distance statistic roughly the spread of a squared z, so that one penalty suits both."""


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
    mean even at the true psi, and a network could lower them by censoring the events that weigh most. `people` holds
    the columns of `with_instruments`.
    """
    loss = torch.zeros((), device=people.device)
    for visit, _, _, y, spread in _visits(weights, people):
        n, leverage, instruments = _instruments(weights, people, visit)
        explained = (instruments * y[:, :, None]).sum(-1).square().sum(-1) - (leverage * y * y).sum(-1)
        loss = loss + n * explained / _co_moment(y, y, n).clamp(min=1e-6) + penalty * spread
    return loss


def distance_loss(weights: Weights, people: Tensor, penalty: Tensor) -> Tensor:
    """Return `jackknife_loss`, with the distance covariance of Y and the instruments in place of their covariance."""
    loss = torch.zeros((), device=people.device)
    for visit, _, _, y, spread in _visits(weights, people):
        loss = loss + DISTANCE_WEIGHT * distance_statistic(y, *_instruments(weights, people, visit)) + penalty * spread
    return loss


def distance_statistic(y: Tensor, n: Tensor, leverage: Tensor, instruments: Tensor) -> Tensor:
    """Sum over pairs of different people their instruments' product times their doubly centred -|Y - Y'|.

    The sum is divided by the mean of |Y - Y'|. That distance is the length of the thresholds that separate the two, so
    one sort and running sums replace the n squared pairs. Y must be 0 for whoever is left out or not at risk.
    """
    y, order = y.sort(dim=-1, descending=True)
    gaps = -y.diff()
    ordered = instruments.take_along_dim(order[:, :, None], dim=-1)
    squares = ordered.cumsum(-1).square().sum(2)[..., :-1]
    share = (torch.arange(1, y.shape[-1], device=y.device) / n[..., None]).clamp(max=1)
    # Each instrument has unit length, so everyone's leverages add up to the number of instruments.
    above, total = leverage.take_along_dim(order, dim=-1).cumsum(-1)[..., :-1], instruments.any(-1).sum(-1, True)
    own = above * (1 - share) ** 2 + (total - above) * share**2
    return (gaps * (squares - own)).sum(-1) / (gaps * share * (1 - share)).sum(-1).clamp(min=1e-6)


def _instruments(weights: Weights, people: Tensor, visit: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return what `with_instruments` appended at one visit: the number at risk, the leverages and the instruments."""
    columns = people[:, None, visit, FIELDS + weights.input.shape[-1] :]
    return columns[:, :, 0, 0], columns[:, :, 1], columns[:, :, 2:]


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
