"""Training many small recurrent networks at once, as one stack of tensors.

A stack holds the networks of several replicates, each from several random starts. Weights have the shape (replicates,
starts, ...), and inputs have (replicates, visits, features, people). The optimiser is NAdam, whose gradient and update
are compiled as one function where that saves time.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

GATES = {"rnn": 1, "lstm": 4}
TRUNCATED_SD = 0.8796
"""The SD of a standard normal variable that is truncated at -2 and 2."""

RATE = 0.005
OPTIONS: dict[str, Any] = {"compile_threads": 1, "cpp.enable_floating_point_contract_flag": "fast"}

Loss = Callable[..., Tensor]
"""A function of the weights and a batch that gives a loss for each replicate and start."""

CACHE = 90_000
"""The most units times people in one stack, so that its tensors stay in a CPU's cache."""
CALL_COST, WORTH_COMPILING = 20_000, 1e7
"""The fixed cost of a training step, and the total cost above which compiling saves time.

Both are counted in evaluations of one unit for one person at each visit. With 3 visits the second is about half a
second.
"""
MAX_COMPILED_VISITS = 16
"""Visits are unrolled, so the time to compile grows with them."""


class Weights(NamedTuple):
    input: Tensor
    recurrent: Tensor
    bias: Tensor
    output: Tensor
    output_bias: Tensor


def initial_weights(
    rngs: list[np.random.Generator], starts: int, cell: str, features: int, hidden: int, device: str
) -> Weights:
    """Draw Glorot normal weights. An LSTM's gates are in torch's order: input, forget, candidate, output."""
    units = GATES[cell] * hidden

    def glorot(fan_out: int, fan_in: int) -> np.ndarray:
        draws = np.array([_truncated_normal(rng, (starts, fan_out, fan_in)) for rng in rngs])
        return draws * np.sqrt(2 / (fan_in + fan_out)) / TRUNCATED_SD

    bias, output_bias = np.zeros((len(rngs), starts, units, 1)), np.zeros((len(rngs), starts, 1))
    bias[:, :, hidden : 2 * hidden] = 1  # the forget gate, if there is one
    weights = (glorot(units, features), glorot(units, hidden), bias, glorot(1, hidden), output_bias)
    return Weights(*(torch.tensor(weight, dtype=torch.float32, device=device) for weight in weights))


def outputs(weights: Weights, inputs: Tensor) -> list[Tensor]:
    """Run the networks, and return for each visit the logit of every replicate, start and person."""
    hidden = weights.output.shape[-1]
    logits = []
    state = memory = None
    for features in inputs[:, None].unbind(2):
        units = _product(weights.input, features) + weights.bias
        if state is not None:
            units = units + _product(weights.recurrent, state)
        if units.shape[2] == hidden:
            state = _tanh(units)
        else:
            input_gate, forget_gate, candidate, output_gate = units.chunk(4, dim=2)
            admitted = input_gate.sigmoid() * _tanh(candidate)
            memory = admitted if memory is None else admitted + forget_gate.sigmoid() * memory
            state = output_gate.sigmoid() * _tanh(memory)
        logits.append(_product(weights.output, state).squeeze(2) + weights.output_bias)
    return logits


def _product(matrix: Tensor, columns: Tensor) -> Tensor:
    # A compiler fuses a few broadcast products into their neighbours, but not a call to a matrix library.
    if matrix.shape[-1] == 1 or (torch.compiler.is_compiling() and matrix.shape[-1] <= 4):
        products = [matrix[..., i, None] * columns[:, :, i, None] for i in range(matrix.shape[-1])]
        return sum(products[1:], products[0])
    if columns.shape[1] == 1:  # the same for every start
        return torch.unflatten(matrix.flatten(1, 2) @ columns.squeeze(1), 1, matrix.shape[1:3])
    return matrix @ columns


def _tanh(x: Tensor) -> Tensor:
    """Compute tanh through the sigmoid, which on a CPU is several times faster than `torch.tanh`."""
    return 2 * (2 * x).sigmoid() - 1


def _truncated_normal(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    draws = rng.standard_normal(shape)
    while (beyond := np.abs(draws) > 2).any():
        draws[beyond] = rng.standard_normal(beyond.sum())
    return draws


class Trainer:
    """Runs NAdam on a stack of networks.

    NAdam updates each weight separately, so the gradient of the summed losses trains every network as if it were alone.
    """

    def __init__(self, loss: Loss, weights: Weights, steps: int, *, compiled: bool) -> None:
        self.weights = Weights(*(weight.clone(memory_format=torch.contiguous_format) for weight in weights))
        self._loss, self._step = loss, _compiled_step() if compiled else _step
        self._means, self._squares = ([torch.zeros_like(weight) for weight in self.weights] for _ in range(2))
        self._coefficients = iter(torch.tensor(_schedule(steps), dtype=torch.float32, device=weights.input.device))
        self._must_mark_sizes = compiled

    def step(self, people: Tensor, *settings: Tensor) -> None:
        """Update the weights once. `people` is a batch, with replicates on its first axis and people on its last."""
        if self._must_mark_sizes:
            self._must_mark_sizes = False
            # With these sizes marked dynamic, one compiled program serves them all, so that a replicate's result is
            # identical in any stack.
            torch._dynamo.maybe_mark_dynamic(people, [0, 3])
            for tensor in (*self.weights, *self._means, *self._squares):
                torch._dynamo.maybe_mark_dynamic(tensor, [0, 1])
        weights, self._means, self._squares = self._step(
            self._loss, self.weights, self._means, self._squares, next(self._coefficients), people, *settings
        )
        self.weights = Weights(*weights)


@cache
def can_compile(device: str) -> bool:
    """Say whether torch can compile here. Even with a warm cache, that needs a C++ compiler, or Triton for a GPU."""
    try:
        torch.compile(lambda x: x + 1, options=OPTIONS)(torch.ones(64, device=device))
    except Exception:
        return False
    return True


@cache
def _compiled_step() -> Callable:
    # Freeing one large block makes glibc keep smaller ones, rather than fault their pages in again at every step.
    np.empty(30 << 20, dtype=np.uint8)
    # The limit counts programs: one for each cell, number of visits and number of inputs.
    return torch.compile(_step, fullgraph=True, dynamic=False, options=OPTIONS, recompile_limit=1000)  # type: ignore[call-overload]


def _step(
    loss: Loss, weights: Weights, means: list[Tensor], squares: list[Tensor], coefficients: Tensor, *batch: Any
) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
    gradients = torch.func.grad(lambda tried: loss(Weights(*tried), *batch).sum())(tuple(weights))
    means = [0.9 * mean + 0.1 * gradient for mean, gradient in zip(means, gradients, strict=True)]
    squares = [0.999 * square + 0.001 * gradient**2 for square, gradient in zip(squares, gradients, strict=True)]
    of_gradient, of_mean, of_square = coefficients
    moved = [
        weight - (of_gradient * gradient + of_mean * mean) / ((of_square * square).sqrt() + 1e-7)
        for weight, gradient, mean, square in zip(weights, gradients, means, squares, strict=True)
    ]
    return moved, means, squares


def _schedule(steps: int) -> np.ndarray:
    """Return NAdam's factors for each step: those of the gradient, of its running mean and of its running square."""
    step = np.arange(1, steps + 2)
    momentum = 0.9 * (1 - 0.5 * 0.96 ** (0.004 * step))
    correction = 1 - momentum.cumprod()
    return np.column_stack(
        [(RATE * (1 - momentum) / correction)[:-1], (RATE * momentum / correction)[1:], 1 / (1 - 0.999 ** step[:-1])]
    )


class Plan(NamedTuple):
    """How the networks of a fit are divided into stacks, and whether their training is compiled."""

    compiled: bool
    replicates: int | None
    """The most replicates in one stack, or None for no limit."""
    groups_of_starts: int


def plan(device: str, visits: int, batch: int, starts: int, units: int, steps: int, *, eager: bool = False) -> Plan:
    """Plan a fit from its own size alone, so that its result does not depend on the other fits.

    In `units`, an LSTM's unit counts as two. An `eager` fit is never compiled.
    """
    size = starts * units * batch
    worthwhile = visits <= MAX_COMPILED_VISITS and steps * (CALL_COST + size) > WORTH_COMPILING
    compiled = worthwhile and not eager and can_compile(device)
    if device != "cpu":
        return Plan(compiled, None, 1)
    # Torch's own kernels round an element differently according to its place in the tensor, and training magnifies
    # that, so uncompiled replicates train alone. Compiled kernels do not, but a stack needs at least two replicates
    # and two starts, because a size of one would be compiled as a separate program.
    replicates = min(max(CACHE // size, 2), 8) if compiled else 1
    return Plan(compiled, replicates, max(1, min(math.ceil(replicates * size / CACHE), starts // 2)))


def group_by_shape(shapes: Sequence[Hashable]) -> list[list[int]]:
    """Group the positions of the data sets that have the same shape."""
    positions = defaultdict(list)
    for position, shape in enumerate(shapes):
        positions[shape].append(position)
    return list(positions.values())


def in_stacks(positions: list[int], most: int | None) -> list[list[int]]:
    """Cut the positions into stacks of at most `most`, or leave them as one if there is no limit."""
    return [positions[start : start + most] for start in range(0, len(positions), most)] if most else [positions]
