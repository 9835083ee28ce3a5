# Rscript glmnet.R FOLDER: fit the path in FOLDER for each line that is read, and answer with a line.
suppressMessages(library(glmnet))
folder <- commandArgs(trailingOnly = TRUE)
read <- function(name) {
  path <- file.path(folder, name)
  readBin(path, "double", file.size(path) / 8)
}
y <- read("y")
market <- file.path(folder, "X.mtx")
X <- if (file.exists(market)) as(readMM(market), "CsparseMatrix") else t(matrix(read("X"), ncol = length(y)))
family <- if (max(y) > 1) "multinomial" else "binomial"
lambda <- 1 / (length(y) * read("Cs"))
requests <- file("stdin", "r")
while (length(request <- readLines(requests, 1))) {
  if (request == "fit") {
    fit <- glmnet(X, y, family, lambda = lambda, standardize = FALSE)
  } else {
    # For each C and then each output, the intercept and then the coefficients.
    writeBin(c(as.matrix(do.call(rbind, c(coef(fit))))), file.path(folder, "path"))
  }
  cat("done\n")
  flush(stdout())
}
