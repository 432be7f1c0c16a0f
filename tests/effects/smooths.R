# Writes smooths.json: mgcv's penalised least-squares fit of each term alone, at a fixed sp.
# Run from this directory with `Rscript smooths.R`.
library(mgcv)
set.seed(1)
n <- 120
data <- data.frame(x = round(rnorm(n), 2), z = round(runif(n, 0, 4), 3), g = rep(0:3, n / 4),
                   h = rep(0:2, each = n / 3))
data$y <- round(sin(2 * data$x) * cos(data$z) + data$x + data$g / 2 + rnorm(n, sd = 0.3), 3)
frame <- transform(data, g = factor(g), h = factor(h))
cycle <- list(z = min(data$z) + c(0, 4.5))

fitted_by <- function(term, knots = NULL) {
  smooth <- smoothCon(term, frame, knots = knots)[[1]]
  penalty <- Reduce(`+`, Map(`*`, smooth$S, c(0.3, 4, 0.05)[seq_along(smooth$S)]))
  drop(smooth$X %*% solve(crossprod(smooth$X) + penalty, crossprod(smooth$X, frame$y)))
}
fits <- list(
  cr = fitted_by(s(x, bs = "cr", k = 12)),
  ps = fitted_by(s(x, bs = "ps")),
  ps_m = fitted_by(s(x, bs = "ps", k = 9, m = c(1, 3))),
  cc = fitted_by(s(z, bs = "cc", k = 8), cycle),
  re = fitted_by(s(g, bs = "re")),
  re_slope = fitted_by(s(x, g, bs = "re")),
  re_crossed = fitted_by(s(g, h, bs = "re")),
  te = fitted_by(te(x, z, k = c(4, 6))),
  te_ps_cc = fitted_by(te(x, z, bs = c("ps", "cc")), cycle),
  te_re = fitted_by(te(x, g, bs = c("cr", "re"))),
  ti = fitted_by(ti(x, z)),
  ti_ps_cc = fitted_by(ti(x, z, bs = c("ps", "cc")), cycle),
  ti_re = fitted_by(ti(x, g, bs = c("cr", "re")))
)

# These terms' sp depends on arbitrary rotations, so they are compared at the REML optimum.
by_reml <- function(formula) {
  predict(gam(formula, data = frame, method = "REML"), se.fit = TRUE)
}
reml <- list(
  tp = by_reml(y ~ s(x, bs = "tp")),
  tp_surface = by_reml(y ~ s(x, z)),
  te_tp = by_reml(y ~ te(x, z, bs = "tp")),
  fs = by_reml(y ~ s(x, g, bs = "fs", k = 6, xt = "cr"))
)
jsonlite::write_json(list(data = data, fits = fits, reml = reml), "smooths.json", digits = I(9))
