# Table D1 of the paper on structural nested failure time models, beside its published values.
# The paper: "Neural Network Assisted Estimation for the Structural Nested Accelerated Failure Time Models".
name: paper-snaftm
replicates: 100
scenarios:
  - snaftm: {effect: [beneficial, harmful], exposure: [logistic, nonlogistic], blip: [I, II, III, IV]}
estimators:
  - gest-1d
  - gest-2d: {modifier: [L, gender]}
  - msm: {model: weibull}
  - ge-score: {cell: [rnn, lstm]}
  - ge-mimic: {cell: [rnn, lstm]}
  - ge-basis: {cell: [rnn, lstm]}
  - gest-sieve
published: paper-snaftm.csv
