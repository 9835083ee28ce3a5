# The standard errors of an unpenalised fit, from the factor of its Hessian at the optimum.

cdef double _spread_of_step(Fit* fit) except? -1 nogil:
    """Sum the squares of the rows' own slopes along it."""
    cdef vec squares = splat(0), slope
    cdef Py_ssize_t i, at
    score_step(fit)
    for i from 0 <= i < fit.n_rows by LANES:
        slope = splat(0)
        for at from i <= at < fit.n_outputs * fit.stride by fit.stride:
            slope = multiply_add(load(fit.residuals + at), load(fit.moves + at), slope)
        squares = multiply_add(slope, slope, squares)
    return total(squares)


cdef int export_errors(
    Fit* fit, const Face* face, bint is_robust, double unit, double* out
) except -1 nogil:
    """Write those of `export_parameters`, for weights in this unit. One that is held has NaN.

    The model must have all the coefficients. Robust errors are the sandwich's, in any unit.
    """
    cdef Py_ssize_t count = fit.n_outputs, width = fit.width, size = count * width, k, j, e, a
    cdef double* contrast = fit.model.gradient  # the parameter, in the fit's own
    cdef const double* solved
    cdef double share, variance
    for e in range(size):
        j = e % width
        clear(contrast, size)
        for k in range(count):
            share = (k == e // width) - (count > 1) / <double>count
            contrast[k * width + j] = share
            if j == width - 1:
                add_scaled(contrast + k * width, -share, fit.X.centre, j)
        solved = solve_on_face(face, size, contrast)
        clear(fit.step, size)
        for a in range(face.size):
            fit.step[face.places[a]] = solved[a]
        variance = _spread_of_step(fit) if is_robust else dot(contrast, fit.step, size) / unit
        fit.slopes[e] = sqrt(variance) if variance else NAN
    export_lines(fit, fit.slopes, count, out)
    return 0
