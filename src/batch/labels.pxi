# Several two-class fits that share each read of X. Output k's label is bit k of a row's target.

cdef struct Labels:
    Py_ssize_t count
    const int32_t* bits  # of each row
    const double* class_weights  # a pair for each label


cdef Labels view_labels(
    Loss kind, Py_ssize_t count, cnp.ndarray bits, cnp.ndarray class_weights, Py_ssize_t n_rows
) except *:
    if kind != LABELS:
        return Labels(0, NULL, NULL)
    require(count <= MOST_LABELS and bits is not None and class_weights is not None)
    return Labels(count, int32s(bits, n_rows),
                  doubles(class_weights, 2 * count))


cdef void label_terms(Block* block, Labels given, double* losses) noexcept nogil:
    """Replace the scores by weighted residuals and add to the losses, or if NULL by curvatures."""
    cdef vec bits, rest, labels, weights, weight
    cdef LossSum[MOST_LABELS] sums
    cdef double* scores
    cdef RowTerms terms
    cdef Py_ssize_t i, k
    cdef int count
    cdef bint is_weighted = block.weights != NULL
    for k in range(given.count):
        sums[k] = no_loss()
        is_weighted |= not given.class_weights[2 * k] == given.class_weights[2 * k + 1] == 1
    for i from 0 <= i < block.count by LANES:
        count = lanes_for(block.count - i)
        bits = load_first(given.bits + block.start + i, count)
        weights = row_weights(block.weights, block.start + i, count)
        for k in range(given.count):
            rest = rounded(multiply_add(bits, splat(0.5), splat(-0.25)))
            labels, bits = bits - (rest + rest), rest
            weight = weights
            if is_weighted:
                weight = weight * where(splat(0) < labels, splat(given.class_weights[2 * k + 1]),
                                        splat(given.class_weights[2 * k]))
            scores = block.scores.data + k * block.scores.stride + i
            terms = binary_terms(load(scores), labels)
            if losses == NULL:
                store(scores, weight * terms.curvature)
                continue
            store(scores, weight * terms.residual)
            if is_weighted:
                add_loss(sums + k, terms, weight)
            else:
                add_unweighted_loss(sums + k, terms, weight)
    if losses != NULL:
        for k in range(given.count):
            losses[k] += total_loss(sums[k])
