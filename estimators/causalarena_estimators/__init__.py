"""The built-in estimators."""
