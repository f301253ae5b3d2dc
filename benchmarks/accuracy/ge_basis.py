"""`ge-basis` against the published `ge-score` on the same data sets. Exits 1 unless it wins in blips II-IV.

Usage: python -m benchmarks.accuracy.ge_basis [REPLICATES for each of the 16 cells] [RESULTS FOLDER]
It runs in this process, on a GPU if any.
"""

import sys
import tempfile

import causalarena
from causalarena_estimators.survival.networks.estimators import GeBasis, GeScore

CELLS = {"effect": ["beneficial", "harmful"], "exposure": ["logistic", "nonlogistic"], "blip": ["I", "II", "III", "IV"]}


def main(replicates, out):
    estimators = [
        one for cell in ("rnn", "lstm") for one in (GeScore(cell=cell, as_published=True), GeBasis(cell=cell))
    ]
    sweep = {"name": "ge-basis", "seed": 2, "scenarios": [{"snaftm": CELLS}], "estimators": estimators}
    results = causalarena.run(sweep, replicates=replicates, out=out, workers=0, tracking=False, report=False)
    fits = results.export().query("estimand == 'psi'")
    pairs = ["estimator.cell", *(f"scenario.{name}" for name in CELLS), "replicate"]
    errors = fits.pivot(index=pairs, columns="estimator", values="mae")
    errors["difference"] = errors["ge-basis"] - errors["ge-score"]
    by_blip = errors.groupby(["estimator.cell", "scenario.blip"])
    table = by_blip.mean().assign(paired_se=by_blip.difference.sem())
    print(table.round(4).to_string())
    print("\nmedian seconds a fit", fits.groupby(["estimator", "estimator.cell"]).seconds.median().round(3), sep="\n")
    wins = (table.difference < -2 * table.paired_se).drop("I", level="scenario.blip")
    return int(results.failed > 0 or not wins.all())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 25, sys.argv[2] if sys.argv[2:] else scratch))
