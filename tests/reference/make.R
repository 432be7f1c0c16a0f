# Fits each job that make.py lists, and writes one JSON file for it.
suppressMessages(library(mgcv))
library(splines)
options(warn = 1)
folders <- commandArgs(trailingOnly = TRUE)

by_row <- function(table, columns) {
  rows <- lapply(seq_len(NROW(table)), function(i) as.list(setNames(table[i, ], columns)))
  setNames(rows, as.character(rownames(table)))
}

family_parameters <- function(family) {
  if (inherits(family, "extended.family") && !is.null(family$getTheta)) family$getTheta(TRUE)
  else numeric()
}

variance_components <- function(model) {
  if (!any(sapply(model$smooth, inherits, c("random.effect", "fs.interaction")))) return(NULL)
  capture.output(table <- gam.vcomp(model))
  by_row(if (is.list(table)) table$vc else table, c("sd", "lower", "upper"))
}

results <- function(model, call) {
  n <- length(model$y)
  rows <- unique(round(seq(1, n, length.out = min(n, 200))))
  tables <- summary(model)
  labels <- vapply(model$smooth, function(s) s$label, "")
  edf <- vapply(model$smooth, function(s) sum(model$edf[s$first.para:s$last.para]), 0)
  list(
    call = call,
    mgcv = as.character(packageVersion("mgcv")),
    epsilon = model$control$epsilon,
    n = n,
    rows = rows - 1,  # positions, counted from 0, at which eta and se are kept
    eta = unname(model$linear.predictors[rows]),  # with any offset
    se = as.vector(predict(model, se.fit = TRUE)$se.fit[rows]),
    edf = as.list(setNames(edf, labels)),
    edf_total = sum(model$edf),
    edf2_total = if (!is.null(model$edf2)) sum(model$edf2),
    s_table = by_row(tables$s.table, c("edf", "ref_df", "statistic", "p_value")),
    p_table = by_row(tables$p.table, c("estimate", "se", "statistic", "p_value")),
    sp = I(as.numeric(if (is.null(model$full.sp)) model$sp else model$full.sp)),
    # mgcv divides each penalty by this before it applies sp.
    penalty_scale = I(as.numeric(unlist(lapply(model$smooth, function(s) s$S.scale)))),
    scale = model$sig2,  # as reported, and used in se
    reml_scale = model$reml.scale,  # at the optimum of the score
    deviance = model$deviance,
    null_deviance = model$null.deviance,
    r_squared = tables$r.sq,
    loglik = as.numeric(logLik(model)),
    loglik_df = attr(logLik(model), "df"),
    aic = AIC(model),
    score = unname(model$gcv.ubre),
    family_parameters = I(family_parameters(model$family)),
    variance_components = variance_components(model)
  )
}

for (job in jsonlite::read_json(file.path(folders[1], "jobs.json"))) {
  data <- read.csv(file.path(folders[1], paste0(job$name, ".csv")))
  for (column in names(job$levels)) {
    data[[column]] <- factor(data[[column]], levels = unlist(job$levels[[column]]))
  }
  # For a few models mgcv's inner loop cannot meet the tightest tolerance.
  for (epsilon in 10^-(10:7)) {
    tight <- gam.control(epsilon = epsilon, maxit = 500, newton = list(conv.tol = 10 * epsilon))
    model <- eval(str2lang(job$call))
    if (!isFALSE(model$converged)) break
  }
  cat(job$name, epsilon, model$outer.info$conv, "\n")
  stopifnot(!isFALSE(model$converged))
  jsonlite::write_json(
    results(model, job$call), file.path(folders[2], paste0(job$name, ".json")),
    auto_unbox = TRUE, digits = I(7), na = "null", null = "null"
  )
}
