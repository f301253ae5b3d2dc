"""How often each estimator's 95% interval covers, and its error, on hard shapes of data with a point treatment.

Usage: python -m benchmarks.accuracy.point_shapes [REPLICATES] [ESTIMATOR...]
"""

import sys
import tempfile

import pandas as pd

import causalarena

SHAPES = {
    "linear": {"nonlinearity": 0},
    "non-linear": {},
    "very non-linear": {"nonlinearity": 1, "functions": 1},
    "trial of 60": {"n": 60, "overlap": 1},
    "poor overlap": {"overlap": 0.4},
    "30 treated": {"treated_share": 0.04},
    "100 covariates": {"n": 200, "d": 100},
    "400 covariates": {"n": 200, "d": 400},
    "rare outcome": {"outcome": "rare"},
    "heavy tails": {"errors": "heavy-tailed"},
    "unequal noise": {"errors": "unequal"},
    "20 clusters": {"cluster_size": 25},
}


def main(replicates, estimators):
    boards = {}
    for shape, dials in SHAPES.items():
        with tempfile.TemporaryDirectory() as out:
            sweep = {"seed": 1, "scenarios": [{"observational": {"n": 500} | dials}], "estimators": estimators}
            quiet = {"workers": 0, "tracking": False, "report": False, "progress": False}
            boards[shape] = causalarena.run(sweep, replicates=replicates, out=out, **quiet).leaderboard()
    board = pd.concat(boards, names=["shape", None]).reset_index(level=0)
    for measure in ("coverage", "rmse"):
        table = board.pivot_table(measure, "shape", ["estimand", "label"], observed=True).reindex(SHAPES)
        print(f"\n{measure}\n{table.round(2).to_string()}")
    print(f"\n{board.failed.sum()} fits failed")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200, sys.argv[2:] or ["ols", "ipw", "aipw", "tmle"])
