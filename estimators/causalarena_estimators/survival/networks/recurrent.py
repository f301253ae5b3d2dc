"""Many small recurrent networks as one tensor program.

Weights are replicates by starts by their own shape; inputs are replicates by visits by features by people.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

GATES = {"rnn": 1, "lstm": 4}
TRUNCATED_SD = 0.8796


class Weights(NamedTuple):
    input: Tensor
    recurrent: Tensor
    bias: Tensor
    output: Tensor
    output_bias: Tensor


def initial_weights(
    rngs: list[np.random.Generator], starts: int, cell: str, features: int, hidden: int, device: str
) -> Weights:
    """Glorot normal. An LSTM's gates are in torch's order: input, forget, candidate, output."""
    units = GATES[cell] * hidden

    def glorot(fan_out: int, fan_in: int) -> np.ndarray:
        draws = np.array([_truncated_normal(rng, (starts, fan_out, fan_in)) for rng in rngs])
        return draws * np.sqrt(2 / (fan_in + fan_out)) / TRUNCATED_SD

    bias, output_bias = np.zeros((len(rngs), starts, units, 1)), np.zeros((len(rngs), starts, 1))
    bias[:, :, hidden : 2 * hidden] = 1  # the forget gate, if there is one
    weights = (glorot(units, features), glorot(units, hidden), bias, glorot(1, hidden), output_bias)
    return Weights(*(torch.tensor(weight, dtype=torch.float32, device=device) for weight in weights))


def outputs(weights: Weights, inputs: Tensor) -> list[Tensor]:
    """For each visit, the logit of every replicate, start and person."""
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
            admit, forget, candidate, emit = units.chunk(4, dim=2)
            admitted = admit.sigmoid() * _tanh(candidate)
            memory = admitted if memory is None else admitted + forget.sigmoid() * memory
            state = emit.sigmoid() * _tanh(memory)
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
    """Several times faster than torch.tanh on a CPU."""
    return 2 * (2 * x).sigmoid() - 1


def _truncated_normal(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    draws = rng.standard_normal(shape)
    while (beyond := np.abs(draws) > 2).any():
        draws[beyond] = rng.standard_normal(beyond.sum())
    return draws
