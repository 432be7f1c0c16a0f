# bam()'s fit of the working model at a fixed rho, for test_counts.py:
#   Rscript tests/series/counts.R tests/series/counts.json
suppressMessages(library(mgcv))
data <- data.frame(Seatbelts, t = seq_len(nrow(Seatbelts)))
data$month <- (data$t - 1) %% 12
formula <- DriversKilled ~ s(t, bs = "cr", k = 12) + s(month, bs = "cr", k = 8) + law + offset(log(kms))
fits <- lapply(list(quasipoisson = quasipoisson(), gamma = Gamma("log")), function(family) {
  model <- bam(formula, family, data, rho = 0.4, discrete = TRUE)
  found <- predict(model, data, se.fit = TRUE)
  list(eta = as.vector(found$fit), se = as.vector(found$se.fit), scale = model$sig2)
})
jsonlite::write_json(fits, commandArgs(TRUE)[1], auto_unbox = TRUE, digits = I(6))
