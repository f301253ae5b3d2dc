# R's coxph beside the built-in Cox model. It needs R with the survival package.
replicates: 100
timeout: 60
plugins: [r_cox.py]
scenarios:
  - snaftm: {confounding: [paper, strong], n: 1000}
estimators: [r-cox, cox]
