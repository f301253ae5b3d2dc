# Randomised treatment and random labels, so every cell meets the estimator's assumptions.
# causalarena search benchmarks/accuracy/searches/ppi-recalibrated.yaml --budget 10000
replicates: 1000
scenarios:
  - surrogacy:
      learner: linear
      n_train: 200
      n_holdout: 42
      outcome: [quadratic, heavy-tailed, binary, rare, skewed]
      controls: [all, matched]
      n: {from: 600, to: 3000, log: true}
      n_labeled: {from: 10, to: 250, log: true}
      rho_x1: {from: 0, to: 1}
      rho_x2: {from: 0, to: 1}
      effect: {from: -2, to: 2}
      irrelevant: {from: 0, to: 20}
estimators: [ppi-recalibrated]
