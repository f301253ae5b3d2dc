# The whole survival family on a synthetic cohort with nine visits, twelve covariates, few events and dropout.
name: cohort
replicates: 20
scenarios:
  - cohort: {blip: [constant, modified]}
estimators:
  - gest-1d
  - gest-2d: {modifier: female}
  - gest-sieve
  - gest-sieve: {modifiers: [female, sbp]}
  - ge-score
  - ge-mimic
  - ge-basis
  - msm: {model: [weibull, cox]}
  - weibull
  - weibull: {adjusted: false}
  - cox
