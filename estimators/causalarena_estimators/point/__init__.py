"""Estimators of the effect of one binary treatment, given covariates that hold every confounder."""
