# Fits one call to one table, for references.py.
suppressMessages(library(mgcv))
given <- commandArgs(trailingOnly = TRUE)
data <- read.csv(given[1], stringsAsFactors = TRUE)
model <- eval(str2lang(given[2]))
rows <- unique(round(seq(1, nrow(data), length.out = 40)))
results <- list(call = given[2], rows = rows - 1, loglik = as.numeric(logLik(model)))
if (inherits(model, "gam")) {
  terms <- predict(model, data[rows, ], type = "terms", se.fit = TRUE)
  smooth <- grep("^s\\(", colnames(terms$fit))
  results <- c(results, list(
    chances = unname(predict(model, data[rows, ], type = "response")),
    curves = unname(terms$fit[, smooth, drop = FALSE]),
    se = unname(terms$se.fit[, smooth, drop = FALSE]),
    edf = I(unname(summary(model)$edf))
  ))
} else {  # coefficients class by class, or else followed by the thresholds
  results <- c(results, list(
    estimates = unname(c(t(coef(model)), model$zeta)),
    se = unname(sqrt(diag(vcov(model)))),
    chances = unname(fitted(model)[rows, ])
  ))
}
jsonlite::write_json(results, given[3], auto_unbox = TRUE, digits = I(7))
