"""From users' data to what the kernels read."""
