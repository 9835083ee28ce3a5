# The inverse Hessian of an unpenalised fit, as standard errors, and how regular that fit is.
#
# `summary` says what makes an error invalid. The measures here only show that nothing could.

cdef struct Regularity:
    double inflation  # the most by which the other columns multiply a coefficient's error
    double raw_inflation  # the same, at most, were the columns not centred
    double fewest_rows  # that a robust error rests on


cdef double _spread_of_step(const Fit* fit) noexcept nogil:
    """Sum the squares of the rows' own slopes along its moves."""
    cdef vec squares = splat(0), slope
    cdef Py_ssize_t i, at
    for i from 0 <= i < fit.n_rows by LANES:
        slope = splat(0)
        for at from i <= at < fit.n_outputs * fit.stride by fit.stride:
            slope = multiply_add(load(fit.residuals + at), load(fit.moves + at), slope)
        squares = multiply_add(slope, slope, squares)
    return total(squares)


cdef double _effective_rows(const Fit* fit, const double* sampling_weights) noexcept nogil:
    """How many rows with equal parts of the variance along the moves would be as concentrated."""
    cdef vec parts = splat(0), squares = splat(0), mean, spread, part
    cdef Py_ssize_t i, at
    for i from 0 <= i < fit.n_rows by LANES:
        mean = part = splat(0)
        for at from i <= at < fit.n_outputs * fit.stride by fit.stride:
            mean = multiply_add(load(fit.curvatures + at), load(fit.moves + at), mean)
        mean = mean * load(fit.coupling + i)
        for at from i <= at < fit.n_outputs * fit.stride by fit.stride:
            spread = load(fit.moves + at) - mean
            part = multiply_add(load(fit.curvatures + at) * spread, spread, part)
        part = part * load(sampling_weights + i)
        parts, squares = parts + part, multiply_add(part, part, squares)
    return total(parts) * total(parts) / total(squares) if total(squares) > 0 else 0


cdef double _solve_for(Fit* fit, const Face* face, Place own, bint is_from_mean) noexcept nogil:
    """Set the step to the inverse Hessian times an exported parameter, and return their product.

    Of several outputs, it is measured from their mean, or else from the first, which is held.
    """
    cdef Py_ssize_t count = fit.n_outputs, width = fit.width, size = count * width, k, a
    cdef double* contrast = fit.model.gradient  # the parameter, in the fit's own
    cdef double share
    clear(contrast, size)
    for k in range(count):
        share = (k == own.output) - (1 / <double>count if is_from_mean else 0)
        contrast[k * width + own.column] = share
        if own.column == width - 1:
            add_scaled(contrast + k * width, -share, fit.X.centre, own.column)
    cdef const double* solved = solve_on_face(face, size, contrast)
    clear(fit.step, size)
    for a in range(face.size):
        fit.step[face.places[a]] = solved[a]
    return dot(contrast, fit.step, size)


cdef int export_errors(
    Fit* fit, const Face* face, const double* hessian, const double* sampling_weights, double unit,
    double* out, Regularity* regularity,
) except -1 nogil:
    """Write those of `export_parameters`, for weights in this unit. One that is held has NaN.

    The model must have all the coefficients, and `hessian` is from `take_hessian`. Unless the
    `sampling_weights` are NULL, the errors are the sandwich's, in any unit.
    """
    cdef Py_ssize_t count = fit.n_outputs, width = fit.width, e
    cdef const double* diagonal = hessian + fit.model.size * fit.model.size
    cdef double variance, own_size, centre_size
    cdef Place own
    regularity[0] = Regularity(1, 1, INFINITY)
    for e in range(count * width):
        own = Place(e // width, e % width)
        variance = _solve_for(fit, face, own, False)
        if variance and own.column < width - 1:
            own_size = sqrt(variance * diagonal[e]) if min(variance, diagonal[e]) > 0 else INFINITY
            centre_size = fabs(fit.X.centre[own.column]) * sqrt(
                variance * diagonal[own.output * width + width - 1]
            )
            regularity.inflation = max(regularity.inflation, own_size)
            regularity.raw_inflation = max(regularity.raw_inflation, own_size + centre_size)
        if variance and sampling_weights != NULL:
            score_step(fit)
            regularity.fewest_rows = min(
                regularity.fewest_rows, _effective_rows(fit, sampling_weights)
            )
        if count > 1:
            variance = _solve_for(fit, face, own, True)
            if sampling_weights != NULL:
                score_step(fit)
        if variance:
            variance = variance / unit if sampling_weights == NULL else _spread_of_step(fit)
        fit.gradient[e] = sqrt(variance) if variance else NAN
    export_lines(fit, fit.gradient, count, out)
    return 0
