# Rscript glmnet.R FOLDER: fit the path in FOLDER for each line that is read, and answer with a line.
suppressMessages(library(glmnet))
folder <- commandArgs(trailingOnly = TRUE)
read <- function(name) {
  path <- file.path(folder, name)
  readBin(path, "double", file.size(path) / 8)
}
y <- read("y")
X <- t(matrix(read("X"), ncol = length(y)))
lambda <- 1 / (length(y) * read("Cs"))
requests <- file("stdin", "r")
while (length(request <- readLines(requests, 1))) {
  if (request == "fit") {
    fit <- glmnet(X, y, "binomial", lambda = lambda, standardize = FALSE)
  } else {
    writeBin(c(rbind(as.matrix(fit$beta), fit$a0)), file.path(folder, "path"))
  }
  cat("done\n")
  flush(stdout())
}
