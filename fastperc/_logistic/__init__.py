"""From an estimator's arguments to objectives, and from their solutions to its results."""
