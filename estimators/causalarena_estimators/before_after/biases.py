"""Where each kind of estimator is biased by design, for `biased_on`."""

HIDDEN_CONFOUNDING = {"confounded": "it adjusts for no more of the confounder than the baseline measurements show"}
NO_WEIGHTS = HIDDEN_CONFOUNDING | {"covariate-shift": "it takes the controls' baseline to be the treated people's"}
NO_LABELS = dict.fromkeys(
    ("surrogacy", "confounded", "covariate-shift", "waveform"),
    "without treated outcomes it misses whatever part of the effect the surrogate misses",
)
