# The covariances that sandwich, survival and mgcv give for the models of cases.py.
suppressMessages({library(sandwich); library(survival); library(mgcv)})
paths <- commandArgs(trailingOnly = TRUE)
data <- read.csv(paths[1], stringsAsFactors = TRUE)
tight <- glm.control(1e-13, 100)
types <- setNames(nm = paste0("HC", 0:3))

plain <- list(
  gaussian = lm(y ~ x + t + f, data),
  weighted = lm(y ~ x + t + f, data, weights = w),
  poisson = glm(count ~ x + t + offset(log(w)), poisson, data, control = tight),
  probit = glm(event ~ x + t, binomial("probit"), data, control = tight),
  gamma = glm(positive ~ x + t, Gamma("log"), data, control = tight)
)
# Under unequal weights, vcovCL's HC2 and HC3 are not those of the weighted rows. So it gets those.
weighted_rows <- function(model) {
  roots <- sqrt(if (is.null(model$weights)) 1 else model$weights)
  lm(I(roots * model$residuals) ~ 0 + I(roots * model.matrix(model)))
}
by_cluster <- function(type, model) {
  if (type %in% c("HC2", "HC3")) model <- weighted_rows(model)
  vcovCL(model, data$id, type, cadjust = type != "HC0")
}
sandwiches <- function(model) list(
  rows = lapply(types, function(type) vcovHC(model, type)),
  clusters = lapply(types, by_cluster, model)
)

cox <- function(formula, weights) {
  data$given <- weights
  list(
    rows = vcov(coxph(formula, data, weights = given, cluster = X)),
    clusters = vcov(coxph(formula, data, weights = given, cluster = id))
  )
}
hazards <- list(
  efron = cox(Surv(time, event) ~ x + t, 1),
  strata = cox(Surv(time, event) ~ x + t + strata(f), data$w),
  late = cox(Surv(start, time, event) ~ x + t, 1)
)
curve <- survfit(Surv(time, event) ~ 1, data, cluster = id, ctype = 1, robust = TRUE)
baseline <- list(time = curve$time, se = curve$std.chaz / curve$cumhaz)

unconditional <- function(response, family) {
  terms <- '~ t + s(z, bs="cr", k=8) + s(x, bs="cr", k=8)'
  model <- gam(as.formula(paste(response, terms)), family, data, method = "REML")
  rows <- predict(model, data[1:60, ], type = "lpmatrix")
  moves <- model$db.drho %*% solve(model$outer.info$hess)[1:2, 1:2] %*% t(model$db.drho)
  covariances <- list(given = model$Vp, moved = model$Vp + moves, unconditional = model$Vc)
  lapply(covariances, function(covariance) unname(sqrt(rowSums(rows %*% covariance * rows))))
}
smooth <- list(gaussian = unconditional("wavy", gaussian), poisson = unconditional("count", poisson))

versions <- lapply(setNames(nm = c("sandwich", "survival", "mgcv")), function(name) {
  as.character(packageVersion(name))
})
results <- list(versions = versions, plain = lapply(plain, sandwiches), cox = hazards,
                baseline = baseline, smooth = smooth)
jsonlite::write_json(results, paths[2], digits = I(11), auto_unbox = TRUE)
