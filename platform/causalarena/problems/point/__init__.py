"""The problem `point`: covariates, one binary treatment and an outcome."""
