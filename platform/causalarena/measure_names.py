"""The leaderboard's measures, in the order of its columns."""

MEASURES = (
    "bias",
    "relative_bias",
    "empirical_se",
    "model_se",
    "model_se_error",
    "relative_precision",
    "mse",
    "rmse",
    "mae",
    "coverage",
    "bias_eliminated_coverage",
    "width",
    "interval_score",
    "power",
    "failure_rate",
    "seconds",
    "shared_seconds",
)
SHARES = ("coverage", "bias_eliminated_coverage", "power", "failure_rate")
DIAGNOSTIC = "diagnostic."
