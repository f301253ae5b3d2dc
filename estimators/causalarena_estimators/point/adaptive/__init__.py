"""The estimator `adaptive`: a Bayesian regression on a few chosen terms and a smooth remainder."""
