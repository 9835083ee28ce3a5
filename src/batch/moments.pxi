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
    cnp.ndarray bits=None, cnp.ndarray class_weights=None, cnp.ndarray row_curvature=None,
):
    """Per output, sum h [x, 1] and h x^2 over a range of rows, where h is the weighted curvature.

    With no `second`, the first is summed in float32, about a float32 centre as in `fused_loss`.
    Only LABELS take `bits` and `class_weights`. One output's `row_curvature` spares its scores.
    """
    cdef const Rows* rows = &X.rows
    cdef bint has_squares = second is not None
    cdef Model model = view_model(at, rows, False), sums = view_model(first, rows, True)
    cdef Model squares = view_model(second, rows, True) if has_squares else sums
    cdef Py_ssize_t n_outputs = model.n_outputs
    require(sums.n_outputs == squares.n_outputs == n_outputs)
    cdef Blocks blocks = new_blocks(X, n_outputs, start, stop, None if has_squares else centre)
    cdef Block* block = &blocks.block
    cdef Scratch buffer = new_scratch(max(<Py_ssize_t>TILE_SIZE, 8 * whole_vectors(blocks.size)))
    cdef const double* middle = NULL
    cdef Labels given = view_labels(kind, n_outputs, bits, class_weights, stop)
    cdef const float* known = <float*>elements(row_curvature, cnp.NPY_FLOAT32, stop, False)
    require(known == NULL or n_outputs == 1)
    block.weights = doubles(weights, stop)
    blocks.attach(&model)
    blocks.attach(&sums, True)
    if has_squares:
        middle = blocks.per_number(doubles(centre, rows.n_features))
        blocks.attach(&squares, True)
    with nogil:
        clear_model(&sums, rows)
        clear_model(&squares, rows)
        round_model(rows, &model, block)
        while blocks.advance():
            if known != NULL:
                widen_line(known + block.start, block.count, 1, block.scores.data)
            elif kind == LABELS:
                compute_scores(rows, &model, block, FETCH_HALF)
                label_terms(block, given, NULL)
            else:
                compute_scores(rows, &model, block, FETCH_HALF)
                _to_curvatures(kind, block, n_outputs)
            if has_squares:
                accumulate_moments(rows, block, middle, &sums, &squares, buffer.data)
            else:
                accumulate(rows, block, &sums)
        merge_parts(&sums, rows)
        if has_squares:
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
