# lme4's variance components for test_wide.py: Rscript tests/fitting/insteval.R
library(lme4)
model <- lmer(y ~ service + (1 | s) + (1 | d) + (1 | dept), InstEval)
variances <- c(unlist(VarCorr(model))[c("s", "d", "dept")], scale = sigma(model)^2)
jsonlite::write_json(as.list(variances), "tests/fitting/insteval.json", auto_unbox = TRUE, digits = 8)
