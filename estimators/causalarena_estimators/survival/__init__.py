"""Estimators of the effect of a time-varying treatment on survival."""
