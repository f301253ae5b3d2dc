"""`adaptive` in the 64 cells of "Quasi-oracle estimation of heterogeneous treatment effects", against the best there.

Usage: python -m benchmarks.accuracy.nie_wager TABLE [REPLICATES]
TABLE has the published errors, from the repository xnie/rlearner, in the columns setup, n, d, sigma, learner and mse.
"""

import sys
import tempfile

import numpy as np
import pandas as pd

import causalarena

CELL = {"setup": list("ABCD"), "n": [500, 1000], "d": [6, 12], "sigma": [0.5, 1.0, 2.0, 4.0]}


def main(table, replicates):
    best = pd.read_csv(table).query("not learner.str.contains('oracle')").groupby(list(CELL)).mse.min()
    with tempfile.TemporaryDirectory() as out:
        sweep = {"seed": 1, "scenarios": [{"nie-wager": CELL}], "estimators": ["adaptive"]}
        results = causalarena.run(sweep, replicates=replicates, out=out, workers=0, tracking=False, report=False)
        board = results.leaderboard()
    ratios = board.query("estimand == 'cate'").set_index(list(CELL)).rmse ** 2 / best
    logs = np.log(ratios.astype(float))
    print(f"Mean squared error of cate over the best published: geometric mean {np.exp(logs.mean()):.3f}")
    print(np.exp(logs.groupby(["setup", "sigma"]).mean()).unstack().round(2).to_string())
    averages = board.query("estimand != 'cate'").pivot_table("coverage", ["n", "setup"], "estimand", observed=True)
    print(f"\nCoverage\n{averages.round(3).to_string()}\n{results.failed} fits failed")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 50)
