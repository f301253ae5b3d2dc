"""The scenarios and estimators of a point treatment."""
