# Rows in the order in which a learner visits them, fetched ahead of their turn.

cpdef enum:
    FETCH_BYTES = 8192
    MOST_ROWS_AHEAD = 16


cdef struct Walk:
    const Rows* X
    const int64_t* order  # NULL for the stored order
    const double* targets
    const double* weights
    Py_ssize_t start
    Py_ssize_t stop
    Py_ssize_t ahead
    double* buffer


cdef inline Py_ssize_t rows_ahead(Matrix X) noexcept:
    cdef Py_ssize_t row_bytes = 8 * X.n_entries // X.rows.n_rows
    return min(1 + FETCH_BYTES // (row_bytes + 1), <Py_ssize_t>MOST_ROWS_AHEAD)


cdef inline Py_ssize_t row_at(const Walk* walk, Py_ssize_t place) noexcept nogil:
    place = min(place, walk.stop - 1)
    return place if walk.order == NULL else walk.order[place]


cdef inline Fetch look_ahead(
    const Walk* walk, const Learner* learner, Py_ssize_t place
) noexcept nogil:
    """Fetch a coming row. Return what is better fetched bit by bit, during this row's dots."""
    cdef const Rows* X = walk.X
    cdef Py_ssize_t i = row_at(walk, place + walk.ahead)
    cdef Fetch fetch = fetch_row(X, i, row_at(walk, place + 2 * walk.ahead), learner.n_outputs)
    prefetch(walk.targets, i * sizeof(double))
    if walk.weights != NULL:
        prefetch(walk.weights, i * sizeof(double))
    if is_sparse(X) and learner.statistics.data == NULL:
        i = row_at(walk, place + min(2, walk.ahead))
        fetch = coef_fetch(X, learner.n_outputs, row_offset(X, i), row_offset(X, i + 1))
    return fetch


cdef inline void prefetch_next_statistics(
    const Walk* walk, const Learner* learner, Py_ssize_t place
) noexcept nogil:
    """The automatic rate's step is so long that the CPU cannot see the next sparse row coming."""
    cdef Py_ssize_t i, entry, column
    if not learner.sparse or learner.statistics.data == NULL:
        return
    i = row_at(walk, place + 1)
    for entry in range(row_offset(walk.X, i), row_offset(walk.X, i + 1)):
        column = column_at(walk.X, entry) * sizeof(double)
        prefetch_bytes(learner.coef.data, column * learner.coef.stride,
                       learner.n_outputs * sizeof(double))
        prefetch_bytes(learner.statistics.data, column * <Py_ssize_t>N_STATISTICS,
                       <Py_ssize_t>N_STATISTICS * sizeof(double))
        prefetch(learner.sums.data, column * learner.sums.stride)


cdef inline void read_sample(const Walk* walk, Py_ssize_t place, Sample* sample) noexcept nogil:
    cdef Py_ssize_t i = row_at(walk, place)
    sample.row = read_row(walk.X, i, walk.buffer)
    sample.target = walk.targets[i]
    sample.weight = 1 if walk.weights == NULL else walk.weights[i]
