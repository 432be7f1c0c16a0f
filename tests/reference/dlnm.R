# Called by dlnm_cases.py, with the table's path and that of the results.
suppressMessages({library(dlnm); library(mgcv); library(splines)})
paths <- commandArgs(TRUE)
data <- read.csv(paths[1], stringsAsFactors = TRUE)
history <- function(x, lags) sapply(lags, function(lag) c(rep(NA, lag), head(x, length(x) - lag)))
with_lags <- function(x, lags) {
  c(data, list(X = history(x, lags), L = matrix(lags, nrow(data), length(lags), byrow = TRUE)))
}

results <- function(model, basis, at, centre) {
  found <- if (is.character(basis)) crosspred(basis, model, at = at, cen = centre, cumul = TRUE) else {
    cb <- basis
    crosspred(cb, model, at = at, cen = centre, cumul = TRUE)
  }
  eta <- predict(model, se.fit = TRUE)
  rows <- seq(1, length(eta$fit), 40)
  list(
    at = at, ref = centre, n = length(eta$fit), deviance = deviance(model),
    edf = if (is.character(basis)) summary(model)$edf[1] else ncol(basis),
    eta = unname(eta$fit[rows]), eta_se = unname(eta$se.fit[rows]),
    by_lag = c(t(found$matfit)), by_lag_se = c(t(found$matse)),
    up_to_lag = c(t(found$cumfit)), up_to_lag_se = c(t(found$cumse))
  )
}

degrees <- c(52, 60, 68, 85, 95, 102)
out <- list()

model <- gam(Tmort ~ s(X, L, bs = "cb", k = 10) + weekday + s(day, bs = "cr", k = 70),
  quasipoisson, with_lags(data$Temp, 0:21), method = "REML")
out$p_splines <- results(model, "X", degrees, 75)

model <- gam(Cmort ~ s(X, L, bs = "cb", k = c(7, 5), xt = list(bs = "cr")) + s(day, bs = "cr", k = 40),
  gaussian, with_lags(data$Temp, 0:14), method = "REML")
out$cubic_splines <- results(model, "X", degrees, 70)

model <- gam(Rmort ~ s(X, L, bs = "cb", k = c(10, 6), xt = list(argvar = list(fun = "lin"))) +
  s(day, bs = "cr", k = 40), poisson, with_lags(data$CO, 0:10), method = "REML")
out$linear <- results(model, "X", c(2, 10, 20), 0)

cb <- crossbasis(data$Temp, lag = 21,
  argvar = list(fun = "ns", knots = c(62, 75, 87), Boundary.knots = c(47, 106)),
  arglag = list(fun = "ns", knots = c(1, 3, 8)))
model <- glm(Tmort ~ cb + weekday + poly(day, 3), quasipoisson, data)
out$unpenalised <- results(model, cb, degrees, 75)

writeLines(jsonlite::toJSON(out, digits = I(8), auto_unbox = TRUE), paths[2])
