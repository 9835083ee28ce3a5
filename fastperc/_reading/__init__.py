"""Check X, and what comes with each row, for every estimator."""
