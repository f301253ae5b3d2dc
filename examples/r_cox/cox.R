library(survival)
source("causalarena.R")

serve(function(tables, parameters, context) {
  visits <- tables$data
  design <- do.call(cbind, c(visits["treatment"], tables$covariates))
  # timefix would merge event times that are merely close.
  fit <- coxph(Surv(start, stop, event) ~ design, visits, cluster = person, ties = parameters$ties, timefix = FALSE)
  data.frame(estimand = "log_hazard_ratio", value = coef(fit)[[1]], se = sqrt(vcov(fit)[1, 1]))
})
