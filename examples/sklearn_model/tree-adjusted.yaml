# A scikit-learn model against the built-ins, with good and poor measurements.
replicates: 200
plugins: [tree_adjusted.py]
scenarios:
  - surrogacy: {rho_x1: [0.5, 1.0], learner: linear, n_train: 2000}
estimators:
  - tree-adjusted: {leaf: [10, 100]}
  - dim
  - ppi
