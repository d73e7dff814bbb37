# Rscript impute.R METHOD FOLDER LEAST MOST AIM LIMIT
# Imputes each N.csv of the folder into N.out and N.seconds, or says in N.error why not. A column's name
# starts with its kind: n for a number, f for a factor, o for an ordered one. Levels are numbered from 0.
arguments <- commandArgs(TRUE)
method <- arguments[1]
effort <- setNames(as.list(as.numeric(arguments[3:6])), c("least", "most", "aim", "limit"))

by_mice <- function(how) function(d, m) mice::complete(mice::mice(d, m, how, printFlag = FALSE), "all")
by_amelia <- function(d, m) {
  of_kind <- function(kind) if (any(startsWith(names(d), kind))) names(d)[startsWith(names(d), kind)]
  fit <- Amelia::amelia(d, m, p2s = 0, noms = of_kind("f"), ords = of_kind("o"))
  if (fit$code != 1) stop(fit$message)
  fit$imputations
}
draw <- switch(method,
  "mice" = by_mice(NULL),
  "mice cart" = by_mice("cart"),
  "mice rf" = by_mice("rf"),
  "missForest" = function(d, m) list(missForest::missForest(d)$ximp),
  "Amelia" = by_amelia
)
cpu <- function() sum(proc.time()[1:2])

impute <- function(path) {
  d <- read.csv(path)
  for (name in names(d)[!startsWith(names(d), "n")]) {
    d[[name]] <- factor(d[[name]], ordered = startsWith(name, "o"))
  }
  start <- cpu()
  setTimeLimit(cpu = effort$limit / effort$least, transient = TRUE)
  at_once <- effort$least == effort$most && is.infinite(effort$limit)
  copies <- tryCatch(draw(d, if (at_once) effort$most else 1), finally = setTimeLimit())
  each <- (cpu() - start) / length(copies)
  more <- min(effort$most, max(effort$least, floor(effort$aim / each))) - length(copies)
  if (more > 0) {
    start <- cpu()
    copies <- c(copies, draw(d, more))
    each <- (cpu() - start) / more
  }
  write.csv(do.call(rbind, unname(copies)), sub("csv$", "out", path), row.names = FALSE)
  cat(each, file = sub("csv$", "seconds", path))
}

# Loading packages is not timed.
options(ranger.num.threads = 1)
set.seed(1)
warm <- data.frame(n1 = c(NA, rnorm(29)), n2 = rnorm(30), n3 = rnorm(30))
invisible(draw(warm, 1))
for (path in list.files(arguments[2], "csv$", full.names = TRUE)) {
  tryCatch(
    suppressWarnings(impute(path)),
    error = function(e) cat(conditionMessage(e), file = sub("csv$", "error", path))
  )
}
