"""Fit a logistic regression: from its arguments to objectives, and from their optima to a model."""
