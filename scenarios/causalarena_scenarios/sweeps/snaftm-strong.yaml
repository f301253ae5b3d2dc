# Strong time-varying confounding, with and without dropout: where regression fails and g-methods hold.
name: snaftm-strong
replicates: 1000
scenarios:
  - snaftm: {confounding: strong, blip: [I, II], effect: [beneficial, harmful], dropout: [false, true]}
estimators:
  - gest-1d
  - gest-2d: {modifier: L}
  - gest-sieve
  - ge-basis
  - msm: {model: [weibull, cox]}
  - weibull
  - weibull: {adjusted: false}
  - weibull: {time_dependent: false}
  - cox
