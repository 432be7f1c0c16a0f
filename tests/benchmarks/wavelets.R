# Usage: Rscript wavelets.R draws.csv fits.csv
# Fits mgcv's adaptive smooth to each draw, and writes the fitted values and seconds a fit.
suppressMessages(library(mgcv))
paths <- commandArgs(trailingOnly = TRUE)
draws <- read.csv(paths[1])
for (rows in split(seq_len(nrow(draws)), list(draws$signal, draws$seed))) {
  used <- system.time(
    model <- gam(y ~ s(x, bs = "ad", k = 300, m = 20), data = draws[rows, ], optimizer = "efs")
  )
  draws[rows, "fitted"] <- fitted(model)
  draws[rows, "seconds"] <- used[["user.self"]] + used[["sys.self"]]
}
write.csv(draws, paths[2], row.names = FALSE)
