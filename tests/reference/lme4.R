# Fits each model that lme4_models.py lists.
suppressMessages(library(lme4))
paths <- commandArgs(trailingOnly = TRUE)
jobs <- read.csv(file.path(paths[1], "jobs.csv"), row.names = 1)
tight <- list(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-9, maxfun = 1e5))

results <- function(name) {
  job <- jobs[name, ]
  data <- read.csv(file.path(paths[1], paste0(name, ".csv")), stringsAsFactors = TRUE)
  for (id in intersect(c("replicate", "schoolid", "childid"), names(data))) {
    data[[id]] <- factor(data[[id]])
  }
  formula <- as.formula(job$formula)
  model <- if (job$family == "gaussian") {
    lmer(formula, data, REML = job$method == "reml", control = do.call(lmerControl, tight))
  } else {
    glmer(formula, data, family = job$family, nAGQ = job$nodes,
          control = do.call(glmerControl, tight))
  }
  rows <- unique(round(seq(1, nrow(data), length.out = 60)))
  list(
    lme4 = as.character(packageVersion("lme4")),
    criterion = -as.numeric(logLik(model)),
    coefficients = unname(coef(summary(model))[, 1:2, drop = FALSE]),
    components = as.data.frame(VarCorr(model))[c("grp", "var2", "sdcor")],
    rows = rows - 1,
    eta = unname(predict(model)[rows])
  )
}

found <- sapply(rownames(jobs), results, simplify = FALSE)
jsonlite::write_json(found, paths[2], auto_unbox = TRUE, digits = I(9), na = "null")
