# Second-order statistics of the columns and rows, for preconditioners.
#
# Dense values are squared after subtracting a typical row, `centre`, so that a column with a
# large offset keeps its variance. Sparse values are not, so that X stays sparse.

cdef void _to_curvatures(Loss kind, const Block* block, Py_ssize_t n_outputs) noexcept nogil:
    cdef Py_ssize_t i
    cdef double* scores
    cdef vec weight
    for i from 0 <= i < block.count by LANES:
        scores = block.scores.data + i
        weight = row_weights(block.weights, block.start + i, lanes_for(block.count - i))
        if n_outputs == 1:
            store(scores, weight * row_terms(kind, load(scores), splat(0)).curvature)
        else:
            multinomial_curvatures(scores, block.scores.stride, n_outputs, weight)


def column_moments(
    Matrix X not None, Loss kind, cnp.ndarray weights, tuple at, cnp.ndarray centre not None,
    tuple first, tuple second, Py_ssize_t start, Py_ssize_t stop,
):
    """Per output, sum h [x, 1] and h x^2 over a range of rows, where h is the weighted curvature."""
    cdef const Rows* rows = &X.rows
    cdef Model model = view_model(at, rows, False)
    cdef Model sums = view_model(first, rows, True), squares = view_model(second, rows, True)
    cdef Py_ssize_t n_outputs = model.n_outputs
    require(sums.n_outputs == squares.n_outputs == n_outputs)
    cdef const double* s = doubles(weights, stop)
    cdef Blocks blocks = new_blocks(X, n_outputs, start, stop)
    cdef const double* middle = blocks.per_number(doubles(centre, rows.n_features))
    cdef Block* block = &blocks.block
    cdef Scratch buffer = new_scratch(max(<Py_ssize_t>TILE_SIZE, 8 * whole_vectors(blocks.size)))
    block.weights = s
    blocks.attach(&model)
    blocks.attach(&sums, True)
    blocks.attach(&squares, True)
    with nogil:
        clear_model(&sums, rows)
        clear_model(&squares, rows)
        while blocks.advance():
            compute_scores(rows, &model, block, FETCH_HALF)
            _to_curvatures(kind, block, n_outputs)
            accumulate_moments(rows, block, middle, &sums, &squares, buffer.data)
        merge_parts(&sums, rows)
        merge_parts(&squares, rows)


def row_leverage(
    Matrix X not None, cnp.ndarray centre not None, cnp.ndarray scales not None, double limit,
    cnp.ndarray out not None, Py_ssize_t start, Py_ssize_t stop,
):
    """out[i] = 1 + the sum over j of scales[j] * x[i, j]^2, up to `limit`"""
    cdef const Rows* rows = &X.rows
    cdef Model precision = view_model((scales[None], scales), rows, False)
    cdef float* leverages = <float*>elements(out, cnp.NPY_FLOAT32, stop, True)
    cdef Blocks blocks = new_blocks(X, 1, start, stop)
    cdef const double* middle = blocks.per_number(doubles(centre, rows.n_features))
    blocks.attach(&precision)
    cdef Block* block = &blocks.block
    cdef Scratch buffer = new_scratch(row_buffer_size(rows))
    cdef Py_ssize_t i
    with nogil:
        while blocks.advance():
            compute_distances(rows, block, middle, &precision, buffer.data)
            for i from 0 <= i < block.count by LANES:
                store(block.scores.data + i,
                      minimum(splat(1) + load(block.scores.data + i), splat(limit)))
            write_rows(block, Range(0, block.count), 1, leverages)
