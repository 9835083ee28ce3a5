# Scores, probabilities and winning classes of a range of rows.

cpdef enum Link:
    IDENTITY
    PROBABILITY
    LOG_PROBABILITY
    OVR_PROBABILITY  # each class's sigmoid, normalised
    OVR_LOG_PROBABILITY
    LABEL_PROBABILITY  # each output's own sigmoid
    LABEL_LOG_PROBABILITY
    LABEL_WINNER  # whether each score is above zero
    WINNER  # the index of the best class; a lone score must be above zero
    WINNER_FROM_ZERO  # ... or at least zero


cdef inline Py_ssize_t _output_width(Link link, Py_ssize_t n_outputs) noexcept nogil:
    if link >= WINNER:
        return 1
    return n_outputs if link == IDENTITY else max(n_outputs, 2)


cdef inline void _apply_link(
    Link link, double* scores, Py_ssize_t stride, Py_ssize_t n_outputs
) noexcept nogil:
    cdef vec z = load(scores), winner = splat(0), rival
    cdef bint logarithm = link in (LOG_PROBABILITY, OVR_LOG_PROBABILITY, LABEL_LOG_PROBABILITY)
    cdef Py_ssize_t k
    if link >= WINNER:
        if n_outputs == 1 and link == WINNER:
            winner = where(splat(0) < z, splat(1), winner)
        elif n_outputs == 1:
            winner = where(splat(0) <= z, splat(1), winner)
        for k in range(1, n_outputs):
            rival = load(scores + k * stride)
            winner = where(z < rival, splat(k), winner)
            z = maximum(z, rival)
        store(scores, winner)
    elif link >= LABEL_PROBABILITY:
        for k in range(n_outputs):
            z = load(scores + k * stride)
            if link == LABEL_WINNER:
                store(scores + k * stride, where(splat(0) < z, splat(1), winner))
            else:
                store(scores + k * stride, -softplus(-z) if logarithm else sigmoid(z))
    else:
        if link >= OVR_PROBABILITY and n_outputs > 1:
            # A softmax of log-sigmoids normalises the sigmoids even when all of them underflow.
            for k in range(n_outputs):
                store(scores + k * stride, -softplus(-load(scores + k * stride)))
        to_probabilities(scores, stride, n_outputs, logarithm)


ctypedef fused result:
    float
    double
    int64_t


cdef inline void write_rows(
    const Block* block, Range rows, Py_ssize_t width, result* out
) noexcept nogil:
    cdef Py_ssize_t i, k
    out += block.start * width
    if width <= 2:
        for k in range(width):
            for i in range(rows.start, rows.stop):
                out[i * width + k] = <result>block.scores.data[k * block.scores.stride + i]
    else:
        for i in range(rows.start, rows.stop):
            for k in range(width):
                out[i * width + k] = <result>block.scores.data[k * block.scores.stride + i]


cpdef cnp.ndarray new_predictions(Matrix X, cnp.ndarray coef, Link link):
    """Allocate the result of `predict`: float32 if both X and coef are."""
    require(X is not None and coef is not None and coef.ndim == 2)
    cdef cnp.npy_intp[2] shape = [X.rows.n_rows, _output_width(link, coef.shape[0])]
    cdef int dtype = cnp.NPY_FLOAT64
    if link >= LABEL_WINNER:
        dtype = cnp.NPY_INT64
    elif item_size(&X.rows) == sizeof(float) and cnp.PyArray_TYPE(coef) == cnp.NPY_FLOAT32:
        dtype = cnp.NPY_FLOAT32
    return cnp.PyArray_EMPTY(1 if shape[1] == 1 else 2, shape, dtype, False)


cpdef bint predict(
    Matrix X, cnp.ndarray coef, cnp.ndarray intercept, Link link, cnp.ndarray out,
    Py_ssize_t start, Py_ssize_t stop, cnp.ndarray centre=None,
) except -1:
    """Fill out[start:stop], and say whether every score was finite.

    NaN or infinity in a row reaches its score, even through a zero coefficient, so that
    answer doubles as the check of X. `centre` is as in `fused_loss`.
    """
    require(X is not None and out is not None and coef is not None and coef.ndim == 2)
    if not suits(coef, &X.rows):
        coef = np.array(coef, np.float64, order="F" if is_sparse(&X.rows) else "C")
    intercept = cnp.PyArray_FROMANY(intercept, cnp.NPY_FLOAT64, 1, 1, cnp.NPY_ARRAY_CARRAY_RO)
    cdef Model model = view_model((coef, intercept), &X.rows, False)
    cdef Py_ssize_t width = _output_width(link, model.n_outputs), i, k
    cdef int dtype = cnp.PyArray_TYPE(out)
    if dtype != cnp.NPY_FLOAT32 and dtype != cnp.NPY_FLOAT64:
        dtype = cnp.NPY_INT64
    cdef void* results = elements(out, dtype, stop * width, True)
    cdef Blocks blocks = new_blocks(X, max(model.n_outputs, width), start, stop, centre)
    cdef Block* block = &blocks.block
    blocks.attach(&model)
    cdef vec poison = splat(0), z
    cdef Range rows = Range(0, 0)
    with nogil:
        round_model(&X.rows, &model, block)
        while blocks.advance():
            compute_scores(&X.rows, &model, block, FETCH_ALL)
            for i from 0 <= i < block.count by LANES:
                for k in range(model.n_outputs):
                    z = load(block.scores.data + k * block.scores.stride + i)
                    poison = poison + (z - z)
                if link != IDENTITY:
                    _apply_link(link, block.scores.data + i, block.scores.stride, model.n_outputs)
                rows.stop = min(i + LANES, block.count)
                # Write them while L1 has their scores.
                if rows.stop < block.count and (rows.stop - rows.start) * width < TILE_SIZE:
                    continue
                if dtype == cnp.NPY_FLOAT64:
                    write_rows(block, rows, width, <double*>results)
                elif dtype == cnp.NPY_FLOAT32:
                    write_rows(block, rows, width, <float*>results)
                else:
                    write_rows(block, rows, width, <int64_t*>results)
                rows.start = rows.stop % block.count
    return total(poison) == 0


cpdef enum:
    SMALL_PRODUCT = 200_000  # multiply-adds that take less time than waking a thread


def predict_small(X, coef, intercept, Link link):
    """Predict for a small, clean ndarray in one call. Return None for anything else."""
    if not (
        cnp.PyArray_CheckExact(X) and cnp.PyArray_CheckExact(coef)
        and cnp.PyArray_CheckExact(intercept)
    ):
        return None
    cdef Matrix matrix = dense_matrix(X)
    cdef cnp.ndarray weights = coef, offsets = intercept
    if (
        matrix is None or weights.ndim != 2 or offsets.ndim != 1
        or weights.shape[1] != matrix.rows.n_features or offsets.shape[0] != weights.shape[0]
        or matrix.rows.n_rows > max(1, SMALL_PRODUCT // max(1, cnp.PyArray_SIZE(weights)))
    ):
        return None
    out = new_predictions(matrix, weights, link)
    return out if predict(matrix, weights, offsets, link, out, 0, matrix.rows.n_rows) else None
