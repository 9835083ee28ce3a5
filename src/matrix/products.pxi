# The products of a row or a block of any layout: the one switch on layout and storage.
#
# X has a sparse part, a dense part or both, and each takes its turn while the block is in cache.

cdef inline void row_dots(
    Row row, Table coef, Py_ssize_t n_outputs, double* out, Fetch fetch
) noexcept nogil:
    """One row times every output's coefficients. `out` is padded.

    `fetch` is a run of bytes for a long dense row, and a `columns_fetch` for a sparse one.
    """
    cdef Py_ssize_t k
    if row.columns != NULL:
        sparse_dots(row.values, row.columns, row.count, coef, n_outputs, out, fetch)
    elif row.count >= LONG_ROW:
        for k in range(n_outputs):
            out[k] = fetching_dot(row.values, coef.data + k * coef.stride, row.count, &fetch)
        finish_fetch(&fetch)
    elif n_outputs < 4:
        for k in range(n_outputs):
            out[k] = dot(row.values, coef.data + k * coef.stride, row.count)
    else:
        clear(out, whole_vectors(n_outputs))
        add_dots(coef.data, Lines(n_outputs, row.count, coef.stride, 0, False),
                 Table(<double*>row.values, 0), 1, Table(out, 0))


cdef inline void round_model(const Rows* X, const Model* model, const Block* block) noexcept nogil:
    """Prepare for scores in float32, if the block takes them so."""
    if block.single != NULL:
        round_coef(model.dense, model.n_outputs, dense_part(X).n_features, block.single.coef)


cdef inline void _add_dense_part(
    const Rows* X, const Model* model, const Block* block, Fetching fetch
) noexcept nogil:
    if block.single != NULL:
        add_single_scores(X, block, model.n_outputs)
    elif block.dense.storage == FLOAT32:
        add_dense_scores(<float*>block.dense.values, block, model.dense, model.n_outputs, fetch)
    else:
        add_dense_scores(<double*>block.dense.values, block, model.dense, model.n_outputs, fetch)


cdef void compute_scores(
    const Rows* X, const Model* model, const Block* block, Fetching fetch
) noexcept nogil:
    """block.scores = coef @ X[block].T + intercept, with finite padding."""
    cdef Py_ssize_t k, i
    for k in range(model.n_outputs):
        for i from 0 <= i < block.count by LANES:
            store(block.scores.data + k * block.scores.stride + i, splat(model.intercept[k]))
    if model.offsets != NULL:
        add_scaled(block.scores.data, 1, model.offsets + block.start, block.count)
    if X.layout == CSR:
        sparse_product(X, model, model, block, SCORES)
    if dense_part(X) != NULL:
        _add_dense_part(dense_part(X), model, block, fetch)
    if model.damping:
        for i from 0 <= i < block.count by LANES:
            damp_scores(block.scores.data + i, block.scores.stride, model.n_outputs,
                        splat(model.damping) / row_weights(block.weights, block.start + i,
                                                           lanes_for(block.count - i)))


cdef void add_score_totals(const Block* block, const Model* sums) noexcept nogil:
    cdef Py_ssize_t k, i
    cdef vec running
    for k in range(sums.n_outputs):
        running = splat(0)
        for i from 0 <= i < block.count by LANES:
            running = running + load(block.scores.data + k * block.scores.stride + i)
        sums.intercept[k] += total(running)


cdef void accumulate(const Rows* X, const Block* block, const Model* sums) noexcept nogil:
    """sums.coef += block.scores @ X[block], and the intercept likewise; padding must be zero."""
    add_score_totals(block, sums)
    if X.layout == CSR:
        sparse_product(X, sums, sums, block, SUMS)
    if dense_part(X) == NULL:
        return
    if block.single != NULL:
        add_single_sums(block, sums.dense, sums.n_outputs)
    elif block.dense.storage == FLOAT32:
        add_dense_sums(<float*>block.dense.values, block, sums.dense, sums.n_outputs, FETCH_ALL)
    else:
        add_dense_sums(<double*>block.dense.values, block, sums.dense, sums.n_outputs, FETCH_ALL)


cdef void accumulate_moments(
    const Rows* X, const Block* block, const double* centre, const Model* sums,
    const Model* squares, double* tile,
) noexcept nogil:
    """The same, for X and for its squares. The dense part is taken less `centre`, in `tile`."""
    add_score_totals(block, sums)
    if X.layout == CSR:
        sparse_product(X, sums, squares, block, MOMENTS)
    if dense_part(X) != NULL:
        add_dense_moments(block, centre, sums.dense, squares.dense, sums.n_outputs, tile)


cdef void compute_distances(
    const Rows* X, const Block* block, const double* centre, const Model* precision, double* buffer
) noexcept nogil:
    """block.scores = X[block]**2 @ precision. The dense part is taken less `centre`."""
    clear(block.scores.data, whole_vectors(block.count))
    if X.layout == CSR:
        sparse_distances(X, block, precision.coef.data, buffer)
    if dense_part(X) == NULL:
        return
    if block.dense.storage == FLOAT32:
        dense_distances(<float*>block.dense.values, block, centre, precision.dense.data)
    else:
        dense_distances(<double*>block.dense.values, block, centre, precision.dense.data)


cdef inline Py_ssize_t picking_cost(const Rows* X) noexcept nogil:
    """How many rows of a block could be scored in the time that one row takes alone."""
    return 16 if X.layout == COLUMN_MAJOR or X.numbers != NULL else 2


cdef inline Fetch fetch_row(
    const Rows* X, Py_ssize_t i, Py_ssize_t later, Py_ssize_t n_outputs
) noexcept nogil:
    """Fetch row i, or return it if it is better fetched bit by bit, during another's dots."""
    if X.layout == ROW_MAJOR and X.n_features >= LONG_ROW:
        return new_fetch(<const char*>X.values + i * X.stride * item_size(X),
                         X.n_features * item_size(X), X.n_features * n_outputs)
    prefetch_row(X, i)
    if X.layout == CSR:  # a row is found through its offset, which must come earlier still
        prefetch(X.offsets, later * (8 if X.wide else 4))
    return Fetch(NULL, NULL, 0)
