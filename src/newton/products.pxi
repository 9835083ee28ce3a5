# The products of a fit's columns with its coefficients and with its residuals.

cpdef enum:
    STREAMED_COLUMNS = 24  # dense ones that are read at once; the CPU can follow about 32
    CACHED_ROWS = 2048  # whose moves or residuals stay in L1 while dense columns stream past


cdef inline double columns_cost(const Fit* fit) noexcept nogil:
    """Of the two products with all the columns."""
    cdef double count = fit.n_outputs, n_dense = fit.width - fit.X.n_sparse
    return (fit.n_rows * n_dense * max(0.1, 0.04 * count)
            + count * (1.5 * fit.X.n_entries + 2 * fit.width))


cdef inline double product_cost(const Fit* fit) noexcept nogil:
    """Of the Hessian times a vector, with the work on that vector."""
    return columns_cost(fit) + fit.n_rows * fit.n_outputs


cdef inline double entries_cost(
    const Fit* fit, const Place* entries, Py_ssize_t count
) noexcept nogil:
    """As `columns_cost`, in some coefficients alone and a column at a time."""
    cdef double cost = 0
    cdef Py_ssize_t e
    cdef Row column
    for e in range(count):
        column = fit.X.columns[entries[e].column]
        cost += 8 + column.count * (0.15 if column.columns == NULL else 1.5)
    return cost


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


cdef inline bint next_rows(const Fit* fit, Range* rows, Py_ssize_t stop) noexcept nogil:
    """Move to the next block, unless there is none. Sparse columns would need a search for each."""
    rows[0] = Range(rows.stop, stop if fit.X.n_sparse else min(rows.stop + CACHED_ROWS, stop))
    return rows.start < stop


cdef struct Listed:
    const Fit* fit
    const Place* entries
    Py_ssize_t count
    double* out


cdef void _sum_listed(void* work, Py_ssize_t task) noexcept nogil:
    cdef Listed listed = (<Listed*>work)[0]
    cdef const Fit* fit = listed.fit
    cdef Range share = share_of(fit.n_rows, task, fit.n_tasks), rows = Range(0, share.start)
    cdef double* out = fit.sums + (task - 1) * listed.count if task else listed.out
    cdef Py_ssize_t e
    clear(out, listed.count)
    while next_rows(fit, &rows, share.stop):
        for e in range(listed.count):
            out[e] += column_dot_rows(fit.X.columns[listed.entries[e].column],
                                      fit.residuals + listed.entries[e].output * fit.stride, rows)


cdef int find_gradient_of(
    Fit* fit, const Place* entries, Py_ssize_t count, double* out
) except -1 nogil:
    """List that of some coefficients. If they are many, it finds the whole."""
    cdef Listed listed = Listed(fit, entries, count, out)
    cdef Py_ssize_t task, e
    if entries_cost(fit, entries, count) > columns_cost(fit):
        find_gradient(fit)
        for e in range(count):
            out[e] = fit.gradient[index_of(fit, entries[e])]
        return 0
    share_out(fit, _sum_listed, &listed)
    for task in range(fit.n_tasks - 1):
        add_scaled(out, 1, fit.sums + task * count, count)
    for e in range(count):
        out[e] += fit.ridges[entries[e].column] * fit.coef[index_of(fit, entries[e])]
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


cdef void _score_entries(void* work, Py_ssize_t task) noexcept nogil:
    cdef const Fit* fit = <Fit*>work
    cdef Range share = share_of(fit.n_rows, task, fit.n_tasks), rows = Range(0, share.start)
    cdef Py_ssize_t k, e
    cdef Place entry
    cdef double move
    while next_rows(fit, &rows, share.stop):
        for k in range(fit.n_outputs):
            clear(fit.moves + k * fit.stride + rows.start, rows.stop - rows.start)
        for e in range(fit.model.size):
            entry, move = fit.entries[e], fit.model.end[e] - fit.model.start[e]
            if move:
                add_column_rows(fit.moves + entry.output * fit.stride, move,
                                fit.X.columns[entry.column], rows)


cdef inline int score_step(Fit* fit) except -1 nogil:
    """Set the moves of `step`."""
    return share_out(fit, _score_step, fit)


cdef double find_moves(Fit* fit) except? -1 nogil:
    """Set the moves of the model's step, and return the largest. It overwrites `step`."""
    cdef Py_ssize_t e
    cdef double cost = 0
    cdef bint is_kept  # as a column
    for e in range(fit.model.size):
        if fit.model.end[e] != fit.model.start[e]:
            is_kept = fit.X.has_columns or fit.entries[e].column >= fit.X.n_sparse
            cost += entries_cost(fit, fit.entries + e, 1) if is_kept else INFINITY
    if cost < columns_cost(fit):
        share_out(fit, _score_entries, fit)
    else:
        clear(fit.step, fit.n_outputs * fit.width)
        for e in range(fit.model.size):
            fit.step[index_of(fit, fit.entries[e])] = fit.model.end[e] - fit.model.start[e]
        score_step(fit)
    return largest_of(fit.moves, fit.n_outputs * fit.stride)
