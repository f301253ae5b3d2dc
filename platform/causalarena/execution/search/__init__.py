"""Looking over a sweep's ranges for each estimator's worst cell. docs/reference/search.md has the method."""
