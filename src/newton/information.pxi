# The sums at an optimum that outlive a fit: its Hessian, and what robust errors need beside that.

cdef inline Py_ssize_t _number_of(const Fit* fit, Place entry) noexcept nogil:
    return entry.output * fit.width + fit.X.column_numbers[entry.column]


cdef void export_hessian(
    const Fit* fit, const double* hessian, double scale, double* out
) noexcept nogil:
    """Write a multiple of `sum_hessian` in all the coefficients, by outputs and then by columns."""
    cdef Py_ssize_t size = fit.model.size, e, other, a, b
    for e in range(size):
        a = _number_of(fit, fit.entries[e])
        out[a * (size + 1)] = scale * hessian[size * size + e]
        for other in range(e + 1, size):
            b = _number_of(fit, fit.entries[other])
            out[a * size + b] = out[b * size + a] = scale * hessian[e * size + other]


cdef int sum_scatter(Fit* fit, double* scatter) except -1 nogil:
    """Do as `sum_hessian`, with each row's gradient times its transpose. Curvatures are lost."""
    cdef Py_ssize_t i
    memcpy(fit.curvatures, fit.residuals, fit.n_outputs * fit.stride * sizeof(double))
    for i in range(fit.n_rows):
        fit.coupling[i] = -1
    fit.lacks_diagonal = True
    sum_hessian(fit, scatter)
    fit.lacks_diagonal = False
    return 0


cdef double fewest_rows(Fit* fit, const Face* face, const double* weights) except? -1 nogil:
    """Return the fewest over which the variance of any coefficient on a face is spread.

    If that is several, no robust error can rest on too few, and no summary is needed to say so.
    """
    cdef Py_ssize_t size = fit.model.size, a, b, i
    cdef const double* solved
    cdef double fewest = INFINITY
    cdef vec part, parts, squares
    for a in range(face.size):
        clear(fit.step, size)
        fit.step[face.places[a]] = 1
        solved = solve_on_face(face, fit.step)
        for b in range(face.size):
            fit.step[face.places[b]] = solved[b]
        score_step(fit)
        parts = squares = splat(0)
        for i from 0 <= i < fit.n_rows by LANES:
            part = load(weights + i) * multiply_row_moves(fit, i, NULL)
            parts, squares = parts + part, multiply_add(part, part, squares)
        fewest = min(fewest, total(parts) * total(parts) / (total(squares) + 1e-300))
    return fewest
