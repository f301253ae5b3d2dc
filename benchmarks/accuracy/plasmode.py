"""Whether `plasmode`, given one ACIC 2016 data set, shows that `ols` under-covers where it really does.

Usage: python -m benchmarks.accuracy.plasmode FOLDER [REPLICATES of each generator] [every Nth setting]
FOLDER has units.parquet, covariates.csv and truth.csv, as for `stored`.

`ols` really under-covers in a setting if its 95% interval for satt misses in at least 2 of the first 3 data sets, which
a valid interval would do in 1 setting of 140. `plasmode` gets the first data set alone. It exposes `ols` if, under some
generator, there are more misses than a valid interval would give in 1 run of 20. Every fourth setting has a control:
the same covariates and treatments, with an outcome that is linear, so that `ols` is valid.
"""

import sys
import tempfile
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
from scipy.stats import binom

from causalarena import Context
from causalarena.base import SharedSteps
from causalarena_estimators.point.regression import LeastSquares
from causalarena_scenarios.point.generators import Kind
from causalarena_scenarios.point.plasmode import Plasmode
from causalarena_scenarios.point.stored import Stored

GENERATORS = get_args(Kind)
CONTROL_EVERY = 4


def misses(scenario, replicates):
    steps, count = SharedSteps(), 0
    for replicate in range(replicates):
        sample = scenario.simulate(context := Context(replicate=replicate, steps=steps))
        satt = LeastSquares().estimate(sample.data, context)[2]
        count += not satt.lower <= sample.truth["satt"] <= satt.upper
    return count


def verdicts(data, outcome, replicates):
    """Return whether each generator exposes `ols`, with the chance of a false alarm shared among them."""
    table = pd.DataFrame(data.covariates, columns=data.names).assign(treatment=data.treated, outcome=outcome)
    with tempfile.TemporaryDirectory() as scratch:
        table.to_parquet(file := Path(scratch, "table.parquet"))
        counts = {g: misses(Plasmode(file=file, covariates=data.names, generator=g), replicates) for g in GENERATORS}
    exposed = {g: binom.sf(count - 1, replicates, 0.05) < 0.05 / len(GENERATORS) for g, count in counts.items()}
    return exposed | {"any": any(exposed.values())}


def main(folder, replicates, step):
    files = {"covariate_file": folder / "covariates.csv", "truth_file": folder / "truth.csv"}
    rows = []
    for i, setting in enumerate(range(1, 78, step)):
        stored = Stored(file=folder / "units.parquet", setting=setting, **files)
        data, missed = stored.simulate(Context()).data, misses(stored, 3)
        rows.append({"ols": f"misses {missed} of 3"} | verdicts(data, data.outcome, replicates))
        if i % CONTROL_EVERY == 0:
            terms = np.column_stack([np.ones(len(data)), data.covariates, data.treated])
            fitted = terms @ np.linalg.lstsq(terms, data.outcome)[0]
            linear = fitted + np.random.default_rng(setting).permutation(data.outcome - fitted)
            rows.append({"ols": "valid (control)"} | verdicts(data, linear, replicates))
        print(".", end="", file=sys.stderr, flush=True)
    grouped = pd.DataFrame(rows).groupby("ols")
    print("\nThe tables, and those in which each generator exposes ols:")
    print(pd.concat([grouped.size().rename("tables"), grouped.sum()], axis=1).to_string())


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 20, int(sys.argv[3]) if sys.argv[3:] else 1)
