# The products of a fit's columns with its coefficients and with its residuals.

cpdef enum:
    STREAMED_COLUMNS = 24  # dense ones that are read at once; the CPU can follow about 32


cdef inline double product_cost(const Fit* fit) noexcept nogil:
    """Of the Hessian times a vector, with the work on that vector."""
    cdef double count = fit.n_outputs, n_dense = fit.width - fit.X.n_sparse
    return (fit.n_rows * (n_dense * max(0.1, 0.04 * count) + count)
            + count * (1.5 * fit.X.n_entries + 2 * fit.width))


cdef inline bint is_worth_sharing(const Fit* fit, Py_ssize_t n_tasks) noexcept nogil:
    """Each task has its own sums to clear and add, so more of them must be longer."""
    return product_cost(fit) > 5e3 * pow(n_tasks, 4) and fit.n_rows > 64 * n_tasks * n_tasks


cdef inline double* own_sums(const Fit* fit, double* whole, Py_ssize_t task) noexcept nogil:
    """Clear a task's table. The first has the one to which `add_shares` adds the rest."""
    cdef Py_ssize_t size = fit.n_outputs * fit.width
    cdef double* sums = fit.sums + (task - 1) * size if task else whole
    clear(sums, size)
    return sums


cdef void add_shares(const Fit* fit, double* whole) noexcept nogil:
    cdef Py_ssize_t size = fit.n_outputs * fit.width, task
    for task in range(fit.n_tasks - 1):
        add_scaled(whole, 1, fit.sums + task * size, size)


cdef void _sum_residuals(void* work, Py_ssize_t task) noexcept nogil:
    cdef const Fit* fit = <Fit*>work
    cdef Range rows = share_of(fit.n_rows, task, fit.n_tasks)
    cdef Py_ssize_t first = fit.X.n_sparse, k, i, j
    cdef double* sums = own_sums(fit, fit.gradient, task)
    cdef Lines lines = Lines(0, rows.stop - rows.start, fit.stride, 0, False)
    for j from first <= j < fit.width by STREAMED_COLUMNS:
        lines.count = min(<Py_ssize_t>STREAMED_COLUMNS, fit.width - j)
        add_dots(fit.X.columns[j].values + rows.start, lines,
                 Table(fit.residuals + rows.start, fit.stride), fit.n_outputs,
                 Table(sums + j, fit.width))
    if fit.X.n_sparse:
        for k in range(fit.n_outputs):
            for i in range(rows.start, min(rows.stop, fit.X.n_rows)):
                add_column(sums + k * fit.width, fit.residuals[k * fit.stride + i], fit.X.rows[i])


cdef int find_gradient(Fit* fit) except -1 nogil:
    cdef Py_ssize_t k, j
    share_out(fit, _sum_residuals, fit)
    add_shares(fit, fit.gradient)
    for k from 0 <= k < fit.n_outputs * fit.width by fit.width:
        for j in range(fit.width):
            fit.gradient[k + j] += fit.ridges[j] * fit.coef[k + j]
    return 0


cdef void _score_step(void* work, Py_ssize_t task) noexcept nogil:
    cdef const Fit* fit = <Fit*>work
    cdef Range rows = share_of(fit.n_rows, task, fit.n_tasks)
    cdef Py_ssize_t first = fit.X.n_sparse, k, i, j
    cdef Lines lines = Lines(0, rows.stop - rows.start, fit.stride, 0, False)
    for k in range(fit.n_outputs):
        clear(fit.moves + k * fit.stride + rows.start, lines.length)
        if fit.X.n_sparse:
            for i in range(rows.start, min(rows.stop, fit.X.n_rows)):
                fit.moves[k * fit.stride + i] = column_dot(fit.X.rows[i], fit.step + k * fit.width)
    for j from first <= j < fit.width by STREAMED_COLUMNS:
        lines.count = min(<Py_ssize_t>STREAMED_COLUMNS, fit.width - j)
        add_combinations(fit.X.columns[j].values + rows.start, lines, fit.step + j,
                         Strides(fit.width, 1), fit.n_outputs,
                         Table(fit.moves + rows.start, fit.stride))


cdef int score_step(Fit* fit) except -1 nogil:
    """Set the moves of `step`. One that has few entries takes only their columns."""
    cdef Py_ssize_t size = fit.n_outputs * fit.width, n_moved = 0, k, e
    for k in range(fit.n_outputs):
        for e in range(fit.width):
            n_moved += fit.step[k * fit.width + e] != 0
        if not fit.X.has_columns and largest_of(fit.step + k * fit.width, fit.X.n_sparse):
            n_moved = size
    if 8 * n_moved > size:
        return share_out(fit, _score_step, fit)
    clear(fit.moves, fit.n_outputs * fit.stride)
    for k in range(fit.n_outputs):
        for e in range(fit.width):
            add_column(fit.moves + k * fit.stride, fit.step[k * fit.width + e], fit.X.columns[e])
    return 0


cdef double find_moves(Fit* fit) except? -1 nogil:
    """Set the moves of the model's step, and return the largest."""
    cdef Py_ssize_t e
    cdef Place entry
    clear(fit.step, fit.n_outputs * fit.width)
    for e in range(fit.model.size):
        entry = fit.entries[e]
        fit.step[entry.output * fit.width + entry.column] = fit.model.end[e] - fit.model.start[e]
    score_step(fit)
    return largest_of(fit.moves, fit.n_outputs * fit.stride)
