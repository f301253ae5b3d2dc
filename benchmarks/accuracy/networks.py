"""The networks' bias, coverage and error under default settings. Exits 1 if a target is missed.

Usage: python -m benchmarks.accuracy.networks [STUDY ...] [--replicates N] [--out FOLDER]
It runs in this process. `cohort` and `strong` have targets for bias and coverage, `paper` has one for the error of
`ge-basis`, and `shapes` has none.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import causalarena

NETWORKS = ["ge-score", "ge-mimic", "ge-basis"]
EFFECTS = {"effect": ["beneficial", "harmful"]}
STRONG = {"confounding": "strong"}
STUDIES = {
    "cohort": ([{"cohort": {"psi": [0, 0.5]}}], NETWORKS),
    "strong": ([{"snaftm": STRONG | EFFECTS | {"dropout": [False, True]}}], NETWORKS),
    "paper": (
        [{"snaftm": EFFECTS | {"exposure": ["logistic", "nonlogistic"], "blip": ["I", "II", "III", "IV"]}}],
        ["ge-basis"],
    ),
    "shapes": (
        [
            {"snaftm": STRONG | {"blip": ["null", "II", "III", "step", "sine"]}},
            {"snaftm": STRONG | {"exposure": "squared", "clusters": 40, "competing": True}},
            {"snaftm": STRONG | {"blip": "null", "n": 300}},
            {"cohort": {"psi": -0.5, "blip": "modified"}},
        ],
        ["ge-score", "ge-basis"],
    ),
}
MAX_BIAS, MIN_COVERAGE = 0.05, 0.92
PLAIN_ERRORS = {"II": 0.100, "III": 0.116, "IV": 0.107}
"""The error of `ge-basis` with its own terms in the loss and no shift, on 400 data sets for each blip."""


def study(name, replicates, out):
    """Print one study's table, and say whether it met its targets."""
    scenarios, estimators = STUDIES[name]
    sweep = {"name": name, "scenarios": scenarios, "estimators": estimators}
    results = causalarena.run(sweep, replicates=replicates, out=out / name, workers=0, tracking=False, report=False)
    fits = results.export()
    varied = [column for column in fits if column.startswith("scenario.") and fits[column].nunique() > 1]
    cells = ["scenario.blip", "estimator"] if name == "paper" else [*varied, "estimator"]
    averages = fits.query("estimand == 'average_psi'").eval("""
        error = estimate - truth
        covered = lower <= truth <= upper
        width = upper - lower""")
    table = averages.groupby(cells, dropna=False).agg(
        fits=("error", "count"),
        bias=("error", "mean"),
        bias_se=("error", "sem"),
        coverage=("covered", "mean"),
        median_width=("width", "median"),
    )
    errors = fits.query("estimand == 'psi'").groupby(cells, dropna=False).mae
    table = table.assign(psi_error=errors.mean(), psi_error_se=errors.sem())
    print(f"\n{name}: {results.failed} fits failed", table.round(3).to_string(), sep="\n", flush=True)
    if name == "paper":
        least = (table.psi_error - 2 * table.psi_error_se).droplevel("estimator")
        met = all(least[blip] <= error for blip, error in PLAIN_ERRORS.items())
    else:
        met = name == "shapes" or ((table.bias.abs() < MAX_BIAS) & (table.coverage >= MIN_COVERAGE)).all()
    return met and not results.failed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=list(STUDIES))
    parser.add_argument("--replicates", type=int, default=50)
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        met = [study(name, options.replicates, options.out or Path(scratch)) for name in options.studies]
    sys.exit(int(not all(met)))
