# pscl's fits of its own bioChemists, for test_zero_models.py:
#   Rscript tests/joint/pscl.R tests/joint/pscl.json
suppressMessages(library(pscl))
both <- art ~ kid5 + phd + ment + offset(log(phd) / 2) | kid5 + ment + offset(log(phd))
fits <- list(
  zero_inflated_poisson = zeroinfl(both, bioChemists),
  zero_inflated_negative_binomial = zeroinfl(both, bioChemists, dist = "negbin"),
  hurdle_poisson = hurdle(both, bioChemists, link = "cloglog"),
  "hurdle_poisson('logit')" = hurdle(both, bioChemists)
)
results <- lapply(fits, function(fit) list(
  params = unname(c(coef(fit), if (!is.null(fit$theta)) log(fit$theta))),
  bse = unname(c(sqrt(diag(vcov(fit))), fit$SE.logtheta)),
  loglik = as.numeric(logLik(fit)),
  fitted = unname(fitted(fit)[1:20])
))
jsonlite::write_json(results, commandArgs(TRUE)[1], auto_unbox = TRUE, digits = I(7))
