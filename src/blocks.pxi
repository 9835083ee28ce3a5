# Scores of a block of rows, and the transposed product that turns residuals into a gradient.
#
# A block is small enough to stay in cache between the two, so a pass reads X from memory once.
# Its scores are stored one output per line: activations then run along the rows, with every
# vector lane in use whatever the number of classes.

cpdef enum:
    # From this length on, a dense row's dot with one output is rounded alike whatever the
    # other outputs are, so those may be shared out among threads.
    LONG_ROW = 128


cdef enum:
    BLOCK_BYTES = 32768  # about an L1 cache
    WIDEST_FETCHED = 16384  # bytes per row up to which two Fortran-ordered blocks fit in L2
    SPARSE_AHEAD = 2048  # bytes by which a sparse X is fetched early
    COEF_AHEAD = 16  # ... and entries by which its coefficients are
    CACHED_COEF = 65536  # so many stay in L2 while the rows stream past


# How much of the next block a product asks for. Memory must not idle during either product.
cdef enum Fetching:
    FETCH_NONE
    FETCH_HALF  # another product follows, and asks for it all
    FETCH_ALL


cdef struct Block:
    Py_ssize_t start
    Py_ssize_t count
    Table scores  # (n_outputs, count), each line padded
    double* spare  # room for one row's outputs, padded
    const double* weights  # of all the rows, or NULL; sparse rows with none are skipped


cdef inline bint _outgrows_cache(const Rows* X) noexcept nogil:
    return X.layout == COLUMN_MAJOR and X.n_features * item_size(X) > WIDEST_FETCHED


cdef Py_ssize_t block_rows(const Rows* X, Py_ssize_t n_outputs) noexcept nogil:
    cdef Py_ssize_t row_bytes = X.n_features * item_size(X), count
    if _outgrows_cache(X):
        return 512  # each product reads from memory anyway, so give it runs that the CPU streams
    if X.layout == CSR:
        count = 64
    elif X.layout == COLUMN_MAJOR:
        # Each column is a separate stream from memory, which needs a long run to pay off.
        count = max(BLOCK_BYTES // row_bytes, 64)
    elif n_outputs == 1:
        count = max(BLOCK_BYTES // row_bytes, 8)
        if LANES < 8:
            # Such CPUs have a smaller L1, which must keep short rows for the second product.
            count = min(count, max(BLOCK_BYTES // 4 // row_bytes, 32))
    else:
        # Enough rows to pay for reading and writing the whole gradient once per block.
        count = max(BLOCK_BYTES // row_bytes, 32)
    return min(count, 256) // 8 * 8


@cython.final
@cython.internal
cdef class Blocks:
    """A walk over a range of rows, one block at a time."""

    cdef Block block
    cdef Py_ssize_t size
    cdef Py_ssize_t stop
    cdef Scratch scratch

    cdef inline bint advance(self) noexcept nogil:
        self.block.start += self.block.count
        self.block.count = min(self.size, self.stop - self.block.start)
        return self.block.count > 0


cdef Blocks new_blocks(Matrix X, Py_ssize_t n_outputs, Py_ssize_t start, Py_ssize_t stop):
    require_range(X, start, stop)
    cdef Blocks blocks = Blocks.__new__(Blocks)
    blocks.size = min(block_rows(&X.rows, n_outputs), stop - start)
    blocks.stop = stop
    # An odd number of cache lines per output spreads the outputs over the cache's sets.
    cdef Py_ssize_t stride = (blocks.size + 7) // 8 * 8 | 8
    blocks.scratch = new_scratch(n_outputs * stride + padded(n_outputs))
    cdef double* data = blocks.scratch.data
    blocks.block = Block(start, 0, Table(data, stride), data + n_outputs * stride, NULL)
    return blocks


cdef inline Lines dense_lines(const Rows* X, const Block* block, Fetching fetch) noexcept nogil:
    cdef Py_ssize_t ahead = block.count * item_size(X) if fetch and not _outgrows_cache(X) else 0
    if X.layout == ROW_MAJOR:
        return Lines(block.count, X.n_features, X.stride, ahead * X.stride, fetch == FETCH_HALF)
    # The many short runs of a Fortran-ordered block gain from being asked for twice.
    return Lines(X.n_features, block.count, X.stride, ahead, False)


cdef inline void nudge_memory(const Rows* X, Py_ssize_t row) noexcept nogil:
    """Fetch the start of a row, so that the CPU streams on while no product is reading X."""
    cdef int line
    if X.layout == ROW_MAJOR:
        for line in range(4):
            prefetch(X.values, row * X.stride * item_size(X) + line * CACHE_LINE)


cdef void add_dense_scores(
    const item* x, const Rows* X, const Block* block, Table coef, Py_ssize_t n_outputs,
    Fetching fetch,
) noexcept nogil:
    cdef Lines lines = dense_lines(X, block, fetch)
    if X.layout == ROW_MAJOR:
        add_dots(x + block.start * X.stride, lines, coef, n_outputs, block.scores)
    else:
        add_combinations(x + block.start, lines, coef.data, Strides(coef.stride, 1), n_outputs,
                         block.scores)


cdef void add_dense_sums(
    const item* x, const Rows* X, const Block* block, Table sums, Py_ssize_t n_outputs,
    Fetching fetch,
) noexcept nogil:
    cdef Lines lines = dense_lines(X, block, fetch)
    if X.layout == ROW_MAJOR:
        add_combinations(x + block.start * X.stride, lines, block.scores.data,
                         Strides(block.scores.stride, 1), n_outputs, sums)
    else:
        add_dots(x + block.start, lines, block.scores, n_outputs, sums)


cdef inline Fetch coef_fetch(
    const Rows* X, Py_ssize_t n_outputs, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    """The columns, first to last, of some coming entries whose coefficients are worth fetching."""
    cdef int size = 8 if X.wide else 4
    cdef const char* columns = <const char*>X.columns
    if n_outputs * X.n_features <= CACHED_COEF or start >= stop:
        return Fetch(NULL, NULL, 0)
    return Fetch(columns + start * size, columns + (stop - 1) * size, size)


cdef inline void _fetch_coef(Fetch* coming, Table coef, Py_ssize_t n_outputs) noexcept nogil:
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
        _fetch_coef(&coming, coef, n_vectors * LANES)
        weights = coef.data + columns[entry] * coef.stride
        for v in range(last):
            sums[v] = sums[v] + splat(values[entry]) * load(weights + v * LANES)
        sums[last] = sums[last] + splat(values[entry]) * load_first(weights + last * LANES, tail)
    for v in range(n_vectors):
        store(out + v * LANES, sums[v])


cdef inline void sparse_dots(
    const item* values, const index* columns, Py_ssize_t count, Table coef,
    Py_ssize_t n_outputs, double* out, Fetch coming,
) noexcept nogil:
    """One sparse row times every output's coefficients, summed in stored order, unfused."""
    cdef Py_ssize_t entry
    cdef double dot = 0
    if n_outputs == 1:
        for entry in range(count):
            _fetch_coef(&coming, Table(coef.data, 1), 1)
            dot += values[entry] * coef.data[columns[entry]]
        out[0] = dot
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


cdef inline void row_dots(
    Row row, Table coef, Py_ssize_t n_outputs, double* out, Fetch fetch
) noexcept nogil:
    """One row times every output's coefficients. `out` is padded.

    `fetch` is a run of bytes for a long dense row, and a `coef_fetch` for a sparse one.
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


cdef inline void add_scaled(
    double* out, double scale, const double* values, Py_ssize_t count
) noexcept nogil:
    """out += scale * values, unfused"""
    cdef Py_ssize_t j, whole = count - count % LANES
    for j from 0 <= j < whole by LANES:
        add_to(out + j, splat(scale) * load(values + j))
    if whole < count:
        add_first(out + whole, splat(scale) * load_first(values + whole, count - whole),
                  count - whole)


cdef enum Product:
    SCORES
    SUMS
    SUMS_OF_SQUARES


cdef inline bint _is_skipped(const Block* block, Py_ssize_t i) noexcept nogil:
    return block.weights != NULL and block.weights[block.start + i] == 0


cdef inline Fetch _coef_ahead(const Rows* X, Py_ssize_t n_outputs, Py_ssize_t entry) noexcept nogil:
    if n_outputs == 1:  # the loops are so short that the CPU runs ahead unaided
        return Fetch(NULL, NULL, 0)
    return coef_fetch(X, n_outputs, entry + COEF_AHEAD, row_offset(X, X.n_rows))


cdef inline void _sparse_scores(
    const item* values, const index* columns, const index* offsets, Rows X, Block block,
    Table coef, Py_ssize_t n_outputs, double* outputs,
) noexcept nogil:
    cdef Py_ssize_t i, k
    for i in range(block.count):
        if _is_skipped(&block, i):
            continue
        prefetch(values + offsets[i], SPARSE_AHEAD)
        prefetch(columns + offsets[i], SPARSE_AHEAD)
        sparse_dots(values + offsets[i], columns + offsets[i], offsets[i + 1] - offsets[i],
                    coef, n_outputs, outputs, _coef_ahead(&X, n_outputs, offsets[i]))
        for k in range(n_outputs):
            block.scores.data[k * block.scores.stride + i] += outputs[k]


cdef inline void _sparse_product(
    const item* values, const index* columns, const Rows* X, const Model* model,
    const Block* block, Product product,
) noexcept nogil:
    cdef const index* offsets = <index*>X.offsets + block.start
    cdef Py_ssize_t n_outputs = model.n_outputs, stride = block.scores.stride, i, k, entry
    cdef Table coef = model.coef
    cdef double* scores = block.scores.data
    cdef double* outputs = block.spare
    cdef double value, residual
    cdef Fetch coming
    if product == SCORES and n_outputs == 1:  # a constant, so that the loops over it vanish
        _sparse_scores(values, columns, offsets, X[0], block[0], coef, 1, &value)
    elif product == SCORES:
        _sparse_scores(values, columns, offsets, X[0], block[0], coef, n_outputs, outputs)
    elif n_outputs == 1 and product == SUMS:
        for i in range(block.count):
            if _is_skipped(block, i):
                continue
            residual = scores[i]
            for entry in range(offsets[i], offsets[i + 1]):
                coef.data[columns[entry]] += values[entry] * residual
    else:
        for i in range(block.count):
            if _is_skipped(block, i):
                continue
            for k in range(n_outputs):
                outputs[k] = scores[k * stride + i]
            coming = _coef_ahead(X, n_outputs, offsets[i])
            for entry in range(offsets[i], offsets[i + 1]):
                _fetch_coef(&coming, coef, n_outputs)
                value = values[entry]
                if product == SUMS_OF_SQUARES:
                    value *= value
                if n_outputs == 1:
                    coef.data[columns[entry]] += value * outputs[0]
                else:
                    add_scaled(coef.data + columns[entry] * coef.stride, value, outputs,
                               n_outputs)


cdef void sparse_product(
    const Rows* X, const Model* model, const Block* block, Product product
) noexcept nogil:
    if X.single and X.wide:
        _sparse_product(<float*>X.values, <int64_t*>X.columns, X, model, block, product)
    elif X.single:
        _sparse_product(<float*>X.values, <int32_t*>X.columns, X, model, block, product)
    elif X.wide:
        _sparse_product(<double*>X.values, <int64_t*>X.columns, X, model, block, product)
    else:
        _sparse_product(<double*>X.values, <int32_t*>X.columns, X, model, block, product)


cdef void compute_scores(
    const Rows* X, const Model* model, const Block* block, Fetching fetch
) noexcept nogil:
    """block.scores = coef @ X[block].T + intercept, with finite padding."""
    cdef Py_ssize_t k, i
    for k in range(model.n_outputs):
        for i from 0 <= i < block.count by LANES:
            store(block.scores.data + k * block.scores.stride + i, splat(model.intercept[k]))
    if X.layout == CSR:
        sparse_product(X, model, block, SCORES)
    elif X.single:
        add_dense_scores(<float*>X.values, X, block, model.coef, model.n_outputs, fetch)
    else:
        add_dense_scores(<double*>X.values, X, block, model.coef, model.n_outputs, fetch)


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
        sparse_product(X, sums, block, SUMS)
    elif X.single:
        add_dense_sums(<float*>X.values, X, block, sums.coef, sums.n_outputs, FETCH_ALL)
    else:
        add_dense_sums(<double*>X.values, X, block, sums.coef, sums.n_outputs, FETCH_ALL)
