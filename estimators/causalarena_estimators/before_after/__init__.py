"""Estimators of "Artificial intelligence surrogates for treatment effect estimation with before-and-after data"."""
