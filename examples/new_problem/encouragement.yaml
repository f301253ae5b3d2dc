# How few compliers can an instrument bear?
replicates: 1000
plugins: [encouragement.py]
scenarios:
  - encouragement: {compliers: [0.1, 0.5, 1.0]}
estimators: [wald, as-treated]
