# Usage: Rscript forecasting.R FOLDER RHO
# Fits mgcv to train.csv, and writes its forecasts for test.csv.
suppressMessages(library(mgcv))
arguments <- commandArgs(trailingOnly = TRUE)
train <- read.csv(file.path(arguments[1], "train.csv"), stringsAsFactors = TRUE)
test <- read.csv(file.path(arguments[1], "test.csv"))
terms <- c(
  "day", 's(hour, by = day, bs = "cr", k = 30)', "ti(hour, recent, k = 5)",
  sprintf('s(%s, bs = "cr", k = 10)', c("Temperature", "recent", "lasting"))
)
past <- c("base", grep("^past_", names(train), value = TRUE))
# What the origin says of an hour fades as the day goes on.
past[past == "past_origin"] <- 's(hour, by = past_origin, bs = "cr")'
fits <- list(
  "mgcv" = bam(reformulate(terms, "Demand"), data = train),
  "mgcv, rho given" = bam(reformulate(terms, "Demand"), data = train, rho = as.numeric(arguments[2])),
  "mgcv, with the past" = bam(reformulate(c(terms, past), "Demand"), data = train)
)
for (name in names(fits)) {
  predicted <- predict(fits[[name]], test, se.fit = TRUE)
  half <- qnorm(0.975) * sqrt(predicted$se.fit^2 + fits[[name]]$sig2)
  table <- data.frame(mean = predicted$fit, lower = predicted$fit - half, upper = predicted$fit + half)
  write.csv(table, file.path(arguments[1], paste0(name, ".forecast")), row.names = FALSE)
}
