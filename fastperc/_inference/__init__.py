"""Standard errors, tests and marginal effects of a fitted logistic regression."""
