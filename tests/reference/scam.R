# Fits each model that scam_models.py lists, on all its rows and without each fold.
suppressMessages(library(scam))
paths <- commandArgs(trailingOnly = TRUE)
jobs <- read.csv(file.path(paths[1], "jobs.csv"), row.names = 1)

results <- function(name) {
  data <- read.csv(file.path(paths[1], paste0(name, ".csv")), stringsAsFactors = TRUE)
  family <- eval(parse(text = jobs[name, "family"]))
  fit <- function(rows) scam(as.formula(jobs[name, "formula"]), family, data[rows, ])
  model <- fit(TRUE)
  held_out <- sapply(unique(data$fold), function(fold) {
    out <- data$fold == fold
    means <- predict(fit(!out), data[out, ], type = "response")
    sum(family$dev.resids(model$y[out], as.numeric(means), 1))
  })
  rows <- unique(round(seq(1, nrow(data), length.out = 50)))
  link <- predict(model, se.fit = TRUE)
  list(
    scam = as.character(packageVersion("scam")),
    rows = rows - 1,
    eta = as.numeric(link$fit[rows]),
    se = as.numeric(link$se.fit[rows]),
    deviance = model$deviance,
    held_out_deviance = sum(held_out)
  )
}

found <- sapply(rownames(jobs), results, simplify = FALSE)
jsonlite::write_json(found, paths[2], auto_unbox = TRUE, digits = I(6))
