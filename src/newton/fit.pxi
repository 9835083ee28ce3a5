# One whole fit on a copy of X's columns, and what it knows of each row. See docs/solver.md.

cdef struct Place:
    int32_t output
    int32_t column


cdef struct Fit:
    Py_ssize_t n_outputs
    Py_ssize_t n_rows  # in whole vectors; the padding has no weight
    Py_ssize_t stride  # from one output's rows to the next's
    Py_ssize_t width  # the columns, of which the intercept's is the last
    const Row* columns
    const double* centre
    const double* sizes
    double* ridges  # per column
    Limits* limits
    bint is_smooth
    bint has_shares

    # Per row.
    double* targets
    double* weights
    double* coupling  # the Hessian in its scores is diag(c) - coupling * outer(c, c)
    double* mean_moves  # coupling * c @ moves
    # Per output and row.
    double* scores
    double* residuals  # weighted
    double* curvatures  # c
    double* moves  # of the scores, by the step

    # Per output and column, on the centred columns.
    double* coef
    double* slopes  # of the loss

    # The working set, by outputs, and the model that a step minimises on it.
    Place* entries
    Lasso model
    double* extras  # the model's curvature beyond the loss's: the ridge, and any floor

    double loss
    double penalty


cdef inline double* take(double** room, Py_ssize_t count) noexcept nogil:
    room[0] += count
    return room[0] - count


cdef double evaluate_rows(Fit* fit, double length) noexcept nogil:
    """Return the loss at so much of the step, and set the residuals."""
    cdef Py_ssize_t stride = fit.stride, i, at
    cdef vec loss = splat(0), weights, targets
    cdef RowTerms terms
    for i from 0 <= i < fit.n_rows by LANES:
        for at from i <= at < fit.n_outputs * stride by stride:
            store(fit.residuals + at, load(fit.scores + at) + splat(length) * load(fit.moves + at))
        weights, targets = load(fit.weights + i), load(fit.targets + i)
        if fit.n_outputs > 1:
            terms = multinomial_residuals(fit.residuals + i, stride, fit.n_outputs, targets,
                                          weights)
        else:
            if fit.has_shares:
                terms = share_terms(load(fit.residuals + i), targets)
            else:
                terms = binary_terms(load(fit.residuals + i), targets)
            store(fit.residuals + i, weights * terms.residual)
        loss = multiply_add(weights, terms.loss + log1p_nonnegative(terms.excess), loss)
    return total(loss)


cdef void take_curvatures(Fit* fit) noexcept nogil:
    cdef Py_ssize_t stride = fit.stride, i, at
    cdef double* c = fit.curvatures
    cdef vec weights
    memcpy(c, fit.scores, fit.n_outputs * stride * sizeof(double))
    for i from 0 <= i < fit.n_rows by LANES:
        weights = load(fit.weights + i)
        if fit.n_outputs > 1:
            softmax(c + i, stride, fit.n_outputs)
        else:
            store(c + i, sigmoid_derivative(load(c + i)))
        for at from i <= at < fit.n_outputs * stride by stride:
            store(c + at, weights * load(c + at))


cdef void find_slopes(Fit* fit) noexcept nogil:
    cdef Py_ssize_t k, j
    for k in range(fit.n_outputs):
        for j in range(fit.width):
            fit.slopes[k * fit.width + j] = column_dot(fit.columns[j],
                                                       fit.residuals + k * fit.stride)


cdef double find_moves(Fit* fit) noexcept nogil:
    """Set the moves of the model's step, and return the largest."""
    cdef Py_ssize_t e
    clear(fit.moves, fit.n_outputs * fit.stride)
    for e in range(fit.model.size):
        add_column(fit.moves + fit.entries[e].output * fit.stride,
                   fit.model.end[e] - fit.model.start[e], fit.columns[fit.entries[e].column])
    return largest_of(fit.moves, fit.n_outputs * fit.stride)


cdef double bend_moves(Fit* fit, double* out) noexcept nogil:
    """Add the rows' Hessians times their moves to `out`, and return the moves times that."""
    cdef Py_ssize_t stride = fit.stride, i, at
    cdef vec squares = splat(0), mean, spread
    for i from 0 <= i < fit.n_rows by LANES:
        mean = splat(0)
        for at from i <= at < fit.n_outputs * stride by stride:
            mean = multiply_add(load(fit.curvatures + at), load(fit.moves + at), mean)
        mean = mean * load(fit.coupling + i)
        for at from i <= at < fit.n_outputs * stride by stride:
            spread = load(fit.moves + at) - mean
            add_to(out + at, load(fit.curvatures + at) * spread)
            squares = multiply_add(load(fit.curvatures + at) * spread, spread, squares)
    return total(squares)


cdef double bend_column(const Fit* fit, Place entry, double** room) noexcept nogil:
    """Take room for its values times their curvatures. Return its own curvature."""
    cdef Row column = fit.columns[entry.column]
    cdef const double* c = fit.curvatures + entry.output * fit.stride
    cdef Py_ssize_t count = fit.n_rows if column.columns == NULL else column.count, place, i
    cdef double* bent = take(room, count)
    cdef double result = 0, rest = 1
    for place in range(count):
        i = place if column.columns == NULL else column.columns[place]
        bent[place] = c[i] * column.values[place]
        if fit.n_outputs > 1:
            rest = max(0, 1 - c[i] * fit.coupling[i])
        result += rest * bent[place] * column.values[place]
    return result


cdef inline bint is_unpenalised(const Fit* fit, Py_ssize_t j) noexcept nogil:
    return not (fit.ridges[j] or fit.limits[j].lasso)


cdef inline bint is_shiftable(const Fit* fit, Py_ssize_t j) noexcept nogil:
    """Whether the objective ignores a column's sum over several classes."""
    cdef bint is_open = fit.limits[j].lower == -INFINITY and fit.limits[j].upper == INFINITY
    return fit.n_outputs > 1 and is_open and is_unpenalised(fit, j)
