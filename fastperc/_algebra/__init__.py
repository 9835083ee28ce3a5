"""Linear algebra on model-sized arrays, which gives the same bits on any number of threads."""
