# Fits each call to every other row of its table, from the first, and scores the rest.
library(survival)
given <- commandArgs(trailingOnly = TRUE)

results <- lapply(jsonlite::read_json(file.path(given[1], "calls.json")), function(case) {
  data <- read.csv(file.path(given[1], paste0(case$table, ".csv")), stringsAsFactors = TRUE)
  data$weight <- if (is.null(case$weights)) 1 else data[[case$weights]]
  is_fitted <- seq_len(nrow(data)) %% 2 == 1
  train <- data[is_fitted, ]
  test <- data[!is_fitted, ]
  formula <- as.formula(case$formula)
  if (case$family == "censored_normal") {
    model <- survreg(formula, train, dist = "gaussian")
    return(list(concordance = concordance(model, newdata = test)$concordance))
  }
  model <- coxph(formula, train, weights = weight, ties = case$ties, robust = FALSE)
  # The fitted coefficients, with no step taken, on the test rows' own risk sets.
  held <- coxph(
    formula, test, weights = weight, ties = case$ties, robust = FALSE,
    init = coef(model), iter.max = 0
  )
  null <- coxph(formula, test, weights = weight, ties = case$ties, robust = FALSE, iter.max = 0)
  list(concordance = concordance(held)$concordance, gain = held$loglik[1] - null$loglik[1])
})
results$version <- format(packageVersion("survival"))
jsonlite::write_json(results, given[2], auto_unbox = TRUE, digits = I(9), pretty = TRUE)
