# The shapes of real tables, one at a time and then together, with no effect and with one.
name: messy-data
replicates: 1000
scenarios:
  - snaftm: &tidy {confounding: strong, n: 2000, blip: ["null", I]}
  - snaftm: {<<: *tidy, loss: true}
  - snaftm: {<<: *tidy, competing: true}
  - snaftm: {<<: *tidy, visits: single, loss: true}
  - snaftm: {<<: *tidy, split: true}
  - snaftm: {<<: *tidy, exposure: [lagged, squared]}
  - snaftm: {<<: *tidy, visits: [unshared, informative]}
  - snaftm: {<<: *tidy, clusters: 50}
  - snaftm: {<<: *tidy, late_entry: true}
  - snaftm: {<<: *tidy, visits: informative, split: true, loss: true, competing: true}
  - snaftm: {<<: *tidy, visits: informative, dropout: true, loss: true}
  # Trials in which people switch treatment
  - switching: {n: 2000, psi: [0, -0.4], stopping: [0, 0.3], loss: [0, 0.2]}
  # Before and after. Each shape has no effect and one, and a surrogate that misses part of the effect.
  # Few labels, with binary and skewed outcomes
  - surrogacy: &surrogate {n: 2000, learner: linear, n_train: 200, n_holdout: 42, rho_x1: 0.85, rho_x2: 0.85, effect: [0, 1], n_labeled: 100}
  - surrogacy: {<<: *surrogate, outcome: [quadratic, binary, rare, skewed], n_labeled: 20}
  - surrogacy: {<<: *surrogate, outcome: [rare, skewed], n_labeled: 50, controls: matched}
  # Labels that favour people at high risk
  - surrogacy: {<<: *surrogate, labels: risk, known_probabilities: [false, true], prediction_scale: 0.5}
  - surrogacy: {<<: *surrogate, labels: top, outcome: binary, n_labeled: 30}
  # Clusters
  - surrogacy: {<<: *surrogate, cluster_size: 100}
  # Miscalibrated predictions, and covariates that bear on nothing
  - surrogacy: {<<: *surrogate, outcome: rare, prediction_shift: 2, prediction_scale: 3, irrelevant: 10}
  - covariate-shift: {<<: *surrogate, measurements: false, irrelevant: 1}
  # Several at once
  - surrogacy: {<<: *surrogate, outcome: skewed, n_labeled: 50, labels: risk, cluster_size: 20, irrelevant: 3}
estimators:
  - gest-1d: &cohorts {only: {scenario: snaftm}}
  - gest-sieve: *cohorts
  - msm: {<<: *cohorts, model: weibull}
  - rpsftm: {only: {scenario: switching}}
  - dim
  - regression
  - ppi
  - ppi-shift
  - ppi-tuned
  - ppi-recalibrated
  - ppi-proximal
