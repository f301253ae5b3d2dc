"""`aipw` against two rows of DoubleML's coverage study of `irm`. Exits 1 if a measure is over 3 SEs from theirs.

Usage: python -m benchmarks.accuracy.doubleml_irm [REPLICATES with the lasso] [REPLICATES with forests]
The published values are from the repository DoubleML/doubleml-coverage, for 95% intervals and 1,000 replicates.
"""

import sys
import tempfile

import pandas as pd
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LassoCV, LogisticRegression

import causalarena
from causalarena_estimators.point.weighting import Augmented

FOREST = {"n_estimators": 200, "max_depth": 5, "max_features": 20, "min_samples_leaf": 2}
MODELS = {
    "lasso and logistic": (LassoCV(), LogisticRegression()),
    "forests": (RandomForestRegressor(**FOREST), RandomForestClassifier(**FOREST)),
}
PUBLISHED = {
    "lasso and logistic": {"coverage": 0.963, "width": 0.7836, "mae": 0.1592},
    "forests": {"coverage": 0.952, "width": 0.7351, "mae": 0.1531},
}
PUBLISHED_REPLICATES = 1000


def compared(name, replicates):
    outcome, propensity = MODELS[name]
    sweep = {"scenarios": ["irm"], "estimators": [Augmented(outcome_model=outcome, propensity_model=propensity)]}
    with tempfile.TemporaryDirectory() as out:
        results = causalarena.run(sweep, replicates=replicates, out=out, workers=0, tracking=False, report=False)
        ours = results.where(estimand="ate").leaderboard().iloc[0]
    for measure, theirs in PUBLISHED[name].items():
        sd = (theirs * (1 - theirs)) ** 0.5 if measure == "coverage" else ours[f"{measure}_mcse"] * replicates**0.5
        se = sd * (1 / replicates + 1 / PUBLISHED_REPLICATES) ** 0.5
        yield name, replicates, measure, ours[measure], theirs, se, (ours[measure] - theirs) / se


if __name__ == "__main__":
    counts = [int(count) for count in sys.argv[1:]] or [300, 50]
    rows = [row for name, count in zip(MODELS, counts, strict=False) for row in compared(name, count)]
    table = pd.DataFrame(rows, columns=["models", "replicates", "measure", "ours", "published", "se", "z"])
    print(table.round(3).to_string(index=False))
    sys.exit(int(table.z.abs().max() > 3))
