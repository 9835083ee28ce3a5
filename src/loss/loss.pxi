# Every loss by name. The kernels call these, and so serve any loss of one output.
#
# A loss is convex in the score and never negative. For the proof's sake, a move of a quarter must
# keep its dual point feasible, and a move of m may change its curvature by a factor of exp(2 m).

cpdef enum Loss:
    CROSS_ENTROPY  # of int32 class indices, with one output for two classes
    SHARES  # the same, of float64 probabilities: the second class's, or a row of every class's
    LABELS  # the same for each output, whose label is one bit of an int32; see `label_terms`
    SQUARED_ERROR  # of float64 targets


cpdef enum:
    MOST_LABELS = 30  # whose bits fit in a target


cdef inline bint is_cross_entropy(Loss loss) noexcept nogil:
    return loss <= LABELS


cdef inline int target_type(Loss loss) noexcept nogil:
    return cnp.NPY_INT32 if loss == CROSS_ENTROPY or loss == LABELS else cnp.NPY_FLOAT64


cdef inline vec load_targets(
    Loss loss, const void* targets, Py_ssize_t row, int count
) noexcept nogil:
    if target_type(loss) == cnp.NPY_INT32:
        return load_first(<const int32_t*>targets + row, count)
    return load_first(<const double*>targets + row, count)


cdef inline bint has_class_shares(Loss loss, Py_ssize_t n_outputs) noexcept nogil:
    return loss == SHARES and n_outputs > 1


cdef void* view_targets(
    Loss loss, cnp.ndarray targets, Py_ssize_t n_rows, Py_ssize_t n_outputs
) except? NULL:
    cdef Py_ssize_t width = n_outputs if has_class_shares(loss, n_outputs) else 1
    require(n_outputs == 1 or is_cross_entropy(loss))
    return elements(targets, target_type(loss), n_rows * width, False)


cdef inline ClassTargets load_class_targets(
    Loss loss, const void* targets, Py_ssize_t n_classes, Py_ssize_t row, int count, double* spare
) noexcept nogil:
    """Shares are turned into `spare`, which has a vector for each class."""
    cdef const double* shares = <const double*>targets + row * n_classes
    cdef Py_ssize_t k
    cdef int lane
    if loss != SHARES:
        return ClassTargets(load_targets(loss, targets, row, count), NULL, 0)
    for lane in range(LANES):
        for k in range(n_classes):
            spare[k * LANES + lane] = shares[min(lane, count - 1) * n_classes + k]
    return ClassTargets(splat(0), spare, LANES)


cdef inline RowTerms row_terms(Loss loss, vec scores, vec targets) noexcept nogil:
    if loss == CROSS_ENTROPY:
        return binary_terms(scores, targets)
    if loss == SHARES:
        return binomial_terms(scores, targets)
    return squared_terms(scores, targets)


cdef inline DualTerms dual_terms(Loss loss, vec scores, vec moves, vec lowest) noexcept nogil:
    """A `lowest` of -1 keeps the dual point feasible. Minus infinity gives Hessian products."""
    if is_cross_entropy(loss):
        return binary_conjugate(scores, moves, lowest)
    return squared_conjugate(moves)


cdef void to_null_scores(Loss loss, double* totals, Py_ssize_t count) noexcept nogil:
    """Apply the link to each class's total weight, or else to the mean of the targets."""
    if is_cross_entropy(loss):
        to_log_odds(totals, count)


def null_scores(Loss loss, totals):
    """Return `to_null_scores`, which are the best intercepts for coefficients of zero."""
    scores = np.array(totals, float, ndmin=1)
    to_null_scores(loss, writable_doubles(scores, 1), len(scores))
    return scores[:1] if len(scores) == 2 else scores


def loss_terms(
    Loss loss, cnp.ndarray scores not None, cnp.ndarray targets not None, cnp.ndarray weights,
    cnp.ndarray residuals, cnp.ndarray curvatures, Py_ssize_t start, Py_ssize_t stop,
    cnp.ndarray moves=None, double length=0, double floor=0,
):
    """Return the weighted loss of one output at scores + length * moves, in a range of rows.

    Write each row's own residual and curvature, if asked, but zeros if their sum is under `floor`.
    """
    require(0 <= start and (residuals is None) == (curvatures is None))
    cdef const double* z = doubles(scores, stop)
    cdef const double* move = z if moves is None else doubles(moves, stop)
    cdef const void* y = elements(targets, target_type(loss), stop, False)
    cdef const double* s = doubles(weights, stop)
    cdef double* residual = writable_doubles(residuals, stop)
    cdef double* curvature = writable_doubles(curvatures, stop)
    cdef LossSum running = no_loss()
    cdef RowTerms terms
    cdef vec moved, size
    cdef Py_ssize_t i
    cdef int count
    with nogil:
        for i from start <= i < stop by LANES:
            count = lanes_for(stop - i)
            moved = load_first(z + i, count) + splat(length) * load_first(move + i, count)
            terms = row_terms(loss, moved, load_targets(loss, y, i, count))
            add_loss(&running, terms, row_weights(s, i, count))
            if residual != NULL:
                size = magnitude(terms.residual) + terms.curvature
                size = where(size < splat(floor), splat(0), splat(1))
                store_first(residual + i, size * terms.residual, count)
                store_first(curvature + i, size * terms.curvature, count)
    return total_loss(running)
