# No hidden confounding, and overlap.
# causalarena search benchmarks/accuracy/searches/adaptive.yaml --budget 1000
replicates: 200
scenarios:
  - observational:
      "outcome, errors": [[continuous, normal], [continuous, skewed], [continuous, unequal], [binary, normal]]
      n: {from: 100, to: 600, log: true}
      d: {from: 1, to: 20}
      overlap: {from: 0.6, to: 1.0}
      nonlinearity: {from: 0.0, to: 1.0}
      heterogeneity: {from: 0.0, to: 1.0}
      treated_share: {from: 0.2, to: 0.7}
estimators:
  - adaptive: {only: {estimand: ate}}
