"""`adaptive` on the ACIC 2016 competition, on one leaderboard with its 24 entries, and its time beside BART's.

Usage: python -m benchmarks.accuracy.acic FOLDER [REPLICATES of each setting] [data sets to time BART on]
FOLDER has units.parquet, covariates.csv and truth.csv, as for `stored`, and the entries' answers in entries.csv.
Errors are in SDs of each data set's outcome.
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd
from threadpoolctl import threadpool_limits

import causalarena
from benchmarks.speed.point import built, fit
from benchmarks.speed.timing import cpu_seconds
from causalarena_scenarios.point.stored import Stored

SETTINGS = 77
RIVALS = ["adaptive", "bart_on_pscore"]
MEASURES = ["mae", "rmse", "coverage", "width", "interval_score"]


def accuracy(acic, entries, replicates):
    with tempfile.TemporaryDirectory() as out:
        quiet = {"out": out, "workers": 0, "tracking": False, "report": False}
        causalarena.run(scenarios=[acic], estimators=["adaptive"], replicates=SETTINGS * replicates, **quiet)
        answers = acic.paired(entries).query("replicate < @SETTINGS * @replicates")
        both = causalarena.load([out, answers], estimand="satt").where(estimand="satt")
        print(both.leaderboard()[["rank", "label", *MEASURES]].round(4).to_string(index=False))
        fits = both.export().query("label in @RIVALS")
    error, width = (fits.estimate - fits.truth).abs(), fits.upper - fits.lower
    miss = (fits.lower - fits.truth).clip(lower=0) + (fits.truth - fits.upper).clip(lower=0)
    each = pd.DataFrame(dict(zip(MEASURES, [error, error**2, miss == 0, width, width + 40 * miss], strict=True)))
    means = each.groupby([fits.replicate // SETTINGS + 1, fits.label], observed=True).mean()
    print(means.assign(rmse=means.rmse**0.5).round(4).to_string())


def speed(acic, count):
    settings = range(0, SETTINGS, SETTINGS // count)[:count]
    datasets = [acic.simulate(causalarena.Context(replicate=setting)).data for setting in settings]
    with threadpool_limits(1):
        seconds = [{name: cpu_seconds(fit, [built(name)], data) for name in ("adaptive", "bart")} for data in datasets]
    print("CPU seconds a fit", pd.DataFrame(seconds).mean().round(2).to_dict())


if __name__ == "__main__":
    folder, (replicates, timed) = Path(sys.argv[1]), [*map(int, sys.argv[2:]), *(4, 5)[len(sys.argv) - 2 :]]
    files = {"file": "units.parquet", "covariate_file": "covariates.csv", "truth_file": "truth.csv"}
    acic = Stored(**{role: folder / name for role, name in files.items()}, standardise=True)
    if replicates:
        accuracy(acic, folder / "entries.csv", replicates)
    if timed:
        speed(acic, timed)
