# Table D1 of the paper on structural nested failure time models, beside its published values.
# The paper: "Neural Network Assisted Estimation for the Structural Nested Accelerated Failure Time Models".
name: paper-snaftm
replicates: 100
scenarios:
  - snaftm: {effect: [beneficial, harmful], exposure: [logistic, nonlogistic], blip: [I, II, III, IV]}
estimators:
  - gest-1d: {treatment_model: linear, label: gest-1d}
  - gest-2d: {treatment_model: linear, modifier: L, label: gest-2d(modifier=L)}
  - gest-2d: {treatment_model: linear, modifier: gender, label: gest-2d(modifier=gender)}
  - msm: {treatment_model: linear, model: weibull, label: msm(model=weibull)}
  - ge-score: {as_published: true, cell: rnn, label: ge-score(cell=rnn)}
  - ge-score: {as_published: true, cell: lstm, label: ge-score(cell=lstm)}
  - ge-mimic: {as_published: true, cell: rnn, label: ge-mimic(cell=rnn)}
  - ge-mimic: {as_published: true, cell: lstm, label: ge-mimic(cell=lstm)}
  - ge-basis: {cell: [rnn, lstm]}
  - gest-sieve
published: paper-snaftm.csv
