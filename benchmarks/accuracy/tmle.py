"""`tmle` against the R package tmle, from the same cross-fitted models. Exits 1 if they differ by 1% of an SE.

Usage: python -m benchmarks.accuracy.tmle [RSCRIPT, if that of the PATH lacks the package]
"""

import subprocess
import sys

import pandas as pd

from causalarena import Context
from causalarena_estimators.point.weighting import Targeted
from causalarena_scenarios.point.observational import Observational

SCRIPT = """
d <- read.csv(file("stdin"))
fit <- tmle::tmle(d$y, d$a, d["x"], Q = cbind(d$m0, d$m1), g1W = d$e, gbound = 1e-6, evalATT = FALSE,
                  target.gwt = TRUE, family = if (all(d$y %in% 0:1)) "binomial" else "gaussian")
cat(format(c(fit$estimates$ATE$psi, sqrt(fit$estimates$ATE$var.psi)), digits = 15))
"""


def compared(rscript, dials):
    context, estimator = Context(seed=1), Targeted()
    data = Observational(**dials).simulate(context).data
    (e, _), (m0, m1) = estimator.propensity(data, context), estimator.outcomes(data, context)
    table = pd.DataFrame({"y": data.outcome, "a": 1 * data.treated, "x": data.covariates[:, 0], "e": e})
    text = table.assign(m0=m0, m1=m1).to_csv(index=False)
    done = subprocess.run([rscript, "-e", SCRIPT], input=text, capture_output=True, text=True, check=True)
    ours = estimator.estimate(data, context)[0]
    return dials, ours.value, ours.se, *map(float, done.stdout.split())


if __name__ == "__main__":
    shapes = [{}, {"outcome": "binary"}, {"outcome": "rare"}, {"errors": "skewed"}, {"overlap": 0.5}]
    rows = [compared(sys.argv[1] if sys.argv[1:] else "Rscript", dials) for dials in shapes]
    table = pd.DataFrame(rows, columns=["observational", "ate", "se", "ate_in_r", "se_in_r"])
    gaps = table[["ate", "se"]].sub(table[["ate_in_r", "se_in_r"]].to_numpy()).abs().div(table.se, axis=0)
    print(table.to_string(index=False), f"The largest gaps, in SEs: {gaps.max().to_dict()}", sep="\n")
    sys.exit(int(gaps.max().max() > 0.01))
