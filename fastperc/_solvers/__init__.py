"""Optimisers and preconditioners. They see an objective, never X."""
