"""A table with a point treatment, whose effect is 1 and whose confounders are age and site."""

import numpy as np
import pandas as pd


def units(n=300, seed=0):
    rng = np.random.default_rng(seed)
    age, site = rng.normal(50, 10, n).round(1), rng.choice(["east", "north", "west"], n)
    risk = (age - 50) / 10 + (site == "west")
    treatment = 1 * (rng.logistic(size=n) < 0.6 * risk - 0.3)
    outcome = (risk + treatment + rng.normal(size=n)).round(4)
    return pd.DataFrame({"age": age, "site": site, "treatment": treatment, "outcome": outcome})
