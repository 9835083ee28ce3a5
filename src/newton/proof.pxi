# The dual point that a short step predicts, and the proof that an optimum exists.

cdef double SHORT_MOVE = 0.25  # of any score. The dual point is then feasible
cdef double LEAST_EIGENVALUE = 1e-11  # a smaller one may hide a direction that separates rows
# Of a diagonal entry. Under it, the rows' curvature has vanished, and left `model_curvature`'s own.
cdef double LEAST_ROOT = 1e-90


cdef double _divergence_of_zero(const Fit* fit) noexcept nogil:
    """That of no residuals, as `multiply_moves` would measure it."""
    cdef vec squares = splat(0), residuals
    cdef Py_ssize_t k, at
    for k in range(fit.n_outputs):
        for at from k * fit.stride <= at < k * fit.stride + fit.n_rows by LANES:
            residuals = load(fit.residuals + at)
            squares = squares + residuals * residuals / (load(fit.curvatures + at) + splat(1e-300))
    return total(squares)


cdef double _factored_root(const Face* face, Py_ssize_t a) noexcept nogil:
    """That of an entry on the factored Hessian's diagonal."""
    cdef const double* column = face.factor.data + a
    cdef Py_ssize_t stride = face.factor.stride, b
    cdef double square = 1 / (column[a * stride] * column[a * stride])
    for b in range(a):
        square += column[b * stride] * column[b * stride]
    return sqrt(square)


cdef double _least_eigenvalue(const Face* face) noexcept nogil:
    """That of the factored Hessian, scaled to a unit diagonal, by inverse iteration.

    The least pivot is above it, and may be a million times as large.
    """
    cdef Py_ssize_t size = face.size, a, _round
    cdef double* roots = face.workspace
    cdef double* x = roots + size
    cdef double length
    for a in range(size):
        roots[a], x[a] = _factored_root(face, a), 1 / (a + 1.5)
        if roots[a] < LEAST_ROOT:
            return 0
    for _round in range(3):
        length = sqrt(dot(x, x, size))
        for a in range(size):
            x[a] *= roots[a] / length
        solve_one(face.factor, size, x)
        for a in range(size):
            x[a] *= roots[a]
    return min(1 / sqrt(dot(x, x, size)), face.pivot)


cdef double gap_without_step(const Fit* fit) noexcept nogil:
    """That at a smooth fit's own residuals, were the intercepts balanced."""
    cdef Penalty penalty = penalty_on(fit, fit.width - 1)
    cdef DualPoint dual = DualPoint(fit.gradient, 0, 0, INFINITY, NULL, NULL, 0)
    return penalty_gap(&penalty, fit.coef, &dual, 1, NULL)


cdef inline Py_ssize_t balance_workspace(const Fit* fit) noexcept nogil:
    return fit.n_outputs * (fit.stride + fit.n_outputs + 1)


cdef void balance_intercepts(Fit* fit, double* workspace) noexcept nogil:
    """Add Newton's step on them to the moves, since the proof needs their gradient to vanish."""
    cdef Py_ssize_t count = fit.n_outputs, stride = fit.stride, k, i, e
    cdef double* rows = take(&workspace, count * stride)
    cdef double* step = take(&workspace, count)
    cdef Row ones = fit.X.columns[fit.width - 1]
    memcpy(rows, fit.residuals, count * stride * sizeof(double))
    multiply_moves(fit, rows)
    for k in range(count):
        step[k] = -column_dot(ones, rows + k * stride)
        for i in range(fit.n_rows):
            rows[k * stride + i] = -fit.curvatures[k * stride + i] * fit.coupling[i]
    clear(workspace, count * count)
    add_dots(fit.curvatures, Lines(count, fit.n_rows, stride, 0, False), Table(rows, stride), count,
             Table(workspace, count))
    for k in range(count):  # a row of several sums to zero, which is free of cancellation
        workspace[k * (count + 1)] = 0 if count > 1 else column_dot(ones, fit.curvatures)
        for i in range(count):
            workspace[k * (count + 1)] -= workspace[k * count + i] if i != k else 0
    k = max(count - 1, 1)  # the last of several stays
    factor_rows(Table(workspace, count), k, 0, k)
    solve_one(Table(workspace, count), k, step)
    for e in range(fit.model.size):
        i = fit.entries[e].output
        if fit.entries[e].column == fit.width - 1 and i < k:
            fit.model.end[e] += step[i]
            add_column(fit.moves + i * stride, step[i], ones)


cdef bint _has_optimum(const Fit* fit, const Face* face, double age) noexcept nogil:
    """Say whether the step's factor leaves no unpenalised direction that could separate rows."""
    cdef Py_ssize_t j
    cdef bint is_confined
    for j in range(fit.width - 1):
        is_confined = fit.limits[j].upper - fit.limits[j].lower < INFINITY
        if is_unpenalised(fit, j) and fit.X.sizes[j] and not is_confined:
            return face.pivot != 0 and _least_eigenvalue(face) > LEAST_EIGENVALUE * exp(2 * age)
    return True


cdef double gap_after_moves(
    Fit* fit, double drift, const Face* face, double age, Screen* screen
) except -1 nogil:
    """Bound objective - optimum. It overwrites the residuals, the gradient and the step.

    The scores have moved by at most `drift` since their curvatures were taken, and by `age` more
    since those of the step's factor were. `face` is that factor's, or else has a pivot of zero.
    `screen` may be NULL.
    """
    cdef Py_ssize_t last = fit.width - 1, k, a, j
    cdef double value = fit.loss + fit.penalty, growth = exp(2 * drift)
    cdef double* errors = fit.step
    cdef DualPoint dual = DualPoint(fit.gradient, 0, 0, INFINITY, errors, NULL, 0)
    if not _has_optimum(fit, face, age):
        return INFINITY
    dual.divergence = growth * multiply_moves(fit, fit.residuals)
    if not fit.is_smooth:
        dual.divergence_of_zero = growth * _divergence_of_zero(fit)
    if screen == NULL:
        find_gradient(fit)
    else:
        find_screened_gradient(fit, screen)
        dual.columns, dual.n_columns = screen.columns, screen.n_columns
    if is_unbounded(fit.limits[last]):
        for k in range(fit.n_outputs):
            dual.imbalance += fabs(fit.gradient[k * fit.width + last])
    # The largest value overstates a wild column's error, so it excuses only those solved for.
    clear(errors, fit.width)
    if face.pivot:
        for a in range(face.size):
            j = fit.entries[face.places[a]].column
            errors[j] = gradient_error(fit.X.n_rows, value) * fit.X.sizes[j]
    cdef Penalty penalty = penalty_on(fit, last)
    return duality_gap(&penalty, fit.coef, &dual, value)
