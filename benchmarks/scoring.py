"""Scoring 1,000,000 fits, against reading them with pandas and taking a grouped mean; and the size of their report.

Usage: python benchmarks/scoring.py [FOLDER]    FOLDER keeps the files
"""

import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import causalarena
from causalarena.design import Design, Variant
from causalarena.results.store import Store

FITS, ROUNDS, MOST_TIMES, MOST_MB = 1_000_000, 3, 10, 15
GRID = {"n": [100, 200, 500, 1000, 5000], "confounding": [0, 0.25, 0.5, 1, 2], "effect": [0, 0.5, 1, 2]}
GRID |= {"outcome": ["linear", "nonlinear"]}
Z = 1.959964


def study(folder, cells, estimators):
    """A results folder, and the same fits as a table. Estimators differ in bias, spread, honesty and failures."""
    rng, replicates = np.random.default_rng(0), -(-FITS // (cells * estimators))
    settings = [dict(zip(GRID, values, strict=True)) for values in product(*GRID.values())][:cells]
    scenarios = [Variant("study", setting, "study", ["ate"], "", f"c{i}") for i, setting in enumerate(settings)]
    methods = [Variant(f"method-{j}", {}, f"method-{j}", ["ate"], "", f"m{j}") for j in range(estimators)]
    design = Design("large", 0, replicates, 0.95, scenarios, methods, {"study": [m.name for m in methods]}, [])
    store, tables = Store(folder), []
    with store.writing():
        store.save_design(design)
        for cell, numbers in product(scenarios, np.array_split(np.arange(replicates), -(-replicates // 10_000))):
            setting, shared, rows = cell.parameters, rng.normal(size=len(numbers)), []
            hashes = [f"{number:016x}" for number in rng.integers(2**62, size=len(numbers))]
            for j, method in enumerate(methods):
                sd = (1 + 0.06 * j) / setting["n"] ** 0.5
                bias = 0.05 * setting["confounding"] * (j % 3 == 0) + 0.1 * (
                    j % 4 == 1 and setting["outcome"] != "linear"
                )
                error = bias + sd * (0.8 * shared + 0.6 * rng.normal(size=len(numbers)))
                se, truth = sd * rng.uniform(0.9, 1.1, len(numbers)) * (1.3 if j == 4 else 1), setting["effect"]
                estimate, seconds = truth + error, rng.exponential(0.001 * 1.6**j, len(numbers))
                failed = rng.random(len(numbers)) < (0.01 * (j % 5 == 2) + 0.1 * (j == 7 and setting["n"] == 100))
                scores = np.array(
                    [estimate, se, estimate - Z * se, estimate + Z * se, 0 * se + truth, abs(error), error**2]
                )
                scores[:, failed] = np.nan
                fits = zip(numbers.tolist(), failed, scores.T.tolist(), seconds.tolist(), hashes, strict=True)
                for i, lost, values, spent, data in fits:
                    status, message = ("error", f"LinAlgError: pivot {i} is zero") if lost else ("ok", None)
                    rows.append((cell.key, method.key, "ate", i, status, *values, spent, 0.0, message, "cpu", data, {}))
                columns = {
                    "replicate": numbers,
                    "estimator": method.name,
                    "estimate": scores[0],
                    "se": se,
                    "truth": truth,
                }
                tables.append(pd.DataFrame(setting | columns))
            store.append(rows, {"numpy": np.__version__}, design, {v.key: v for v in (*scenarios, *methods)})
    table = pd.concat(tables, ignore_index=True)
    table.to_parquet(folder / "fits.parquet")
    table.to_csv(folder / "fits.csv", index=False)


def seconds(work):
    """The least CPU time of some rounds."""
    times = []
    for _ in range(ROUNDS):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return min(times)


def score(source, **options):
    results = causalarena.load(source, **options)
    return results.leaderboard(), results.overall()


def measure(folder):
    keys, missed = [*GRID, "estimator"], False
    sources = {
        "results folder": (folder, lambda: pd.read_parquet(folder / "fits").groupby(["cell", "method"]), {}),
        "Parquet file": (p := folder / "fits.parquet", lambda: pd.read_parquet(p).groupby(keys), {"group": list(GRID)}),
        "CSV file": (c := folder / "fits.csv", lambda: pd.read_csv(c).groupby(keys), {"group": list(GRID)}),
    }
    for name, (source, grouped, options) in sources.items():
        plain = seconds(lambda grouped=grouped: grouped().estimate.mean())
        ours = seconds(lambda source=source, options=options: score(source, **options))
        missed |= ours > MOST_TIMES * plain
        print(f"  {name:16}pandas {plain:5.2f} s   read, scored and ranked {ours:5.2f} s {ours / plain:5.1f} x")
    started = time.process_time()
    size = causalarena.load(folder).report().stat().st_size / 1e6
    print(f"  report: {size:.1f} MB, read, scored and written in {time.process_time() - started:.1f} s")
    return missed or size > MOST_MB


def main(root):
    missed = False
    for cells, estimators in ((200, 15), (2, 4)):
        folder = root / f"{cells}x{estimators}"
        if not folder.exists():
            study(folder, cells, estimators)
        print(f"{FITS:,} fits: {cells} cells, {estimators} estimators; CPU time")
        missed |= measure(folder)
    return missed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(int(main(Path(sys.argv[1] if sys.argv[1:] else scratch))))
