# Fit the table in a file at each line of the input, and answer with the numbers' errors.
suppressMessages(library(fixest))
arguments <- commandArgs(trailingOnly = TRUE)
table <- read.csv(arguments[1], stringsAsFactors = TRUE)
setFixest_nthreads(as.integer(arguments[2]))
model <- as.formula(paste("late ~ dep_delay + distance + sched_arr_time |", arguments[3]))
input <- file("stdin", "r")
while (length(readLines(input, 1))) {
    fit <- feglm(model, table, "logit", cluster = ~date, ssc = ssc(FALSE), notes = FALSE, warn = FALSE)
    cat(format(se(fit), digits = 12), "\n")
    flush(stdout())
}
