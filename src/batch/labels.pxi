# Several two-class fits that share each read of X. Output k's label is bit k of a row's target.

cpdef enum:
    MOST_LABELS = 30  # whose bits fit in a target


cdef void _label_terms(
    Block* block, Py_ssize_t n_labels, const int32_t* targets, const double* class_weights,
    bint wants_curvatures, LossSum* losses,
) noexcept nogil:
    """Replace the scores by weighted residuals or curvatures, and add to each label's loss."""
    cdef vec bits, rest, labels, weights, weight
    cdef double* scores
    cdef RowTerms terms
    cdef Py_ssize_t i, k
    cdef int count
    for i from 0 <= i < block.count by LANES:
        count = lanes_for(block.count - i)
        bits = load_first(targets + block.start + i, count)
        weights = row_weights(block.weights, block.start + i, count)
        for k in range(n_labels):
            rest = rounded(multiply_add(bits, splat(0.5), splat(-0.25)))
            labels, bits = bits - (rest + rest), rest
            weight = weights * where(splat(0) < labels, splat(class_weights[2 * k + 1]),
                                     splat(class_weights[2 * k]))
            scores = block.scores.data + k * block.scores.stride + i
            terms = binary_terms(load(scores), labels)
            store(scores, weight * (terms.curvature if wants_curvatures else terms.residual))
            add_loss(losses + k, terms, weight)


def label_sums(
    Matrix X not None, cnp.ndarray targets not None, cnp.ndarray weights,
    cnp.ndarray class_weights not None, tuple at, cnp.ndarray centre, bint wants_curvatures,
    tuple first, tuple second, Py_ssize_t start, Py_ssize_t stop,
):
    """Return each label's loss over a range of rows. `class_weights` has a pair for each.

    The other sums are of the residuals or the curvatures: as in `fused_loss` with no `second`, and
    else as in `column_moments`.
    """
    cdef const Rows* rows = &X.rows
    cdef bint wants_moments = second is not None
    cdef Model model = view_model(at, rows, False), sums = view_model(first, rows, True)
    cdef Model squares = view_model(second, rows, True) if wants_moments else sums
    cdef Py_ssize_t count = model.n_outputs, k
    require(count == sums.n_outputs == squares.n_outputs <= MOST_LABELS and model.offsets == NULL)
    require(centre is not None or not wants_moments)
    cdef const int32_t* bits = <int32_t*>elements(targets, cnp.NPY_INT32, stop, False)
    cdef const double* factors = doubles(class_weights, 2 * count)
    cdef Blocks blocks = new_blocks(X, count, start, stop, None if wants_moments else centre)
    cdef Scratch buffer = new_scratch(max(<Py_ssize_t>TILE_SIZE, 8 * whole_vectors(blocks.size)))
    cdef const double* middle = NULL
    cdef Block* block = &blocks.block
    cdef LossSum[MOST_LABELS] losses
    block.weights = doubles(weights, stop)
    blocks.attach(&model)
    blocks.attach(&sums, True)
    if wants_moments:
        middle = blocks.per_number(doubles(centre, rows.n_features))
        blocks.attach(&squares, True)
    with nogil:
        for k in range(count):
            losses[k] = no_loss()
        clear_model(&sums, rows)
        if wants_moments:
            clear_model(&squares, rows)
        round_model(rows, &model, block)
        while blocks.advance():
            compute_scores(rows, &model, block, FETCH_HALF)
            _label_terms(block, count, bits, factors, wants_curvatures, losses)
            if wants_moments:
                accumulate_moments(rows, block, middle, &sums, &squares, buffer.data)
            else:
                accumulate(rows, block, &sums)
        merge_parts(&sums, rows)
        if wants_moments:
            merge_parts(&squares, rows)
    found = np.empty(count)
    for k in range(count):
        found[k] = total_loss(losses[k])
    return found
