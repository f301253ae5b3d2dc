"""GE-SCORE and GE-MIMIC against torch.nn with a loop over starts. CPU seconds for one fit, on one thread.

Usage: python -m benchmarks.speed.networks [--paper-only]
The plain version's starts and epochs all cost the same, so it is timed on 100 epochs of one start and scaled up.
"""

import sys

import numpy as np
import torch

from benchmarks.speed.timing import cpu_seconds
from causalarena import Context
from causalarena.base import SharedSteps
from causalarena_estimators.survival.networks.estimators import PUBLISHED, GeMimic, GeScore
from causalarena_estimators.survival.networks.exposure import exposures
from causalarena_scenarios.survival.snaftm import Snaftm
from tests.helpers.cohorts import cohort, rebuilt
from tests.helpers.plain_networks import people_of, train_one_start

SAMPLED_EPOCHS = 100
VARIANTS = [kind(cell=cell, as_published=True) for cell in ("rnn", "lstm") for kind in (GeScore, GeMimic)]


def wide_cohort(seed):
    data = cohort(seed, n=30_000)
    noise = np.random.default_rng(seed).normal(size=(5, len(data)))
    return rebuilt(data, covariates=data.covariates | {f"x{i}": values for i, values in enumerate(noise)})


def paper_cohorts():
    return [Snaftm(blip="II").simulate(Context(replicate=i)).data for i in range(16)]


def against_plain(datasets, rounds):
    """By network, the plain version's seconds and ours. Both sides are charged our exposure network, once."""
    steps = SharedSteps()

    def contexts():
        return [Context(replicate=i, steps=steps) for i in range(len(datasets))]

    people, times = people_of(datasets[0])
    people = people(slice(round(0.7 * len(people.inputs))))
    probability = torch.full(people.treated.shape, 0.5)
    train_one_start("rnn", people, times, probability, False, 1)  # imports
    exposures(datasets[:1], [Context()])  # compilation
    seconds = {"exposure": np.full(2, cpu_seconds(exposures, datasets, contexts()) / len(datasets))}
    for variant in VARIANTS:
        variant.estimate_many(datasets[:2], contexts()[:2])  # compilation
        plain = (train_one_start, variant.cell, people, times, probability, variant.mimics, SAMPLED_EPOCHS)
        both = [(cpu_seconds(*plain), cpu_seconds(variant.estimate_many, datasets, contexts())) for _ in range(rounds)]
        scale = (PUBLISHED["starts"] * PUBLISHED["epochs"] / SAMPLED_EPOCHS, 1 / len(datasets))
        seconds[f"{variant.name} {variant.cell}"] = np.median(both, axis=0) * scale
    return seconds


def show(title, seconds):
    print(f"\n{title}\n{'':16}{'plain':>8}{'ours':>8}{'ratio':>8}")
    for name, (plain, ours) in (seconds | {"all": sum(seconds.values())}).items():
        print(f"{name:16}{plain:8.1f}{ours:8.3f}{plain / ours:8.0f}", flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    show("3 visits, 3 inputs, n = 3,000", against_plain(paper_cohorts(), rounds=5))
    if "--paper-only" not in sys.argv:
        show("9 visits, 8 inputs, n = 30,000", against_plain([wide_cohort(seed) for seed in range(2)], rounds=1))
