"""How much of a planted weakness `search` finds, beside a grid and random cells, and how often it accuses falsely.

A share is the true shortfall of coverage in the cell that was picked, over the largest anywhere. The grid and the
random cells pick their lowest coverage in 500 replicates, which is drawn from its binomial distribution.

Usage: python -m benchmarks.accuracy.search [SEEDS] [SOUND_SEARCHES] [KIND...]
"""

import sys
import time
from itertools import product
from tempfile import TemporaryDirectory

import numpy as np

import causalarena
from benchmarks.accuracy.planted import FAULTS, LEVEL, NAMES, WORST_COVERAGE, Planted, Six, coverage

BUDGET, CONFIRMING, REPLICATES_IN_CELL, RANDOM_CELLS = 15_000, 1000, 500, 240
SOUND_BUDGET, SOUND_CONFIRMING = 800, 500
"""A false alarm comes from the replicates that confirm, whatever the search spent, so these searches are short."""
LEAST_SHARE, MOST_ACCUSED = 0.85, 0.02
QUIET = {"workers": 0, "tracking": False, "report": False, "progress": False}
RANGES = {name: {"from": 0, "to": 1} for name in NAMES}


def searched(kind, seed, budget, replicates):
    keys = {"scenarios": [{Six: RANGES}], "estimators": [Planted(kind=kind, place=seed)], "replicates": replicates}
    with TemporaryDirectory() as folder:
        return causalarena.search(**keys, seed=seed, budget=budget, out=folder, **QUIET).worst().iloc[0]


def share(kind, cells, place):
    return (LEVEL - coverage(kind, cells, place)) / (LEVEL - WORST_COVERAGE)


def picked(kind, cells, place, rng):
    return share(kind, cells[rng.binomial(REPLICATES_IN_CELL, coverage(kind, cells, place)).argmin()], place)


def compare(kind, seeds):
    rng, grid = np.random.default_rng(0), np.array(list(product([0, 0.5, 1], repeat=len(NAMES))))
    found, confirmed, others, started = [], 0, [], time.process_time()
    for seed in range(seeds):
        row = searched(kind, seed, BUDGET, CONFIRMING)
        found.append(share(kind, row[[f"scenario.{name}" for name in NAMES]].to_numpy(float), seed))
        confirmed += row.confirmed
        size = (share(kind, rng.random((20_000, len(NAMES))), seed) > 0.25).mean()
        others.append([size, *(picked(kind, cells, seed, rng) for cells in (grid, rng.random((RANDOM_CELLS, 6))))])
    size, by_grid, by_random = np.mean(others, axis=0)
    print(
        f"{kind:8}{size:7.1%}{np.mean(found):8.1%}{min(found):7.0%}{confirmed:8}/{seeds:<3}{by_grid:6.0%}"
        f"{by_random:8.0%}{(time.process_time() - started) / seeds:8.1f}   {row.text}",
        flush=True,
    )
    return np.mean(found) >= LEAST_SHARE or kind == "decoy"  # That one shows a limit of the search.


def main(seeds=20, sound=200, *kinds):
    print("kind       size  search  least  confirmed    grid  random   CPU s   the last line")
    met = [compare(kind, int(seeds)) for kind in kinds or FAULTS if int(seeds)]
    rows = [searched("sound", seed, SOUND_BUDGET, SOUND_CONFIRMING) for seed in range(int(sound))]
    accused = sum(row.confirmed or row.verdict != "valid" for row in rows)
    print(f"A sound estimator was accused in {accused} of {len(rows)} searches.")
    return all(met) and accused <= MOST_ACCUSED * len(rows)


if __name__ == "__main__":
    sys.exit(int(not main(*sys.argv[1:])))
