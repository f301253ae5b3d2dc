"""Neural G-estimation. Only `estimators` is imported up front, so torch loads when a network is fitted."""
