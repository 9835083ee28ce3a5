"""A grid search over a pipeline, which prepares each fold once."""
