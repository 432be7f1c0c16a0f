# Run by make.py, with the folder of its tables and the file to write.
suppressMessages({library(mgcv); library(qgam)})
arguments <- commandArgs(trailingOnly = TRUE)
read <- function(name) read.csv(file.path(arguments[1], paste0(name, ".csv")), stringsAsFactors = TRUE)

location_scale <- function(formulas, data) {
  model <- gam(formulas, family = gaulss(b = 0), data = data)
  link <- predict(model, head(data, 133), se.fit = TRUE)
  list(
    mean = link$fit[, 1], mean_se = link$se.fit[, 1], log_sd = link$fit[, 2],
    log_sd_se = link$se.fit[, 2], edf = summary(model)$edf, llf = as.numeric(logLik(model)),
    aic = AIC(model), criterion = as.numeric(model$gcv.ubre)
  )
}

# With no smooth term, nlme maximises the same restricted likelihood.
parametric <- function(data) {
  model <- nlme::gls(
    y ~ x + z, data, weights = nlme::varExp(form = ~z), method = "REML",
    control = nlme::glsControl(tolerance = 1e-10, msTol = 1e-12)
  )
  slope <- coef(model$modelStruct$varStruct, unconstrained = FALSE)
  list(params = coef(model), bse = sqrt(diag(vcov(model))), scale = c(log(model$sigma), slope))
}

held_out_loss <- function(name, job, tau) {
  mean(unlist(lapply(seq_len(job$splits), function(j) {
    train <- read(paste(name, j, "train", sep = "-"))
    test <- read(paste(name, j, "test", sep = "-"))
    model <- qgam(as.formula(job$formula), train, qu = tau, control = list(progress = FALSE))
    residuals <- test$y - predict(model, test)
    residuals * (tau - (residuals < 0))
  })))
}

set.seed(1)
jobs <- jsonlite::read_json(file.path(arguments[1], "jobs.json"))
curve <- function(column, k) sprintf('s(%s, bs="cr", k=%d)', column, k)
two <- paste("~", curve("x", 10), "+", curve("z", 10))
formulas <- function(mean, scale) list(as.formula(paste("y", mean)), as.formula(scale))
results <- list(
  versions = sapply(c("mgcv", "nlme", "qgam"), function(name) packageDescription(name)$Version),
  mcycle = location_scale(
    formulas(paste("~", curve("times", 20)), paste("~", curve("times", 10))), read("mcycle")
  ),
  changing = location_scale(formulas(two, two), read("changing")),
  parametric = parametric(head(read("changing"), 60)),
  pinball = Map(function(name, job) {
    sapply(job$levels, function(tau) held_out_loss(name, job, tau))
  }, names(jobs), jobs)
)
jsonlite::write_json(results, arguments[2], auto_unbox = TRUE, digits = I(8))
