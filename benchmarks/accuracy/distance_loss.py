"""The networks' distance loss against their linear one, on the seven blips. Exits 1 unless it wins somewhere.

Usage: python -m benchmarks.accuracy.distance_loss [REPLICATES of each blip]
Each pair of fits has the same data and the same single start. Replicates take both effects and confoundings in turn.
"""

import sys

import numpy as np
import pandas as pd
import torch

from causalarena import Context
from causalarena_estimators.survival.networks.estimators import GeBasis, GeScore
from causalarena_scenarios.survival.snaftm import Snaftm

BLIPS = ["I", "II", "III", "IV", "null", "step", "sine"]


def pairs(replicate):
    effect, confounding = ["beneficial", "harmful"][replicate % 2], ["paper", "strong"][replicate // 2 % 2]
    for seed, blip in enumerate(BLIPS, 10 * replicate):
        sample = Snaftm(blip=blip, effect=effect, confounding=confounding).simulate(Context(1000 + seed))
        for kind in (GeScore, GeBasis):
            fits = (
                kind(starts=1, dependence=how).estimate(sample.data, Context(seed)) for how in ("linear", "distance")
            )
            linear, distance = (np.abs(psi.value - sample.truth["psi"]).mean() for psi, _ in fits)
            yield {"estimator": kind.name, "blip": blip, "linear": linear, "difference": distance - linear}


if __name__ == "__main__":
    torch.set_num_threads(1)
    errors = pd.DataFrame(pair for i in range(int(sys.argv[1]) if sys.argv[1:] else 12) for pair in pairs(i))
    by_blip = errors.groupby(["estimator", "blip"])
    table = by_blip.mean().assign(paired_se=by_blip.difference.sem())
    print(table.round(4).to_string())
    sys.exit(int(not (table.difference < -2 * table.paired_se).any()))
