"""NAdam on a stack of independent networks, with the gradient and the update compiled as one function."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from causalarena_estimators.survival.networks.recurrent import Weights

RATE = 0.005
OPTIONS: dict[str, Any] = {"compile_threads": 1, "cpp.enable_floating_point_contract_flag": "fast"}

Loss = Callable[..., Tensor]
"""Of the weights and a batch, for each replicate and start."""


class Trainer:
    """NAdam acts on each weight alone, so the gradient of the summed losses trains every network as if by itself."""

    def __init__(self, loss: Loss, weights: Weights, steps: int, *, compiled: bool) -> None:
        self.weights = Weights(*(weight.clone(memory_format=torch.contiguous_format) for weight in weights))
        self._loss, self._step = loss, _compiled_step() if compiled else _step
        self._means, self._squares = ([torch.zeros_like(weight) for weight in self.weights] for _ in range(2))
        self._coefficients = iter(torch.tensor(_schedule(steps), dtype=torch.float32, device=weights.input.device))
        self._unmarked = compiled

    def step(self, people: Tensor, *settings: Tensor) -> None:
        """`people` has replicates first and people last."""
        if self._unmarked:
            self._unmarked = False
            # One program then serves any sizes, and gives a replicate the same bits in any stack.
            torch._dynamo.maybe_mark_dynamic(people, [0, 3])
            for tensor in (*self.weights, *self._means, *self._squares):
                torch._dynamo.maybe_mark_dynamic(tensor, [0, 1])
        weights, self._means, self._squares = self._step(
            self._loss, self.weights, self._means, self._squares, next(self._coefficients), people, *settings
        )
        self.weights = Weights(*weights)


@cache
def can_compile(device: str) -> bool:
    """Even with a warm cache this takes a C++ compiler, or Triton for a GPU."""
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
    step = np.arange(1, steps + 2)
    momentum = 0.9 * (1 - 0.5 * 0.96 ** (0.004 * step))
    unspent = 1 - momentum.cumprod()
    return np.column_stack(
        [(RATE * (1 - momentum) / unspent)[:-1], (RATE * momentum / unspent)[1:], 1 / (1 - 0.999 ** step[:-1])]
    )
