# The products of a block of dense rows in float32, for passes that arithmetic limits.
#
# The rows are centred as they are converted, so an offset costs no digits. Sums across blocks
# are in float64.

cdef double LEAST_RESIDUAL = 1e-25  # the products of smaller ones could be subnormal, and slow


cdef void round_coef(
    Table coef, Py_ssize_t n_outputs, Py_ssize_t n_features, float* out
) noexcept nogil:
    """Copy a line of coefficients per output to padded lines."""
    cdef Py_ssize_t stride = padded(n_features) | PADDING, k, j
    for k in range(n_outputs):
        for j from 0 <= j < padded(n_features) by LANES:
            store(out + k * stride + j,
                  load_first(coef.data + k * coef.stride + j, lanes_for(n_features - j)))


cdef void read_float32_row(
    const Rows* X, Py_ssize_t i, const float* centre, float* out, double* buffer
) noexcept nogil:
    """out = a row less `centre`, with its zeros"""
    cdef Py_ssize_t j
    cdef Row row
    if X.layout == ROW_MAJOR:
        convert_line(X, i * X.stride, X.n_features, 1, centre, out)
    elif X.layout == COLUMN_MAJOR:
        convert_line(X, i, X.n_features, X.stride, centre, out)
    else:
        row = densified(read_row(X, i, buffer), X.n_features, buffer + row_buffer_size(X))
        for j in range(X.n_features):
            out[j] = <float>(row.values[j] - centre[j])


cdef inline Fetch fetch_float32_row(const Rows* X, Py_ssize_t i, int n_parts) noexcept nogil:
    """Return row i, to be fetched in so many parts."""
    X = dense_part(X)
    if X == NULL or X.layout != ROW_MAJOR:
        return Fetch(NULL, NULL, 0)
    cdef const char* row = <const char*>X.values + i * X.stride * item_size(X)
    cdef Py_ssize_t size = X.n_features * item_size(X)
    return Fetch(row, row + size, 1 + size // (CACHE_LINE * n_parts))


cdef void add_single_scores(const Rows* X, const Block* block, Py_ssize_t n_outputs) noexcept nogil:
    cdef Lines lines = dense_lines(block, FETCH_NONE)
    cdef Py_ssize_t stride = padded(X.n_features) | PADDING, row_bytes = X.stride * item_size(X)
    cdef Single* single = block.single
    cdef const char* values = <const char*>X.values
    single.coming = Fetch(values, NULL, 0)
    if X.layout == ROW_MAJOR:
        # Each step of either product makes about this many multiply-adds.
        single.coming.pace = min(
            <Py_ssize_t>(2 * CACHE_LINE), 1 + item_size(X) * 6 * LANES * LANES // (2 * n_outputs)
        )
        single.coming.at = <const char*>(<size_t>values + (block.start + block.count) * row_bytes)
        single.coming = add_single_dots(block.panel, lines, single.coef, stride, n_outputs,
                                        block.scores, single.coming)
    else:
        add_single_combinations(block.panel, lines, single.coef, Strides(stride, 1), n_outputs,
                                block.scores, single.coming)


cdef void add_single_sums(const Block* block, Table sums, Py_ssize_t n_outputs) noexcept nogil:
    cdef Lines lines = dense_lines(block, FETCH_NONE)
    cdef Py_ssize_t stride = padded(block.count) | PADDING, k, i
    cdef Single* single = block.single
    cdef vec residuals
    for k in range(n_outputs):
        for i from 0 <= i < padded(block.count) by LANES:
            residuals = load_first(block.scores.data + k * block.scores.stride + i,
                                   lanes_for(block.count - i))
            store(single.residuals + k * stride + i,
                  where(magnitude(residuals) < splat(LEAST_RESIDUAL), splat(0), residuals))
    if block.dense.layout == ROW_MAJOR:
        add_single_combinations(block.panel, lines, single.residuals, Strides(stride, 1), n_outputs,
                                sums, single.coming)
    else:
        add_single_dots(block.panel, lines, single.residuals, stride, n_outputs, sums,
                        single.coming)
