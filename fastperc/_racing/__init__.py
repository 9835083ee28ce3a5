"""Time solvers against each other, to the same distance from the optimum."""
