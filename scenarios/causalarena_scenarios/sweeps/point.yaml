# Every built-in estimator of a point treatment, on three published studies and three shapes of data.
name: point
seed: 1
replicates: 30
scenarios:
  - nie-wager: {setup: [A, D], n: 500}
  - irm
  - kang-schafer
  - observational: {n: 500, "overlap, outcome": [[0.75, continuous], [0.4, continuous], [0.75, binary]]}
estimators: [adaptive, unadjusted, ols, ipw, aipw, tmle, s-learner, t-learner, x-learner, r-learner, dr-learner]
