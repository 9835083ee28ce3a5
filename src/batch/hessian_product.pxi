# The cross-entropy's Hessian times a direction, in one read of X.
#
# A direction changes a row's scores by u, and so its probabilities by p * (u - p @ u) to first
# order. Those changes, summed like residuals, are the product.

cdef inline vec _binary_changes(vec scores, double* moves, vec weight, vec lowest) noexcept nogil:
    cdef vec p = sigmoid(scores), rest = sigmoid(-scores), move = load(moves)
    move = minimum(maximum(move, lowest / rest), -lowest / p)
    cdef vec change = weight * p * rest * move
    store(moves, change)
    return change * move


cdef inline vec _multinomial_changes(
    double* scores, double* moves, Py_ssize_t stride, Py_ssize_t n_classes, vec weight, vec lowest
) noexcept nogil:
    cdef vec highest = highest_score(scores, stride, n_classes), zero = splat(0)
    cdef vec top = zero, mean = zero, excess = zero, squares = zero, ratio, change
    cdef Py_ssize_t k
    # Moves are taken less the likeliest class's, or a confident row's would be rounding error.
    for k from 0 <= k < n_classes * stride by stride:
        top = where(load(scores + k) == highest, load(moves + k), top)
    softmax(scores, stride, n_classes)
    for k from 0 <= k < n_classes * stride by stride:
        mean = multiply_add(load(scores + k), load(moves + k) - top, mean)
    for k from 0 <= k < n_classes * stride by stride:
        ratio = (load(moves + k) - top) - mean
        excess = multiply_add(load(scores + k), maximum(zero, lowest - ratio), excess)
        store(moves + k, maximum(lowest, ratio))
    cdef vec scale = splat(1) / (splat(1) + excess)  # so that the changes still sum to zero
    for k from 0 <= k < n_classes * stride by stride:
        ratio = (load(moves + k) - excess) * scale
        change = weight * load(scores + k) * ratio
        squares = multiply_add(change, ratio, squares)
        store(moves + k, change)
    return squares


def hessian_product(
    Matrix X not None, cnp.ndarray weights, tuple at, tuple along, bint clipped, tuple out,
    Py_ssize_t start, Py_ssize_t stop,
):
    """Overwrite `out`, for a range of rows. Return the weighted sum of change**2 / p.

    That sum is along @ out, unless `clipped`, which lets no probability fall below zero.
    """
    cdef Model model = view_model(at, &X.rows, False), product = view_model(out, &X.rows, True)
    cdef Model direction = view_model(along, &X.rows, False)
    cdef Py_ssize_t n_outputs = model.n_outputs, i
    require(direction.n_outputs == product.n_outputs == n_outputs)
    cdef Blocks scored = new_blocks(X, n_outputs, start, stop)
    cdef Blocks moved = new_blocks(X, n_outputs, start, stop)
    cdef Block* block = &moved.block
    block.weights = scored.block.weights = doubles(weights, stop)
    scored.attach(&model)
    moved.attach(&direction)
    moved.attach(&product, True)
    cdef vec lowest = splat(-1 if clipped else -INFINITY), squares = splat(0), weight
    cdef double* scores = scored.block.scores.data
    with nogil:
        clear_model(&product, &X.rows)
        while scored.advance():
            block.start, block.count = scored.block.start, scored.block.count
            block.dense = scored.block.dense
            compute_scores(&X.rows, &model, &scored.block, FETCH_HALF)
            compute_scores(&X.rows, &direction, block, FETCH_NONE)
            for i from 0 <= i < block.count by LANES:
                weight = row_weights(block.weights, block.start + i, lanes_for(block.count - i))
                if n_outputs == 1:
                    weight = _binary_changes(load(scores + i), block.scores.data + i, weight,
                                             lowest)
                else:
                    weight = _multinomial_changes(scores + i, block.scores.data + i,
                                                  block.scores.stride, n_outputs, weight, lowest)
                squares = squares + weight
            accumulate(&X.rows, block, &product)
        merge_parts(&product, &X.rows)
    return total(squares)
