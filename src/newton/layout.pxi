# Between the caller's arrays and a fit's own, whose rows and columns are in the copy's order.
#
# The caller's parameters have a row per column of X, and then the intercepts.

cdef double WIDEST_RANGE = 1e100  # of a column's size either way, so that no square is lost


cdef bint is_in_range(const Fit* fit) noexcept nogil:
    """A tiny column does no harm under a penalty that is far larger than its squares."""
    cdef Py_ssize_t j
    cdef double size, penalty
    for j in range(fit.width - 1):
        size, penalty = fit.X.sizes[j], fit.ridges[j] + fit.limits[j].lasso
        if not size < WIDEST_RANGE or (size and max(size, penalty * penalty) < 1 / WIDEST_RANGE):
            return False
    return True


cdef int lay_out_fit(Fit* fit, Scratch memory) except -1 nogil:
    """Give it room for its copy's shape, and perhaps cut its rows into tasks."""
    cdef Py_ssize_t count = fit.n_outputs, stride = fit.X.stride, width = fit.X.width
    cdef Py_ssize_t n_targets = count if fit.kind == SHARES else 1
    cdef Py_ssize_t size = count * width, by_row = (5 + n_targets + 5 * count) * stride, line
    fit.width, fit.stride, fit.n_rows = width, stride, whole_vectors(fit.X.n_rows)
    fit.n_tasks = 1
    while fit.n_tasks < MOST_SHARES and is_worth_sharing(fit, 2 * fit.n_tasks):
        fit.n_tasks *= 2
    cdef double* workspace = memory.reserve(by_row + 4 * width + (10 + fit.n_tasks) * size)
    for line from 0 <= line < by_row by stride:  # the padding
        clear(workspace + line + fit.X.n_rows, stride - fit.X.n_rows)
    fit.targets, fit.weights = take(&workspace, n_targets * stride), take(&workspace, stride)
    fit.tangents = take(&workspace, stride)
    fit.coupling, fit.kept = take(&workspace, stride), <int32_t*>take(&workspace, stride)
    fit.offsets, fit.predicted = take(&workspace, stride), take(&workspace, count * stride)
    fit.scores, fit.residuals = take(&workspace, count * stride), take(&workspace, count * stride)
    fit.curvatures, fit.moves = take(&workspace, count * stride), take(&workspace, count * stride)
    fit.ridges, fit.limits = take(&workspace, width), <Limits*>take(&workspace, 3 * width)
    fit.coef, fit.gradient = take(&workspace, size), take(&workspace, size)
    fit.extras = take(&workspace, size)
    fit.model.gradient, fit.model.start = take(&workspace, size), take(&workspace, size)
    fit.model.end, fit.model.limits = take(&workspace, size), <Limits*>take(&workspace, 3 * size)
    fit.step, fit.sums = take(&workspace, size), take(&workspace, (fit.n_tasks - 1) * size)
    fit.entries = <Place*>workspace
    clear(fit.coupling, stride)
    return 0


cdef void set_penalty(
    Fit* fit, const Penalty* given, bint fit_intercept, double strength
) noexcept nogil:
    cdef Py_ssize_t last = fit.width - 1, j, own
    cdef double reach = INFINITY if fit_intercept else 0
    fit.is_smooth, fit.ridges[last], fit.limits[last] = True, 0, Limits(0, -reach, reach)
    fit.has_all = False  # since the model's copy of the penalty is now old
    for j in range(last):
        own = fit.X.column_numbers[j] * given.step
        fit.ridges[j], fit.limits[j] = strength * given.ridges[own], given.limits[own]
        fit.limits[j].lasso *= strength
        fit.is_smooth &= not fit.limits[j].lasso and is_unbounded(fit.limits[j])


cdef void scale_penalty(Fit* fit, const double* scales) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(fit.width - 1):
        fit.ridges[j] *= scales[j] * scales[j]
        fit.limits[j].lasso *= scales[j]


cdef void set_rows(
    Fit* fit, const void* targets, const double* weights, const double* offsets
) noexcept nogil:
    cdef const int32_t* rows = fit.X.row_numbers
    cdef Py_ssize_t count = fit.X.n_rows, width = fit.n_outputs, i, k
    fit.is_weighted = weights != NULL
    if target_type(fit.kind) == cnp.NPY_INT32:
        for i in range(count):
            fit.targets[i] = (<const int32_t*>targets)[rows[i]]
    else:
        for i in range(count):
            for k in range(width):
                fit.targets[k * fit.stride + i] = (<const double*>targets)[rows[i] * width + k]
    for i in range(count):
        fit.weights[i] = 1 if weights == NULL else weights[rows[i]]
    for i in range(count):
        fit.offsets[i] = 0 if offsets == NULL else offsets[rows[i]]


cdef void export_lines(
    const Fit* fit, const double* lines, Py_ssize_t count, double* out
) noexcept nogil:
    """Turn so many lines, each with a value per column of the copy, into the caller's form."""
    cdef Py_ssize_t k, j
    for k in range(count):
        for j in range(fit.width):
            out[fit.X.column_numbers[j] * count + k] = lines[k * fit.width + j]


cdef void export_parameters(const Fit* fit, double* out) noexcept nogil:
    cdef Py_ssize_t count = fit.n_outputs, last = fit.width - 1, k, j
    export_lines(fit, fit.coef, count, out)
    for k in range(count):
        out[last * count + k] -= dot(fit.coef + k * fit.width, fit.X.centre, last)
    for j in range(fit.width):
        if is_shiftable(fit, j):
            _subtract_mean(out + fit.X.column_numbers[j] * count, count)
