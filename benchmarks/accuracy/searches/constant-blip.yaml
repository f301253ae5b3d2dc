# One effect for everyone, no hidden confounding, and exposure that the treatment model can represent.
# causalarena search benchmarks/accuracy/searches/constant-blip.yaml --budget 3000
replicates: 400
scenarios:
  - snaftm:
      "blip, effect": [["null", beneficial], [I, beneficial], [I, harmful]]
      confounding: strong
      exposure: [logistic, lagged, squared]
      visits: [shared, single, unshared, informative]
      dropout: [false, true]
      loss: [false, true]
      competing: [false, true]
      split: [false, true]
      late_entry: [false, true]
      clusters: [0, 20]
      n: {from: 300, to: 1200, log: true}
estimators:
  - gest-1d: &average {only: {estimand: average_psi}}
  - gest-sieve: *average
  - msm: *average
