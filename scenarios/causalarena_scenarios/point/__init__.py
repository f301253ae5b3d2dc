"""Scenarios with covariates, one binary treatment and an outcome."""
