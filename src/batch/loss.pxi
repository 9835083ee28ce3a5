# The fused loss and gradient: scores, loss, residuals and gradient of each block of rows, while it
# is in cache.

def fused_loss(
    Matrix X not None, Loss kind, cnp.ndarray targets not None, cnp.ndarray weights, tuple at,
    cnp.ndarray row_curvature, tuple out, Py_ssize_t start, Py_ssize_t stop,
    cnp.ndarray centre=None, cnp.ndarray likely=None, cnp.ndarray class_weights=None,
    DualState duals=None, cnp.ndarray shifts=None,
):
    """Return the weighted sums of the loss and of the curvature over a range of rows.

    The gradient overwrites `out`. Each row's curvature goes to `row_curvature`, unless it is None.
    Given a `centre`, the dense part is taken less it, and its products are in float32.
    `likely` receives the table that `pruned_sums` reads. Under LABELS, which take `class_weights`,
    the loss has one sum for each, and the curvature is not summed.
    Given `duals` and their `shifts`, the gradient is that of their residuals instead.
    """
    cdef Model model = view_model(at, &X.rows, False), gradient = view_model(out, &X.rows, True)
    require(gradient.n_outputs == model.n_outputs)
    cdef void* y = view_targets(kind, targets, stop, model.n_outputs)
    cdef Scratch shares = new_scratch(LANES * model.n_outputs)
    cdef const double* s = doubles(weights, stop)
    cdef float* curvatures = <float*>elements(row_curvature, cnp.NPY_FLOAT32, stop, True)
    cdef Py_ssize_t n_entries = stop * min(model.n_outputs, <Py_ssize_t>MOST_LIKELY)
    cdef Entry* table = <Entry*>elements(likely, cnp.NPY_UINT32, n_entries, True)
    cdef Blocks blocks = new_blocks(X, model.n_outputs, start, stop, centre)
    cdef Block* block = &blocks.block
    block.weights = s
    blocks.attach(&model)
    blocks.attach(&gradient, True)
    cdef double loss = 0, curvature = 0
    cdef vec block_curvature, weight
    cdef ClassTargets own
    cdef LossSum block_loss
    cdef double* scores
    cdef RowTerms terms
    cdef Py_ssize_t i, row
    cdef int count, lane
    cdef Labels given = view_labels(kind, model.n_outputs, targets, class_weights, stop)
    cdef const double* dual_shifts = NULL
    if duals is not None:
        require(duals.X is X and duals.n_outputs == model.n_outputs)
        dual_shifts = view_shifts(duals, shifts)
    cdef double[MOST_LABELS] losses
    clear(losses, given.count)
    with nogil:
        clear_model(&gradient, &X.rows)
        round_model(&X.rows, &model, block)
        while blocks.advance():
            compute_scores(&X.rows, &model, block, FETCH_HALF)
            if kind == LABELS:
                label_terms(block, given, losses)
                accumulate(&X.rows, block, &gradient)
                continue
            block_loss, block_curvature = no_loss(), splat(0)
            for i from 0 <= i < block.count by LANES:
                row, count = block.start + i, lanes_for(block.count - i)
                nudge_memory(&X.rows, row + block.count)
                scores, weight = block.scores.data + i, row_weights(s, row, count)
                if model.n_outputs > 1:
                    own = load_class_targets(kind, y, model.n_outputs, row, count, shares.data)
                    terms = multinomial_residuals(scores, block.scores.stride, model.n_outputs,
                                                  own, weight)
                    if table != NULL:
                        keep_likely(scores, block.scores.stride, model.n_outputs, own, weight,
                                    terms.curvature, row, count, table)
                else:
                    terms = row_terms(kind, load(scores), load_targets(kind, y, row, count))
                    store(scores, weight * terms.residual)
                if s == NULL and model.n_outputs == 1:
                    add_unweighted_loss(&block_loss, terms, weight)
                else:
                    add_loss(&block_loss, terms, weight)
                weight = weight * terms.curvature
                block_curvature = block_curvature + weight
                if curvatures != NULL and count == LANES:
                    store(curvatures + row, weight)
                elif curvatures != NULL:
                    for lane in range(count):
                        curvatures[row + lane] = weight[lane]
            loss += total_loss(block_loss)
            curvature += total(block_curvature)
            if dual_shifts != NULL:
                place_dual_residuals(duals, dual_shifts, block)
            accumulate(&X.rows, block, &gradient)
        merge_parts(&gradient, &X.rows)
    if kind == LABELS:
        return np.array([losses[i] for i in range(given.count)]), curvature
    return loss, curvature
