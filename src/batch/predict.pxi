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


cdef inline void _write_as(
    int dtype, const Block* block, Range rows, Py_ssize_t width, void* out
) noexcept nogil:
    if dtype == cnp.NPY_FLOAT64:
        write_rows(block, rows, width, <double*>out)
    elif dtype == cnp.NPY_FLOAT32:
        write_rows(block, rows, width, <float*>out)
    else:
        write_rows(block, rows, width, <int64_t*>out)


cdef cnp.ndarray _new_output(const Rows* X, Py_ssize_t n_outputs, bint is_single, Link link):
    cdef cnp.npy_intp[2] shape = [X.n_rows, _output_width(link, n_outputs)]
    cdef int dtype = cnp.NPY_FLOAT64
    if link >= LABEL_WINNER:
        dtype = cnp.NPY_INT64
    elif item_size(X) == sizeof(float) and is_single:
        dtype = cnp.NPY_FLOAT32
    return cnp.PyArray_EMPTY(1 if shape[1] == 1 else 2, shape, dtype, False)


cpdef cnp.ndarray new_predictions(Matrix X, cnp.ndarray coef, Link link):
    """Allocate the result of `predict`: float32 if both X and coef are."""
    require(X is not None and coef is not None and coef.ndim == 2)
    return _new_output(&X.rows, coef.shape[0], cnp.PyArray_TYPE(coef) == cnp.NPY_FLOAT32, link)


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
                _write_as(dtype, block, rows, width, results)
                rows.start = rows.stop % block.count
    return total(poison) == 0


cpdef enum:
    SMALL_PRODUCT = 200_000  # multiply-adds that take less time than waking a thread
    LONE_FEATURES = 1024  # a lone row of up to so many, and so many outputs, is scored on the stack
    LONE_OUTPUTS = 64


cdef object predict_lone(
    const Rows* X, const Rows* coef, const Rows* intercept, Link link, classes
):
    """Do as `predict_small` for one row, in a fifth of the time that `predict` takes to set up."""
    cdef double[LONE_FEATURES + PADDING] row_buffer, coef_buffer
    cdef double[LONE_OUTPUTS * LANES] scores
    cdef const double* x = dense_values(X, 0, row_buffer)
    cdef Py_ssize_t n_outputs = coef.n_rows, width = _output_width(link, n_outputs), k
    cdef double score
    for k in range(n_outputs):
        score = dot(x, dense_values(coef, k, coef_buffer), X.n_features)
        score += dense_values(intercept, k, coef_buffer)[0]
        if not fabs(score) < INFINITY:
            return None
        store(scores + k * LANES, splat(score))
    if link != IDENTITY:
        _apply_link(link, scores, LANES, n_outputs)
    cdef Block block
    block.start, block.scores = 0, Table(&scores[0], LANES)
    cdef cnp.ndarray out = _new_output(X, n_outputs, item_size(coef) == sizeof(float), link)
    _write_as(cnp.PyArray_TYPE(out), &block, Range(0, 1), width, cnp.PyArray_DATA(out))
    return out if classes is None else _named(<cnp.ndarray?>classes, out)


cdef cnp.ndarray _named(cnp.ndarray classes, cnp.ndarray winners):
    """classes.take(winners), whose set-up costs as much as a lone row's score."""
    cdef int64_t winner = (<int64_t*>cnp.PyArray_DATA(winners))[0]
    if (
        winners.ndim > 1 or winners.shape[0] > 1 or classes.ndim != 1 or winner >= classes.shape[0]
        or not (cnp.PyArray_ISNUMBER(classes) and cnp.PyArray_ISNOTSWAPPED(classes))
    ):
        return classes.take(winners)
    cdef cnp.ndarray out = cnp.PyArray_EMPTY(1, winners.shape, cnp.PyArray_TYPE(classes), False)
    memcpy(cnp.PyArray_DATA(out), cnp.PyArray_GETPTR1(classes, winner), cnp.PyArray_ITEMSIZE(out))
    return out


cpdef predict_small(X, coef, intercept, Link link, classes=None):
    """Predict for a small, clean ndarray in one call. Return None for anything else.

    Winners are returned as elements of `classes`, if those are given.
    """
    if not (
        cnp.PyArray_CheckExact(X) and cnp.PyArray_CheckExact(coef)
        and cnp.PyArray_CheckExact(intercept)
    ):
        return None
    cdef cnp.ndarray weights = coef, offsets = intercept
    if weights.ndim == 1:  # a regressor's
        weights = weights[None]
    cdef Matrix matrix = dense_matrix(X), model = dense_matrix(weights)
    if (
        matrix is None or weights.ndim != 2 or offsets.ndim != 1
        or weights.shape[1] != matrix.rows.n_features or offsets.shape[0] != weights.shape[0]
        or matrix.rows.n_rows > max(1, SMALL_PRODUCT // max(1, count_elements(weights)))
    ):
        return None
    cdef bint is_single = cnp.PyArray_TYPE(offsets) == cnp.NPY_FLOAT32
    cdef Rows column
    if (
        matrix.rows.n_rows == 1 and model is not None and cnp.PyArray_ISCARRAY_RO(offsets)
        and (is_single or cnp.PyArray_TYPE(offsets) == cnp.NPY_FLOAT64)
        and weights.shape[0] <= LONE_OUTPUTS and weights.shape[1] <= LONE_FEATURES
    ):
        column = float_rows(cnp.PyArray_DATA(offsets), weights.shape[0], 1, 1, is_single)
        return predict_lone(&matrix.rows, &model.rows, &column, link, classes)
    out = new_predictions(matrix, weights, link)
    if not predict(matrix, weights, offsets, link, out, 0, matrix.rows.n_rows):
        return None
    return out if classes is None else _named(<cnp.ndarray?>classes, out)
