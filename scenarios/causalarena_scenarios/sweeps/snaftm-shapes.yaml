# Blips that no estimator here was designed for: no effect at all, a step in L, and a sine of L.
name: snaftm-shapes
replicates: 50
scenarios:
  - snaftm: {confounding: [paper, strong], blip: ["null", step, sine]}
estimators:
  - gest-1d
  - gest-2d: {modifier: L}
  - gest-sieve
  - ge-score
  - ge-basis
  - msm: {model: weibull}
