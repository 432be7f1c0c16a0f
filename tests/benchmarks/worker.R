# Times the jobs in a JSON file, with the same messages as worker.py.

say <- function(...) {
  cat("\n@@", jsonlite::toJSON(list(...), auto_unbox = TRUE, digits = NA), "\n", sep = "")
  flush(stdout())
}

memory_gb <- function(field) {
  line <- grep(field, readLines("/proc/self/status"), value = TRUE)
  as.numeric(gsub("[^0-9]", "", line)) * 1024 / 1e9
}

read_data <- function(job) {
  as.data.frame(Map(function(name, is_factor) {
    values <- readBin(file.path(job$data, name), "double", job$rows)
    if (is_factor) factor(as.integer(values)) else values
  }, names(job$columns), job$columns))
}

run <- function(code, scope) eval(parse(text = code), scope)

time_runs <- function(job, scope) {
  timed <- parse(text = job$timed)
  runs <- numeric()
  while (length(runs) < job$most_runs) {
    scope$result <- NULL
    run(job$reset, scope)
    if (!length(runs)) {
      gc()
      say(started = TRUE, resident_gb = memory_gb("VmRSS"))
    }
    start <- Sys.time()
    scope$result <- eval(timed, scope)
    runs <- c(runs, as.numeric(Sys.time() - start, units = "secs"))
    if (length(runs) == 1) say(runs = I(runs), peak_gb = memory_gb("VmHWM"))
    if (runs[1] > job$repeat_below || sum(runs[-1]) > job$repeat_for) break
  }
  say(runs = I(runs))
}

prepared <- NULL
for (job in jsonlite::read_json(commandArgs(trailingOnly = TRUE)[1])) {
  tryCatch({
    needed <- job[c("data", "rows", "setup")]
    if (!identical(prepared, needed)) {
      prepared <- NULL
      scope <- list2env(list(threads = job$threads, folder = job$folder, data = read_data(job)))
      scope$sample <- head(scope$data, job$sample_rows)
      run(job$setup, scope)
      prepared <- needed
    }
    say(version = paste0(packageDescription(job$package)$Version, " (R ", getRversion(), ")"))
    time_runs(job, scope)
    if (nzchar(job$fitted) && "mu" %in% names(job$columns)) {
      say(rmse = sqrt(mean((run(job$fitted, scope) - scope$sample$mu)^2)))
    }
    if (nzchar(job$figures)) say(figures = I(unname(run(job$figures, scope))))
    say(done = TRUE)
  }, error = function(error) say(done = TRUE, failure = conditionMessage(error)))
}
