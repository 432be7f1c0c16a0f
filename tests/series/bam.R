# Rebuilds bam.json: Rscript tests/series/bam.R
library(mgcv)
lake <- data.frame(time = c(time(LakeHuron)), value = c(LakeHuron))
chicks <- subset(as.data.frame(ChickWeight), Time < 21)
belts <- as.data.frame(Seatbelts)
fits <- list(
  lake = bam(value ~ s(time, bs = "cr", k = 10), data = lake, rho = 0.5),
  chicks = bam(log(weight) ~ Diet + s(Time, bs = "cr", k = 8),
    data = chicks, rho = 0.9, AR.start = Time == 0
  ),
  belts = bam(front ~ law + s(PetrolPrice, bs = "cr", k = 8) + s(kms, bs = "cr", k = 8),
    data = belts, rho = 0.4, weights = 300 / rear
  )
)
results <- lapply(fits, function(fit) {
  predicted <- predict(fit, se.fit = TRUE)
  tables <- summary(fit)
  list(
    fitted = c(predicted$fit), se = c(predicted$se.fit), edf = tables$edf, scale = fit$sig2,
    t = tables$p.t, p = tables$s.pv
  )
})
jsonlite::write_json(results, "tests/series/bam.json", digits = I(9), auto_unbox = TRUE)
