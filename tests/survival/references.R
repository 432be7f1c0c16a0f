# Fits the calls of cases.py. Rows are positions counted from 0.
suppressMessages({library(survival); library(mgcv)})
given <- commandArgs(trailingOnly = TRUE)

of_coxph <- function(model, data, rows) {
  few <- rows[c(2, 9, 17)]
  times <- unname(quantile(model$y[, ncol(model$y) - 1], c(0.2, 0.5, 0.7)))
  curves <- lapply(few, function(row) survfit(model, data[row, ], conf.type = "log-log"))
  at <- function(part) t(sapply(curves, function(one) summary(one, times, extend = TRUE)[[part]]))
  list(
    concordance = concordance(model)$concordance,
    zph = unname(cox.zph(model)$table[, "chisq"]),
    martingale = unname(residuals(model)[rows]),
    deviance = unname(residuals(model, "deviance")[rows]),
    schoenfeld_squares = unname(colSums(residuals(model, "schoenfeld")^2)),
    few = few - 1, times = times,
    survival = at("surv"), survival_se = at("std.err"), lower = at("lower"),
    quartile = sapply(curves, function(one) unname(quantile(one, 0.25)$quantile))
  )
}

of_survreg <- function(model, data, rows) {
  list(
    log_sd = log(model$scale),
    concordance = if (attr(model$y, "type") == "right") concordance(model)$concordance else NA,
    deviance = unname(residuals(model, "deviance")[rows]),
    quartile = unname(predict(model, type = "quantile", p = 0.25)[rows])
  )
}

results <- lapply(jsonlite::read_json(file.path(given[1], "calls.json")), function(case) {
  data <- read.csv(file.path(given[1], paste0(case[[1]], ".csv")), stringsAsFactors = TRUE)
  model <- eval(str2lang(case[[2]]))
  rows <- unique(round(seq(1, nrow(data), length.out = 30)))
  shared <- list(call = case[[2]], rows = rows - 1)
  if (inherits(model, "gam")) {
    links <- predict(model, data[rows, ], se.fit = TRUE)
    edf <- vapply(model$smooth, function(s) sum(model$edf[s$first.para:s$last.para]), 0)
    return(c(shared, list(eta = as.vector(links$fit), se = as.vector(links$se.fit), edf = I(edf))))
  }
  c(
    shared,
    list(params = unname(coef(model)), bse = unname(sqrt(diag(vcov(model)))), loglik = model$loglik),
    (if (inherits(model, "coxph")) of_coxph else of_survreg)(model, data, rows)
  )
})
results$versions <- lapply(c(survival = "survival", mgcv = "mgcv"), function(p) format(packageVersion(p)))
jsonlite::write_json(results, given[2], auto_unbox = TRUE, digits = I(7), na = "null")
