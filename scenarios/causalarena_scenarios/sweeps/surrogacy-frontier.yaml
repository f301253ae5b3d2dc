# Which before-and-after estimator to use when: the whole family, on the paper's cells and beyond them.
name: surrogacy-frontier
seed: 8
replicates: 1000
scenarios:
  # Perfect measurements
  - surrogacy: &grid {learner: grid}
  # Imperfect surrogates, at 5% and 1% labels with every control
  - surrogacy: &every {<<: *grid, labeled_fraction: [0.05, 0.01], rho_x1: [0.5, 1.0], rho_x2: 0.5}
  - surrogacy: {<<: *every, dynamics: [linear, nonlinear], rho_x1: 0.5, rho_x2: 1.0}
  - surrogacy: {<<: *every, dynamics: [linear, nonlinear], rho_x1: 0.85, rho_x2: 0.85}
  # The same on the paper's data: 5% labels, and as many controls
  - surrogacy: &matched {<<: *grid, controls: matched, rho_x1: [0.5, 1.0], rho_x2: 0.5}
  - surrogacy: {<<: *matched, dynamics: [linear, nonlinear], rho_x1: 0.5, rho_x2: 1.0}
  - surrogacy: {<<: *matched, dynamics: [linear, nonlinear], rho_x1: 0.85, rho_x2: 0.85}
  # A subgroup
  - surrogacy: {<<: *grid, rho_x1: 0.85, rho_x2: 0.85, subgroup: x2 > 0}
  # Confounding that the measurements show only in part
  - confounded: {<<: *grid, dynamics: [linear, nonlinear], controls: [all, matched], rho_x1: [0.5, 1.0], rho_x2: 0.5}
  # Controls unlike the treated, and a wrong surrogate
  - covariate-shift: {outcome: [quadratic, heavy-tailed]}
  # An outcome that the methods were not designed on
  - surrogacy: {<<: *every, outcome: heavy-tailed, rho_x1: 0.85, rho_x2: 0.85}
  - confounded: {<<: *grid, outcome: heavy-tailed, rho_x2: 0.5}
estimators:
  - naive
  - surrogate-index
  - dim
  - regression
  - ppi
  - ppi-shift
  - ppi-shift-unlabeled
  - ppi-tuned
  - ppi-recalibrated
  - ppi-recalibrated: {shift: true}
  - ppi-proximal
  - catt
