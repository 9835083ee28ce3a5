# The products of a block of sparse rows.

cdef inline Fetch columns_fetch(const Rows* X, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    """The columns, first to last, of some coming entries whose coefficients are to be fetched."""
    cdef int size = 8 if X.wide else 4
    cdef const char* columns = <const char*>X.columns
    if start >= stop:
        return Fetch(NULL, NULL, 0)
    return Fetch(columns + start * size, columns + (stop - 1) * size, size)


cdef inline void fetch_coef(Fetch* coming, Table coef, Py_ssize_t n_outputs) noexcept nogil:
    """Fetch for one column. It rides in another loop, as one of its own would be mispredicted."""
    cdef Py_ssize_t k
    if coming.at != NULL:
        for k from 0 <= k < n_outputs by <int>(CACHE_LINE // sizeof(double)):
            prefetch_near(coef.data + (<const int32_t*>coming.at)[0] * coef.stride + k, 0)
        coming.at = min(coming.at + coming.pace, coming.end)


cdef inline void _sparse_dots_tile(
    const item* values, const index* columns, Py_ssize_t count, Table coef,
    Py_ssize_t n_outputs, double* out, int n_vectors, Fetch coming,
) noexcept nogil:
    cdef vec[4] sums
    cdef const double* weights
    cdef Py_ssize_t entry
    cdef int v, last = n_vectors - 1, tail = lanes_for(n_outputs - last * LANES)
    for v in range(n_vectors):
        sums[v] = splat(0)
    for entry in range(count):
        fetch_coef(&coming, coef, n_vectors * LANES)
        weights = coef.data + columns[entry] * coef.stride
        for v in range(last):
            sums[v] = sums[v] + splat(values[entry]) * load(weights + v * LANES)
        sums[last] = sums[last] + splat(values[entry]) * load_first(weights + last * LANES, tail)
    for v in range(n_vectors):
        store(out + v * LANES, sums[v])


cdef inline double sparse_dot(
    const item* values, const index* columns, Py_ssize_t count, Table coef, Fetch coming
) noexcept nogil:
    """One sparse row times one output's coefficients, summed in stored order, unfused."""
    cdef Py_ssize_t entry
    cdef double product = 0
    for entry in range(count):
        fetch_coef(&coming, coef, 1)
        product += values[entry] * coef.data[columns[entry] * coef.stride]
    return product


cdef inline void sparse_dots(
    const item* values, const index* columns, Py_ssize_t count, Table coef,
    Py_ssize_t n_outputs, double* out, Fetch coming,
) noexcept nogil:
    """The same for every output. The coefficients of a lone one are contiguous."""
    if n_outputs == 1:
        out[0] = sparse_dot(values, columns, count, Table(coef.data, 1), coming)
        return
    while n_outputs > 0:
        if n_outputs > 3 * LANES:
            _sparse_dots_tile(values, columns, count, coef, n_outputs, out, 4, coming)
        elif n_outputs > 2 * LANES:
            _sparse_dots_tile(values, columns, count, coef, n_outputs, out, 3, coming)
        elif n_outputs > LANES:
            _sparse_dots_tile(values, columns, count, coef, n_outputs, out, 2, coming)
        else:
            _sparse_dots_tile(values, columns, count, coef, n_outputs, out, 1, coming)
        n_outputs -= 4 * LANES
        coef.data += 4 * LANES
        out += 4 * LANES


cdef enum Product:
    SCORES
    SUMS
    MOMENTS  # the sums, and those of the squares in a second model


cdef enum Part:  # of each row; it is a constant wherever it is read
    WHOLE
    LEVELS  # of a table, whose values are ones


cdef struct Span:
    Py_ssize_t values
    Py_ssize_t columns
    Py_ssize_t count


cdef inline Span _span(const index* offsets, Py_ssize_t i, Part part) noexcept nogil:
    return Span(offsets[i] if part == WHOLE else 0, offsets[i], offsets[i + 1] - offsets[i])


cdef inline bint _is_skipped(const Block* block, Py_ssize_t i) noexcept nogil:
    return block.weights != NULL and block.weights[block.start + i] == 0


cdef inline Fetch _coef_ahead(const Rows* X, Py_ssize_t n_outputs, Py_ssize_t entry) noexcept nogil:
    # With one output, the loops are so short that the CPU runs ahead unaided.
    if n_outputs == 1 or n_outputs * X.n_features <= CACHED_COEF:
        return Fetch(NULL, NULL, 0)
    return columns_fetch(X, entry + COEF_AHEAD, row_offset(X, X.n_rows))


cdef inline void _sparse_scores(
    const item* values, const index* columns, Rows X, Block block, Table coef,
    Py_ssize_t n_outputs, double* outputs, Part part,
) noexcept nogil:
    cdef Py_ssize_t i, k
    cdef Span span
    for i in range(block.count):
        if _is_skipped(&block, i):
            continue
        span = _span(<index*>X.offsets, block.start + i, part)
        prefetch(values + span.values, SPARSE_AHEAD)
        prefetch(columns + span.columns, SPARSE_AHEAD)
        sparse_dots(values + span.values, columns + span.columns, span.count, coef, n_outputs,
                    outputs, _coef_ahead(&X, n_outputs, span.columns))
        for k in range(n_outputs):
            block.scores.data[k * block.scores.stride + i] += outputs[k]


cdef inline void _sparse_product(
    const item* values, const index* columns, const Rows* X, const Model* model,
    const Model* second, const Block* block, Product product, Part part,
) noexcept nogil:
    cdef const index* offsets = <index*>X.offsets
    cdef Py_ssize_t n_outputs = model.n_outputs, stride = block.scores.stride, i, k, entry, j
    cdef Table coef = model.coef, squares = second.coef
    cdef double* scores = block.scores.data
    cdef double* outputs = block.spare
    cdef double value, residual
    cdef Fetch coming
    cdef Span span
    if product == SCORES and n_outputs == 1:  # a constant, so that the loops over it vanish
        _sparse_scores(values, columns, X[0], block[0], coef, 1, &value, part)
    elif product == SCORES:
        _sparse_scores(values, columns, X[0], block[0], coef, n_outputs, outputs, part)
    elif n_outputs == 1:
        for i in range(block.count):
            if _is_skipped(block, i):
                continue
            span, residual = _span(offsets, block.start + i, part), scores[i]
            prefetch(values + span.values, SPARSE_AHEAD)
            prefetch(columns + span.columns, SPARSE_AHEAD)
            for entry in range(span.count):
                j, value = columns[span.columns + entry], values[span.values + entry]
                coef.data[j] += value * residual
                if product == MOMENTS:
                    squares.data[j] += value * value * residual
    else:
        for i in range(block.count):
            if _is_skipped(block, i):
                continue
            for k in range(n_outputs):
                outputs[k] = scores[k * stride + i]
            span = _span(offsets, block.start + i, part)
            coming = _coef_ahead(X, n_outputs, span.columns)
            for entry in range(span.count):
                fetch_coef(&coming, coef, n_outputs)
                j, value = columns[span.columns + entry], values[span.values + entry]
                add_scaled(coef.data + j * coef.stride, value, outputs, n_outputs)
                if product == MOMENTS:
                    add_scaled(squares.data + j * squares.stride, value * value, outputs, n_outputs)


cdef void sparse_product(
    const Rows* X, const Model* model, const Model* second, const Block* block, Product product
) noexcept nogil:
    cdef const void* x = X.values
    if X.numbers != NULL:
        _sparse_product(<double*>x, <int32_t*>X.columns, X, model, second, block, product, LEVELS)
    elif X.storage == FLOAT32 and X.wide:
        _sparse_product(<float*>x, <int64_t*>X.columns, X, model, second, block, product, WHOLE)
    elif X.storage == FLOAT32:
        _sparse_product(<float*>x, <int32_t*>X.columns, X, model, second, block, product, WHOLE)
    elif X.wide:
        _sparse_product(<double*>x, <int64_t*>X.columns, X, model, second, block, product, WHOLE)
    else:
        _sparse_product(<double*>x, <int32_t*>X.columns, X, model, second, block, product, WHOLE)


cdef inline void sparse_distances(
    const Rows* X, const Block* block, const double* precision, double* buffer
) noexcept nogil:
    cdef Py_ssize_t i, entry
    cdef Row row
    for i in range(block.count):
        if X.numbers != NULL:
            for entry in range(row_offset(X, block.start + i), row_offset(X, block.start + i + 1)):
                block.scores.data[i] += precision[column_at(X, entry)]
            continue
        row = read_row(X, block.start + i, buffer)
        for entry in range(row.count):
            block.scores.data[i] += precision[row.columns[entry]] * (
                row.values[entry] * row.values[entry]
            )
