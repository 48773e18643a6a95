# riskRegression's AUC and Brier score with intervals: Rscript score.R PATIENTS.csv HORIZON
# Prints the seconds that Score took, and then each estimate with its standard error.
suppressMessages({library(riskRegression); library(prodlim); library(survival)})
arguments <- commandArgs(trailingOnly = TRUE)
patients <- as.data.frame(data.table::fread(arguments[1]))
seconds <- system.time(found <- Score(
  list(model = patients$risk), Hist(time, status) ~ 1, patients, times = as.numeric(arguments[2]),
  cause = 1, metrics = c("auc", "brier"), null.model = FALSE, contrasts = FALSE, se.fit = TRUE,
  cens.model = "km"
))[["elapsed"]]
auc <- found$AUC$score
brier <- found$Brier$score
cat(sprintf("%.12g", c(seconds, auc$AUC, auc$se, brier$Brier, brier$se)))
