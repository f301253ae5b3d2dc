"""Scoring 1,000,000 fits, against reading them with pandas and taking a grouped mean; and the size of their report.

Usage: python -m benchmarks.speed.scoring [FOLDER]    FOLDER keeps the files
"""

import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import causalarena
from causalarena.records import Design, Variant
from causalarena.results.store import Store

FITS, ROUNDS, MOST_TIMES, MOST_MB = 1_000_000, 3, 10, 10
GRID = {"n": [100, 200, 500, 1000, 5000], "confounding": [0, 0.25, 0.5, 1, 2], "effect": [0, 0.5, 1, 2]}
GRID |= {"outcome": ["linear", "nonlinear"]}
Z = 1.959964


def fits_of(cell, j, replicates, rng, shared):
    """The store's columns. Estimators differ in bias, spread, honesty and failures."""
    setting, n = cell.parameters, len(replicates)
    sd = (1 + 0.06 * j) / setting["n"] ** 0.5
    bias = 0.05 * setting["confounding"] * (j % 3 == 0) + 0.1 * (j % 4 == 1 and setting["outcome"] != "linear")
    failed = rng.random(n) < 0.01 * (j % 5 == 2) + 0.1 * (j == 7 and setting["n"] == 100)
    error = np.where(failed, np.nan, bias + sd * (0.8 * shared + 0.6 * rng.normal(size=n)))
    se = 0 * error + sd * rng.uniform(0.9, 1.1, n) * (1.3 if j == 4 else 1)
    estimate = setting["effect"] + error
    return pd.DataFrame(
        {
            "cell": cell.key,
            "method": f"method-{j}",
            "estimand": "ate",
            "replicate": replicates.astype(np.int32),
            "status": np.where(failed, "error", "ok"),
            "estimate": estimate,
            "se": se,
            "lower": estimate - Z * se,
            "upper": estimate + Z * se,
            "truth": 0 * error + setting["effect"],
            "mae": abs(error),
            "mse": error**2,
            "seconds": rng.exponential(0.001 * 1.6 ** (j % 15), n),
            "shared_seconds": 0.0,
            "message": pd.Series("LinAlgError: singular matrix", range(n)).where(failed),
            "device": "cpu",
            "warnings": None,
            "data_hash": [f"{bits:016x}" for bits in shared.view(np.uint64).tolist()],
            "versions": '{"numpy": "2"}',
        }
    )


def study(folder, cells, estimators):
    """A results folder, and the same fits as a table."""
    rng, replicates = np.random.default_rng(0), -(-FITS // (cells * estimators))
    settings = [dict(zip(GRID, values, strict=True)) for values in product(*GRID.values())][:cells]
    scenarios = [Variant("study", setting, "study", ["ate"], "", f"c{i}") for i, setting in enumerate(settings)]
    labels = [f"method-{j}" for j in range(estimators)]
    methods = [Variant(label, {}, label, ["ate"], "", label) for label in labels]
    design = Design("large", 0, replicates, 0.95, scenarios, methods, {"study": labels}, [])
    store, tables = Store(folder), []
    with store.writing():
        store.save_design(design)
        for cell, block in product(scenarios, np.array_split(np.arange(replicates), -(-replicates // 10_000))):
            shared = rng.normal(size=len(block))
            part = pd.concat(fits_of(cell, j, block, rng, shared) for j in range(estimators))
            store.append([dict(part.items())], design, {variant.key: variant for variant in (*scenarios, *methods)})
            columns = part[["replicate", "method", "estimate", "se", "truth"]].rename(columns={"method": "estimator"})
            tables.append(columns.assign(**cell.parameters))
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
    return missed


def measure_report(folder):
    started = time.process_time()
    size = causalarena.load(folder).report().stat().st_size / 1e6
    print(f"  report: {size:.1f} MB, read, scored and written in {time.process_time() - started:.1f} s")
    return size > MOST_MB


def main(root):
    missed = False
    for cells, estimators in ((200, 15), (2, 4), (100, 200)):
        folder = root / f"{cells}x{estimators}"
        if not folder.exists():
            study(folder, cells, estimators)
        print(f"{FITS:,} fits: {cells} cells, {estimators} estimators; CPU time")
        missed |= (estimators < 200 and measure(folder)) | measure_report(folder)
    return missed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(int(main(Path(sys.argv[1] if sys.argv[1:] else scratch))))
