"""A 1-d ResNet that gives the log odds of falling ill in each year (section 8.2 of the paper), and its training."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from causalarena import Context
from causalarena_scenarios.before_after.waveform.design import Design
from causalarena_scenarios.before_after.waveform.people import YEARS, People
from causalarena_scenarios.before_after.waveform.signals import record

BATCH, RATE, DECAY, DROPOUT = 128, 5e-3, 0.05, 0.05
CHUNK = 512
"""Recordings made or read at a time."""
COMPONENTS = 3


def _convolution(before: int, after: int, size: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv1d(before, after, size, stride, size // 2, bias=False), nn.BatchNorm1d(after))


class Block(nn.Module):
    def __init__(self, before: int, after: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            _convolution(before, after, 3, stride), nn.ReLU(), nn.Dropout(DROPOUT), _convolution(after, after, 3)
        )
        self.shortcut = nn.Identity() if stride == 1 else _convolution(before, after, 1, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return functional.relu(self.body(x) + self.shortcut(x))


class HazardNetwork(nn.Module):
    def __init__(self, design: Design, baseline: torch.Tensor) -> None:
        super().__init__()
        width = design.width
        layers: list[nn.Module] = [_convolution(design.leads, width, 7, stride=2), nn.ReLU()]
        for stage, blocks in enumerate(design.blocks):
            for block in range(blocks):
                stride = 2 if stage and not block else 1
                layers.append(Block(width, width * stride, stride))
                width *= stride
        self.trunk = nn.Sequential(*layers)
        self.head = nn.Sequential(nn.Linear(width + 1, 32), nn.ReLU(), nn.Dropout(DROPOUT), nn.Linear(32, YEARS))
        self.baseline = nn.Parameter(baseline)

    def forward(self, signal: torch.Tensor, age: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The log odds by year, and the embedding."""
        embedding = self.trunk(signal).mean(dim=2)
        return self.baseline + self.head(torch.column_stack([embedding, age])), embedding


def train_network(context: Context, design: Design) -> tuple[HazardNetwork, np.ndarray]:
    """On untreated people, by the discrete-time likelihood. Also gives the embedding's first principal directions."""
    people = People.draw(context.rng, design.n_train)
    outcomes = people.outcomes()
    at_risk = ~np.isnan(outcomes) & (np.pad(outcomes, [(0, 0), (1, 0)])[:, :-1] == 0)
    falls_ill = at_risk & (outcomes == 1)
    baseline = np.log((falls_ill.sum(axis=0) + 0.5) / ((at_risk & ~falls_ill).sum(axis=0) + 0.5))

    with _seeded(context):
        strain, age, counted, target = (_tensor(x, context) for x in (people.strain, people.age, at_risk, falls_ill))
        signals = torch.empty(design.n_train, design.leads, design.samples, device=context.device)
        for part, own in zip(torch.split(signals, CHUNK), torch.split(strain, CHUNK), strict=True):
            part.copy_(record(own, design.leads, design.samples))
        network = HazardNetwork(design, torch.tensor(baseline, dtype=torch.float32)).to(context.device)

        batches = -(-design.n_train // BATCH)
        optimiser = torch.optim.AdamW(network.parameters(), weight_decay=DECAY, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, RATE, total_steps=design.epochs * batches)
        for _ in range(design.epochs):
            for batch in torch.randperm(design.n_train, device=context.device).tensor_split(batches):
                log_odds, _ = network(signals[batch], age[batch])
                optimiser.zero_grad()
                torch.autograd.backward(
                    functional.binary_cross_entropy_with_logits(log_odds, target[batch], counted[batch])
                )
                optimiser.step()
                schedule.step()
        optimiser.zero_grad()

        with torch.no_grad():
            embedding = network.eval()(signals[:CHUNK], age[:CHUNK])[1].cpu().double().numpy()
    directions = np.linalg.svd(embedding - embedding.mean(axis=0), full_matrices=False).Vh[:COMPONENTS]
    return network.cpu(), directions.T


def examine(context: Context, design: Design, strain: np.ndarray, age: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Record each person once. Returns their measurements (age and the principal components) and risks by year."""
    network, directions = context.shared(train_network, design)
    network.to(context.device)
    with _seeded(context), torch.no_grad():
        chunks = zip(*(torch.split(_tensor(values, context), CHUNK) for values in (strain, age)), strict=True)
        read = [network(record(own, design.leads, design.samples), own_age) for own, own_age in chunks]
    log_odds, embedding = (torch.cat(parts).cpu().double().numpy() for parts in zip(*read, strict=True))
    risk = -np.expm1(-np.logaddexp(0, log_odds).cumsum(axis=1))
    return np.column_stack([age, embedding @ directions]), risk


def _tensor(values: np.ndarray, context: Context) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.float32, device=context.device)


@contextmanager
def _seeded(context: Context) -> Iterator[None]:
    """Layers and dropout draw on torch's global stream, so it is seeded from the context and put back afterwards."""
    seed, on_gpu = int(context.rng.integers(2**63)), context.device != "cpu"
    with (
        torch.random.fork_rng([torch.cuda.current_device()] if on_gpu else []),
        torch.backends.cudnn.flags(enabled=True, deterministic=True),
    ):
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            torch.cuda.manual_seed(seed)
        yield
