# The products of a block of dense rows, in either order.

cdef inline Lines dense_lines(const Block* block, Fetching fetch) noexcept nogil:
    cdef const Rows* X = &block.dense
    cdef Py_ssize_t ahead = block.count * item_size(X) if fetch and block.panel == NULL else 0
    if ahead and _has_many_columns(X):  # the next few columns, in place of the next block
        ahead = STREAMS * X.stride * item_size(X)
    if X.layout == ROW_MAJOR:
        return Lines(block.count, X.n_features, X.stride, ahead * X.stride, fetch == FETCH_HALF)
    # The many short runs of a Fortran-ordered block gain from being asked for twice.
    return Lines(X.n_features, block.count, X.stride, ahead, False)


cdef inline void nudge_memory(const Rows* X, Py_ssize_t row) noexcept nogil:
    """Fetch the start of a row, so that the CPU streams on while no product is reading X."""
    cdef int line
    X = dense_part(X)
    if X != NULL and X.layout == ROW_MAJOR:
        for line in range(4):
            prefetch(X.values, row * X.stride * item_size(X) + line * CACHE_LINE)


cdef void add_dense_scores(
    const item* x, const Block* block, Table coef, Py_ssize_t n_outputs, Fetching fetch
) noexcept nogil:
    cdef Lines lines = dense_lines(block, fetch)
    if block.dense.layout == ROW_MAJOR:
        add_dots(x, lines, coef, n_outputs, block.scores)
        return
    cdef Py_ssize_t width = lines.count, group = width, j = 0
    if block.panel == NULL and _has_many_columns(&block.dense):
        # A few long runs at a time stream from memory.
        group = STREAMS
    while j < width:
        lines.count = min(group, width - j)
        add_combinations(x + j * lines.stride, lines, coef.data + j, Strides(coef.stride, 1),
                         n_outputs, block.scores)
        j += group


cdef void add_dense_sums(
    const item* x, const Block* block, Table sums, Py_ssize_t n_outputs, Fetching fetch
) noexcept nogil:
    cdef Lines lines = dense_lines(block, fetch)
    if block.dense.layout == ROW_MAJOR:
        add_combinations(x, lines, block.scores.data, Strides(block.scores.stride, 1), n_outputs,
                         sums)
    else:
        add_dots(x, lines, block.scores, n_outputs, sums)


cpdef enum:
    TILE_SIZE = 2048  # elements centred at a time


cdef inline Py_ssize_t _tile_features(Py_ssize_t n_rows) noexcept nogil:
    """At least a cache line's worth, however long the block is."""
    return max(8, TILE_SIZE // whole_vectors(n_rows) // 8 * 8)


cdef inline void _centre_lines(
    const item* x, Lines lines, const double* centre, bint along, double* out
) noexcept nogil:
    cdef Py_ssize_t line, j
    cdef vec values
    cdef int count
    for line in range(lines.count):
        for j from 0 <= j < lines.length by LANES:
            count = lanes_for(lines.length - j)
            prefetch(x + j, lines.ahead)
            values = load_first(x + j, count) - (
                load_first(centre + j, count) if along else splat(centre[line])
            )
            store(out + j, values)
        x += lines.stride
        out += whole_vectors(lines.length)


cdef Block _centred_tile(
    const Block* block, Py_ssize_t feature, const double* centre, double* out
) noexcept nogil:
    """The block's rows less `centre`, from `feature` on, as many features as fit in a tile."""
    cdef const Rows* X = &block.dense
    cdef Block tile = block[0]
    tile.dense.n_features = min(X.n_features - feature, _tile_features(block.count))
    cdef Lines lines = dense_lines(&tile, FETCH_ALL)
    cdef bint along = X.layout == ROW_MAJOR
    cdef Py_ssize_t first = feature if along else feature * X.stride
    if X.storage == FLOAT32:
        _centre_lines(<float*>X.values + first, lines, centre + feature, along, out)
    else:
        _centre_lines(<double*>X.values + first, lines, centre + feature, along, out)
    tile.dense.values, tile.dense.stride = out, whole_vectors(lines.length)
    tile.dense.storage = FLOAT64
    return tile


cdef void add_dense_moments(
    const Block* block, const double* centre, Table sums, Table squares, Py_ssize_t n_outputs,
    double* buffer,
) noexcept nogil:
    cdef Py_ssize_t feature = 0, j
    cdef Block tile
    while feature < block.dense.n_features:
        tile = _centred_tile(block, feature, centre, buffer)
        add_dense_sums(<double*>buffer, &tile, Table(sums.data + feature, sums.stride), n_outputs,
                       FETCH_NONE)
        for j in range(dense_lines(&tile, FETCH_NONE).count * tile.dense.stride):
            buffer[j] *= buffer[j]
        add_dense_sums(<double*>buffer, &tile, Table(squares.data + feature, squares.stride),
                       n_outputs, FETCH_NONE)
        feature += tile.dense.n_features


cdef inline void _distances_by_columns(
    const item* x, Lines lines, const double* centre, const double* precision, double* out
) noexcept nogil:
    cdef vec values
    cdef Py_ssize_t i, j
    for j in range(lines.count):
        for i from 0 <= i < lines.length by LANES:
            prefetch(x + i, lines.ahead)
            values = load_first(x + i, lanes_for(lines.length - i)) - splat(centre[j])
            store(out + i, multiply_add(values * splat(precision[j]), values, load(out + i)))
        x += lines.stride


cdef inline void _distances_by_rows(
    const item* x, Lines lines, const double* centre, const double* precision, double* out
) noexcept nogil:
    cdef vec[LANES] sums
    cdef vec values, middle, scale
    cdef const item* at
    cdef Py_ssize_t i, j
    cdef int lane, count, n_rows
    for i from 0 <= i < lines.count by LANES:
        n_rows = lanes_for(lines.count - i)
        for lane in range(LANES):
            sums[lane] = splat(0)
        for j from 0 <= j < lines.length by LANES:
            count = lanes_for(lines.length - j)
            middle, scale = load_first(centre + j, count), load_first(precision + j, count)
            for lane in range(LANES):
                at = x + (i + min(lane, n_rows - 1)) * lines.stride + j
                prefetch(at, lines.ahead)
                values = load_first(at, count) - middle
                sums[lane] = multiply_add(values * scale, values, sums[lane])
        add_to(out + i, totals(sums))


cdef inline void dense_distances(
    const item* x, const Block* block, const double* centre, const double* precision
) noexcept nogil:
    cdef Lines lines = dense_lines(block, FETCH_ALL)
    if block.dense.layout == ROW_MAJOR:
        _distances_by_rows(x, lines, centre, precision, block.scores.data)
    else:
        _distances_by_columns(x, lines, centre, precision, block.scores.data)
