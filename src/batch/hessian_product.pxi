# The loss's Hessian times a direction, in one read of X.
#
# A direction moves the rows' scores. The changes of the residuals that those moves predict, summed
# like residuals, are the product.

def hessian_product(
    Matrix X not None, Loss kind, cnp.ndarray weights, tuple at, tuple along, bint clipped,
    tuple out, Py_ssize_t start, Py_ssize_t stop,
):
    """Overwrite `out`, for a range of rows. Return the weighted sum of the divergences.

    That sum is along @ out, unless `clipped`, which keeps the dual point feasible.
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
    cdef vec lowest = splat(-1 if clipped else -INFINITY), divergence = splat(0), weight
    cdef DualTerms dual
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
                    dual = dual_terms(kind, load(scores + i), load(block.scores.data + i), lowest)
                    store(block.scores.data + i, weight * dual.change)
                    divergence = multiply_add(weight, dual.divergence, divergence)
                else:
                    divergence = divergence + multinomial_conjugate(
                        scores + i, block.scores.data + i, block.scores.stride, n_outputs, weight,
                        lowest,
                    )
            accumulate(&X.rows, block, &product)
        merge_parts(&product, &X.rows)
    return total(divergence)
