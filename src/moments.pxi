# Second-order statistics of the columns and rows, for preconditioners.
#
# Dense values are squared after subtracting a typical row, `centre`, so that a column with a
# large offset keeps its variance. Sparse values are not, so that X stays sparse.

cdef enum:
    TILE_SIZE = 2048  # elements centred at a time


cdef inline Py_ssize_t _tile_features(Py_ssize_t n_rows) noexcept nogil:
    """At least a cache line's worth, however long the block is."""
    return max(8, TILE_SIZE // whole_vectors(n_rows) // 8 * 8)


cdef inline void _centre_lines(
    const item* x, Lines lines, const double* centre, bint along, bint square, double* out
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
            store(out + j, values * values if square else values)
        x += lines.stride
        out += whole_vectors(lines.length)


cdef Rows _centred_tile(
    const Rows* X, const Block* block, Py_ssize_t feature, const double* centre, bint square,
    double* out,
) noexcept nogil:
    """The block's rows less `centre`, from `feature` on, as many features as fit in a tile."""
    cdef Rows tile = X[0]
    tile.n_features = min(X.n_features - feature, _tile_features(block.count))
    cdef Lines lines = dense_lines(&tile, block, FETCH_ALL)
    cdef bint along = X.layout == ROW_MAJOR
    cdef Py_ssize_t first = (
        block.start * X.stride + feature if along else feature * X.stride + block.start
    )
    if X.single:
        _centre_lines(<float*>X.values + first, lines, centre + feature, along, square, out)
    else:
        _centre_lines(<double*>X.values + first, lines, centre + feature, along, square, out)
    tile.values, tile.stride, tile.single = out, whole_vectors(lines.length), False
    return tile


cdef void _add_dense_moment(
    const Rows* X, Block block, const double* centre, bint square, Table sums,
    Py_ssize_t n_outputs, double* buffer,
) noexcept nogil:
    cdef Block in_tile = block
    cdef Py_ssize_t feature = 0
    cdef Rows tile
    in_tile.start = 0
    while feature < X.n_features:
        tile = _centred_tile(X, &block, feature, centre, square, buffer)
        add_dense_sums(<double*>buffer, &tile, &in_tile,
                       Table(sums.data + feature, sums.stride), n_outputs, FETCH_NONE)
        feature += tile.n_features


cdef void _to_curvatures(
    const Block* block, Py_ssize_t n_outputs, const double* weights
) noexcept nogil:
    cdef Py_ssize_t stride = block.scores.stride, i, k
    cdef double* scores
    cdef vec weight, p
    for i from 0 <= i < block.count by LANES:
        scores = block.scores.data + i
        weight = row_weights(weights, block.start + i, lanes_for(block.count - i))
        if n_outputs == 1:
            store(scores, weight * sigmoid_derivative(load(scores)))
        else:
            softmax(scores, stride, n_outputs)
            for k in range(n_outputs):
                p = load(scores + k * stride)
                store(scores + k * stride, weight * p * (splat(1) - p))


def column_moments(
    Matrix X not None, cnp.ndarray weights, cnp.ndarray coef, cnp.ndarray intercept,
    cnp.ndarray centre not None, cnp.ndarray first, cnp.ndarray zeroth, cnp.ndarray second,
    Py_ssize_t start, Py_ssize_t stop,
):
    """Per output, sum h, h x and h x^2 over a range of rows, where h = weight * p (1 - p)."""
    cdef const Rows* rows = &X.rows
    coef = arranged(coef, rows)
    cdef Model model = view_model(coef, intercept, rows, False)
    cdef Model sums = view_model(first, zeroth, rows, True)
    cdef Model squares = view_model(second, zeroth, rows, True)
    cdef Py_ssize_t n_outputs = model.n_outputs
    require(sums.n_outputs == n_outputs)
    cdef const double* s = doubles(weights, stop)
    cdef const double* middle = doubles(centre, rows.n_features)
    cdef Blocks blocks = new_blocks(X, n_outputs, start, stop)
    cdef Block* block = &blocks.block
    cdef Scratch buffer = new_scratch(max(<Py_ssize_t>TILE_SIZE, 8 * whole_vectors(blocks.size)))
    block.weights = s
    with nogil:
        clear_model(&sums, rows)
        clear_model(&squares, rows)
        while blocks.advance():
            compute_scores(rows, &model, block, FETCH_HALF)
            _to_curvatures(block, n_outputs, s)
            add_score_totals(block, &sums)
            if rows.layout == CSR:
                sparse_product(rows, &sums, block, SUMS)
                sparse_product(rows, &squares, block, SUMS_OF_SQUARES)
            else:
                _add_dense_moment(rows, block[0], middle, False, sums.coef, n_outputs, buffer.data)
                _add_dense_moment(rows, block[0], middle, True, squares.coef, n_outputs,
                                  buffer.data)


cdef inline void _reach_by_columns(
    const item* x, Lines lines, const double* centre, const double* precision, double* out
) noexcept nogil:
    cdef vec values
    cdef Py_ssize_t i, j
    clear(out, whole_vectors(lines.length))
    for j in range(lines.count):
        for i from 0 <= i < lines.length by LANES:
            prefetch(x + i, lines.ahead)
            values = load_first(x + i, lanes_for(lines.length - i)) - splat(centre[j])
            store(out + i, multiply_add(values * splat(precision[j]), values, load(out + i)))
        x += lines.stride


cdef inline void _reach_by_rows(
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
        store(out + i, totals(sums))


cdef inline void _dense_reach(
    const item* x, const Rows* X, const Block* block, const double* centre, const double* precision
) noexcept nogil:
    cdef Lines lines = dense_lines(X, block, FETCH_ALL)
    if X.layout == ROW_MAJOR:
        _reach_by_rows(x + block.start * X.stride, lines, centre, precision, block.scores.data)
    else:
        _reach_by_columns(x + block.start, lines, centre, precision, block.scores.data)


def row_reach(
    Matrix X not None, cnp.ndarray centre not None, cnp.ndarray precision not None, double limit,
    cnp.ndarray out not None, Py_ssize_t start, Py_ssize_t stop,
):
    """out[i] = 1 + the sum over j of precision[j] * x[i, j]^2, up to `limit`"""
    cdef const Rows* rows = &X.rows
    cdef const double* middle = doubles(centre, rows.n_features)
    cdef double* scales = <double*>doubles(precision, rows.n_features)
    cdef float* reaches = <float*>elements(out, cnp.NPY_FLOAT32, stop, True)
    cdef Blocks blocks = new_blocks(X, 1, start, stop)
    cdef Block* block = &blocks.block
    cdef Scratch buffer = new_scratch(row_buffer_size(rows))
    cdef Py_ssize_t i, entry
    cdef Row row
    with nogil:
        while blocks.advance():
            if rows.layout == CSR:
                clear(block.scores.data, whole_vectors(block.count))
                for i in range(block.count):
                    row = read_row(rows, block.start + i, buffer.data)
                    for entry in range(row.count):
                        block.scores.data[i] += (
                            scales[row.columns[entry]] * row.values[entry] * row.values[entry]
                        )
            elif rows.single:
                _dense_reach(<float*>rows.values, rows, block, middle, scales)
            else:
                _dense_reach(<double*>rows.values, rows, block, middle, scales)
            for i from 0 <= i < block.count by LANES:
                store(block.scores.data + i,
                      minimum(splat(1) + load(block.scores.data + i), splat(limit)))
            write_rows(block, 1, reaches)
