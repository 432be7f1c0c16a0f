# Rebuilds concurvity.json: Rscript tests/diagnostics/concurvity.R
library(mgcv)
formula <- stations ~ s(lat, bs = "cr", k = 6, sp = 1) + s(depth, bs = "cr", k = 6, sp = 1) +
  s(long, bs = "cr", k = 6, sp = 1) + mag
results <- lapply(c(gaussian = "gaussian", poisson = "poisson"), function(family) {
  fit <- gam(formula, family = family, data = quakes)
  pairs <- concurvity(fit, full = FALSE)
  list(
    full = as.data.frame(t(concurvity(fit)[, -1])),
    # Row i, column j: how much of term j is explained by term i.
    pairs = lapply(pairs[c("worst", "observed")], function(each) each[-1, -1])
  )
})
jsonlite::write_json(results, "tests/diagnostics/concurvity.json", digits = 9, dataframe = "columns")
