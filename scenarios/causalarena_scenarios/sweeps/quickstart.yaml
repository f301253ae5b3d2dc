# When can a model's predictions stand in for outcomes? A few seconds of fits.
name: quickstart
seed: 1
replicates: 400
scenarios:
  - surrogacy: {rho_x1: 0.5, rho_x2: 1.0, learner: linear, n_train: 2000}
  - confounded: {rho_x1: 0.5, rho_x2: [1.0, 0.5], learner: linear, n_train: 2000}
estimators: [naive, dim, ppi]
