# Fits one call to one table, for references.py.
suppressMessages(library(mgcv))
given <- commandArgs(trailingOnly = TRUE)
data <- read.csv(given[1], stringsAsFactors = TRUE)
model <- eval(str2lang(given[2]))
rows <- unique(round(seq(1, nrow(data), length.out = min(nrow(data), 100))))
links <- predict(model, data[rows, ], se.fit = TRUE)
results <- list(
  call = given[2],
  mgcv = as.character(packageVersion("mgcv")),
  rows = rows - 1,  # positions, counted from 0
  eta = unname(links$fit),  # a column for each predictor
  se = unname(links$se.fit),
  edf = I(vapply(model$smooth, function(s) sum(model$edf[s$first.para:s$last.para]), 0)),
  p_values = I(unname(summary(model)$s.pv)),
  loglik = as.numeric(logLik(model)),
  loglik_df = attr(logLik(model), "df"),
  score = unname(model$gcv.ubre)
)
jsonlite::write_json(results, given[3], auto_unbox = TRUE, digits = I(7))
