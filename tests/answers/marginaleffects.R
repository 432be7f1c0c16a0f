# Average effects of the models that references.py lists.
suppressMessages({library(marginaleffects); library(mgcv)})
paths <- commandArgs(trailingOnly = TRUE)
jobs <- read.csv(file.path(paths[1], "jobs.csv"), row.names = 1)

results <- function(name) {
  assign("data", read.csv(file.path(paths[1], paste0(name, ".csv")), stringsAsFactors = TRUE), globalenv())
  model <- eval(parse(text = jobs[name, "model"]))
  found <- as.data.frame(eval(parse(text = jobs[name, "question"])))
  list(estimate = I(found$estimate), se = I(found$std.error))
}

stored <- sapply(rownames(jobs), results, simplify = FALSE)
stored$marginaleffects <- as.character(packageVersion("marginaleffects"))
jsonlite::write_json(stored, paths[2], auto_unbox = TRUE, digits = 9, pretty = TRUE)
