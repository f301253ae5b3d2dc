"""GE-SCORE and GE-MIMIC against torch.nn with a loop over starts. CPU seconds for one fit, on one thread.

The plain version's starts and epochs all cost the same, so it is timed on 100 epochs of one start and scaled up.
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch

from causalarena import Context
from causalarena.plugin.context import SharedSteps
from causalarena_estimators.survival.networks.estimators import GeMimic, GeScore
from causalarena_estimators.survival.networks.exposure import exposures
from causalarena_scenarios.survival.snaftm import Snaftm

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from cohorts import cohort, rebuilt
from plain_networks import people_of, train_one_start

VARIANTS = [kind(cell=cell) for cell in ("rnn", "lstm") for kind in (GeScore, GeMimic)]


def wide_cohort(seed):
    data = cohort(seed, n=30_000)
    noise = np.random.default_rng(seed).normal(size=(5, len(data)))
    return rebuilt(data, covariates=data.covariates | {f"x{i}": values for i, values in enumerate(noise)})


def seconds(work, *arguments):
    started = time.process_time()
    work(*arguments)
    return time.process_time() - started


def compare(title, datasets, rounds):
    steps = SharedSteps()

    def contexts():
        return [Context(replicate=i, steps=steps) for i in range(len(datasets))]

    people, times = people_of(datasets[0])
    people = people(slice(round(0.7 * len(people.inputs))))
    probability = torch.full(people.treated.shape, 0.5)
    train_one_start("rnn", people, times, probability, False, 1)  # imports
    exposures(datasets[:1], [Context()])  # compilation
    shared = seconds(exposures, datasets, contexts()) / len(datasets)
    print(f"\n{title}\n{'':16}{'plain':>8}{'ours':>8}{'ratio':>8}{'first call':>12}")
    totals = np.array([shared, shared])
    for variant in VARIANTS:
        started = time.perf_counter()
        variant.estimate_many(datasets[:2], contexts()[:2])
        first = time.perf_counter() - started
        one_start = (train_one_start, variant.cell, people, times, probability, variant.mimics, 100)
        both = [(seconds(*one_start), seconds(variant.estimate_many, datasets, contexts())) for _ in range(rounds)]
        plain, ours = np.median(both, axis=0) * (60, 1 / len(datasets))
        totals += (plain, ours)
        print(
            f"{variant.name + ' ' + variant.cell:16}{plain:8.1f}{ours:8.3f}{plain / ours:8.0f}{first:12.0f}", flush=True
        )
    print(f"{'exposure':16}{shared:8.1f}{shared:8.3f}")
    print(f"{'all':16}{totals[0]:8.1f}{totals[1]:8.3f}{totals[0] / totals[1]:8.0f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    paper = [Snaftm(blip="II").simulate(Context(replicate=i)).data for i in range(16)]
    compare("3 visits, 3 inputs, n = 3,000", paper, rounds=5)
    if "--paper-only" not in sys.argv:
        compare("9 visits, 8 inputs, n = 30,000", [wide_cohort(seed) for seed in range(2)], rounds=1)
