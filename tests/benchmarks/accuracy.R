# Usage: Rscript accuracy.R FOLDER...
# Fits mgcv's additive model to each train.csv, and writes mgcv.json with predictions for test.csv.
suppressMessages(library(mgcv))
for (folder in commandArgs(trailingOnly = TRUE)) {
  train <- read.csv(file.path(folder, "train.csv"), stringsAsFactors = TRUE)
  test <- read.csv(file.path(folder, "test.csv"))
  term <- function(name) {
    k <- min(10, length(unique(train[[name]])))
    if (is.factor(train[[name]]) || k < 3) name else sprintf("s(%s, k = %d)", name, k)
  }
  formula <- reformulate(sapply(setdiff(names(train), "y"), term), "y")
  family <- if (length(unique(train$y)) == 2) binomial() else gaussian()
  used <- system.time({
    predicted <- predict(bam(formula, family, train), test, type = "response")
  })
  result <- list(seconds = used[["user.self"]] + used[["sys.self"]], predicted = c(predicted))
  jsonlite::write_json(result, file.path(folder, "mgcv.json"), auto_unbox = TRUE, digits = NA)
}
