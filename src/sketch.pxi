# A 16-bit copy of dense X, for a lone perceptron on long rows.
#
# Its one thread waits on memory, and most rows need no update. A quarter of the bytes is enough
# to prove that; the other rows are read in full, so the model is unchanged to the last bit.
# Each sketched row is padded integers, then the double that they count in.

cdef inline Py_ssize_t sketch_width(const Rows* X) noexcept nogil:
    return padded(X.n_features) + sizeof(double) // sizeof(int16_t)


cdef inline const int16_t* sketched_row(
    const int16_t* sketch, const Rows* X, Py_ssize_t i
) noexcept nogil:
    return sketch + i * sketch_width(X)


def new_sketch(Matrix X not None):
    """Allocate the sketch of X."""
    return np.empty((X.rows.n_rows, sketch_width(&X.rows)), np.int16)


def fill_sketch(Matrix X, cnp.ndarray sketch not None, Py_ssize_t start, Py_ssize_t stop):
    """Sketch a range of rows, whose values are finite."""
    require_range(X, start, stop)
    require(X.rows.layout != CSR)
    cdef Py_ssize_t width = sketch_width(&X.rows), length = padded(X.rows.n_features), i, j
    cdef int16_t* out = <int16_t*>elements(sketch, cnp.NPY_INT16, stop * width, True)
    cdef Scratch buffer = new_scratch(row_buffer_size(&X.rows))
    cdef double unit, per_unit
    cdef Row row
    with nogil:
        for i in range(start, stop):
            row = read_row(&X.rows, i, buffer.data)
            unit = max(largest_of(row.values, row.count) / 32000, 1e-300)
            per_unit = 1 / unit
            for j in range(row.count):
                out[i * width + j] = <int16_t>(row.values[j] * per_unit)
            for j in range(row.count, length):
                out[i * width + j] = 0
            memcpy(out + i * width + length, &unit, sizeof(double))


cdef inline bint is_surely_right(
    const Learner* learner, const int16_t* row, double target, Fetch fetch
) noexcept nogil:
    """Each value is off by under one unit, so the score is off by under unit * sum |coef|."""
    cdef double unit
    memcpy(&unit, row + padded(learner.n_features), sizeof(double))
    unit *= learner.clock[<int>SCALE]
    cdef double score = unit * fetching_dot(row, learner.coef.data, learner.n_features, &fetch)
    finish_fetch(&fetch)
    score += field(learner, INTERCEPT)[0]
    if field(learner, POSITIVE_CLASS)[0] != target:
        score = -score
    return 1.01 * unit * field(learner, ABSOLUTE_NORM)[0] < score < INFINITY
