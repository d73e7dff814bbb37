# R's answers for the tables of tables.py. make.py runs this in a folder that holds them.
# Fits are iterated far beyond R's defaults, so that a difference is not one of stopping rules.
packages <- c("mice", "mitml", "survival", "lme4", "ordinal", "nnet", "splines", "naniar", "jsonlite")
for (package in packages) suppressMessages(library(package, character.only = TRUE))

read_copies <- function(size) {
  d <- read.csv(paste0(size, ".csv"), stringsAsFactors = TRUE)
  d$grade <- ordered(d$grade, c("none", "low", "mid", "top"))
  unname(split(d, d$imputation))
}
copies <- sapply(c("large", "small"), read_copies, simplify = FALSE)

# glm's covariance uses the weights of its last step but one, so it is restarted from the solution.
by_glm <- function(family) function(f, d) {
  control <- glm.control(1e-14, 100)
  do.call(glm, list(f, family, d, start = coef(glm(f, family, d, control = control)), control = control))
}
fitters <- list(
  linear = function(f, d) do.call(lm, list(f, d)),
  logistic = by_glm(binomial),
  poisson = by_glm(poisson),
  cox = function(f, d) coxph(f, d, control = coxph.control(eps = 1e-11, toler.chol = 1e-13)),
  ordinal = function(f, d) clm(f, data = d, control = list(gradTol = 1e-10)),
  multinomial = function(f, d) do.call(multinom, list(f, d, reltol = 1e-16, maxit = 1000, Hess = TRUE, trace = FALSE)),
  mixed = function(f, d, ...) lmer(f, d, control = lmerControl("bobyqa", optCtrl = list(rhoend = 1e-10)), ...)
)
fit_all <- function(size, family, formula, ...) lapply(copies[[size]], fitters[[family]], f = as.formula(formula), ...)

coefficients_of <- function(fit) {
  if (inherits(fit, "merMod")) fixef(fit) else if (inherits(fit, "multinom")) c(t(coef(fit))) else coef(fit)
}
joint <- function(test) unname(c(test))
by_mitml <- function(full, null, method, ...) joint(testModels(full, null, method = method, ...)$test)

model <- function(size, family, formula, null = NULL, df = NULL, keep_fits = FALSE) {
  fits <- fit_all(size, family, formula)
  pooled <- pool(fits, dfcom = df)
  table <- cbind(pooled$pooled, summary(pooled, conf.int = TRUE)[c("std.error", "p.value", "conf.low", "conf.high")])
  columns <- c(
    estimate = "estimate", se = "std.error", df = "df", lower = "conf.low", upper = "conf.high", p = "p.value",
    fmi = "fmi", within = "ubar", between = "b", total = "t", riv = "riv"
  )
  found <- list(
    size = size, family = family, formula = formula, df = table$dfcom[1],
    terms = as.character(table$term), pooled = setNames(as.list(table[columns]), names(columns))
  )
  if (keep_fits) found$fits <- lapply(fits, function(fit) list(unname(coef(fit)), unname(vcov(fit))))
  if (!is.null(null)) {
    smaller <- fit_all(size, family, null)
    found$null <- null
    found$tests <- list(
      D1 = joint(D1(as.mira(fits), as.mira(smaller), dfcom = found$df)$result),
      D1_large_sample = by_mitml(fits, smaller, "D1"),
      D2 = joint(D2(as.mira(fits), as.mira(smaller))$result)
    )
    if (family == "linear") found$tests$D3 <- by_mitml(fits, smaller, "D3")
  }
  if (family == "linear") {
    found$r_squared <- lapply(c(FALSE, TRUE), function(adjusted) c(pool.r.squared(as.mira(fits), adjusted)))
  }
  found
}

scalar <- function(estimates, variances, df) {
  r <- pool.scalar(estimates, variances, n = df + 1, k = 1)
  list(
    estimates = estimates, variances = variances, df = if (is.finite(df)) df else NA,
    pooled = list(estimate = r$qbar, se = sqrt(r$t), df = r$df, fmi = r$fmi)
  )
}
mean_of_y <- function(size, df) {
  scalar(sapply(copies[[size]], function(d) mean(d$y)), sapply(copies[[size]], function(d) var(d$y) / nrow(d)), df)
}

# These fits' terms are pooled one at a time, with the degrees of freedom that the manual states.
by_term <- function(family, formula, df) {
  fits <- fit_all("large", family, formula)
  estimates <- sapply(fits, coefficients_of)
  variances <- sapply(fits, function(fit) diag(as.matrix(vcov(fit))))
  rows <- lapply(seq_len(nrow(estimates)), function(k) scalar(estimates[k, ], variances[k, ], rep_len(df, k)[k])$pooled)
  list(size = "large", family = family, formula = formula, terms = rownames(variances), pooled = as.list(do.call(rbind.data.frame, rows)))
}

mixed <- function(formula, null) {
  # Between-within degrees of freedom, for 160 rows in 12 schools: the intercept, then four other terms.
  found <- by_term("mixed", formula, c(12 - 1, rep(160 - 12 - 4, 4)))
  by_likelihood <- lapply(c(formula, null), function(f) fit_all("large", "mixed", f, REML = FALSE))
  c(found, list(null = null, tests = list(D3 = by_mitml(by_likelihood[[1]], by_likelihood[[2]], "D3"))))
}

z <- copies$large[[1]]$z
new_points <- scan("new_points.txt", quiet = TRUE)
bases <- c("poly(z, 3)", "bs(z, df=5)", "bs(z, knots=c(2, 3), degree=2)", "ns(z, df=4)", "ns(z, knots=c(2, 3))")
at_new_points <- function(text) matrix(suppressWarnings(predict(eval(str2lang(text)), new_points)), length(new_points))

gaps <- read.csv("incomplete.csv")
patterns <- md.pattern(gaps, plot = FALSE)
rows <- seq_len(nrow(patterns) - 1)

results <- list(
  versions = c(list(R = format(getRversion())), sapply(packages, function(p) format(packageVersion(p)), simplify = FALSE)),
  models = list(
    linear = model("large", "linear", "y ~ x * z + g", "y ~ x + z"),
    small_linear = model("small", "linear", "y ~ x + z + g", "y ~ x", keep_fits = TRUE),
    logistic = model("large", "logistic", "sick ~ x + z + g", "sick ~ x + z"),
    small_logistic = model("small", "logistic", "sick ~ x + y", "sick ~ x", keep_fits = TRUE),
    poisson = model("large", "poisson", "visits ~ x + z + g + offset(log(z))", "visits ~ x + z + offset(log(z))"),
    cox = model("large", "cox", "Surv(time, dead) ~ x + log(z) + y", "Surv(time, dead) ~ x", keep_fits = TRUE),
    stratified_cox = model("large", "cox", "Surv(entry, time, dead) ~ x + g + strata(colour)"),
    ordinal = by_term("ordinal", "grade ~ x + z + g", 160 - 7),
    multinomial = by_term("multinomial", "colour ~ x + z", 160 - 6),
    mixed = mixed("y ~ x + z + g + (1 | school)", "y ~ x + z + (1 | school)")
  ),
  scalars = list(small = mean_of_y("small", 29), large = mean_of_y("large", 159), infinite = mean_of_y("large", Inf)),
  bases = setNames(lapply(bases, at_new_points), gsub("c\\(([^)]*)\\)", "[\\1]", bases)),
  missingness = list(
    flux = as.list(flux(gaps)),
    missing = as.list(patterns[nrow(patterns), names(gaps)]),
    patterns = unname(cbind(as.integer(rownames(patterns)[rows]), patterns[rows, names(gaps)])),
    little = as.list(mcar_test(gaps))
  )
)
write_json(results, "results.json", digits = I(12), auto_unbox = TRUE, na = "null")
