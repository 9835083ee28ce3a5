# An 8-bit copy of dense X, for perceptrons on long rows.
#
# They wait on memory, and most rows need no update. An eighth of the bytes is enough to prove
# that; the other rows are read in full, so the model is unchanged to the last bit.
#
# A row is middle + unit * codes + error, and each output's coefficients are rounded to 16 bits.
# By Cauchy-Schwarz, the score from their integer dot is off by at most slack * |coef|.

cpdef enum:
    WIDEST_SKETCH = 1 << 17  # so that no integer dot overflows
    SKETCH_ROWS_AHEAD = 8

cdef double QUANTA_IN_NORM = 32000
cdef double NO_UNDERFLOW = 1e-140  # added to each factor of the bound


cdef struct RowCode:  # followed by the padded codes
    double middle
    double unit
    double slack


cdef struct CoefCode:  # likewise
    double norm
    double total


cdef struct Codes:
    const char* rows
    Py_ssize_t row_size
    char* coef
    Py_ssize_t coef_size


@cython.final
cdef class Sketch:
    """The coded rows of X, and a count of the visits that had to read X after all."""

    cdef Matrix X
    cdef cnp.ndarray memory  # NumPy asks for huge pages
    cdef char* rows
    cdef Py_ssize_t row_size, coef_size
    cdef public Py_ssize_t n_rows_read

    def __cinit__(self, Matrix X not None):
        require(not is_sparse(&X.rows) and X.rows.n_features <= WIDEST_SKETCH)
        self.row_size = sizeof(RowCode) + padded(X.rows.n_features)
        self.coef_size = sizeof(CoefCode) + padded(X.rows.n_features) * sizeof(int16_t)
        self.X, self.memory = X, np.empty(X.rows.n_rows * self.row_size, np.int8)
        self.rows = cnp.PyArray_BYTES(self.memory)

    def fill(self, Py_ssize_t start, Py_ssize_t stop):
        """Code a range of rows, whose values are under 1e150."""
        require_range(self.X, start, stop)
        cdef Scratch buffer = new_scratch(row_buffer_size(&self.X.rows))
        cdef Py_ssize_t i
        with nogil:
            for i in range(start, stop):
                _code_row(read_row(&self.X.rows, i, buffer.data),
                          <RowCode*>(self.rows + i * self.row_size))


cdef void _code_row(Row row, RowCode* code) noexcept nogil:
    cdef vec lows = splat(0), highs = lows, errors = lows, sizes = lows, exact, whole
    cdef double low = 0, high = 0
    cdef Py_ssize_t j
    for j from 0 <= j < row.count by LANES:
        exact = load_first(row.values + j, lanes_for(row.count - j))
        lows, highs = minimum(lows, exact), maximum(highs, exact)
    for j in range(LANES):
        low, high = min(low, lows[j]), max(high, highs[j])
    cdef double unit = (high - low) / 255 + NO_UNDERFLOW, middle = low + 128 * unit
    for j from 0 <= j < padded(row.count) by LANES:
        prefetch(row.values + j, row.count * sizeof(double))
        exact = load_first(row.values + j, lanes_for(row.count - j))
        exact = (exact - splat(middle)) * splat(1 / unit)
        whole = rounded(exact)
        store_whole(<int8_t*>(code + 1) + j, whole)
        errors = multiply_add(exact - whole, exact - whole, errors)
        sizes = sizes + magnitude(whole)
    # The row's error; the coefficients' error; and ample room for floating point's.
    code[0] = RowCode(
        middle, unit, unit * (sqrt(total(errors)) + total(sizes) / (2 * QUANTA_IN_NORM) + 0.01)
    )


cdef void code_coef(const Learner* learner, Codes codes, Py_ssize_t k) noexcept nogil:
    """Round one output's coefficients, after they have changed."""
    cdef const double* coef = learner.dense.coef + k * learner.dense.stride
    cdef CoefCode* code = <CoefCode*>(codes.coef + k * codes.coef_size)
    cdef Py_ssize_t count = learner.dense.n_columns, j
    cdef double norm = sqrt(dot(coef, coef, count)) + NO_UNDERFLOW
    cdef vec values, sums = splat(0)
    for j from 0 <= j < padded(count) by LANES:
        values = load_first(coef + j, lanes_for(count - j))
        store_whole(<int16_t*>(code + 1) + j, rounded(values * splat(QUANTA_IN_NORM / norm)))
        sums = sums + values
    code[0] = CoefCode(norm, total(sums))


cdef void code_every_coef(const Learner* learner, Codes codes) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(learner.n_outputs):
        code_coef(learner, codes, k)


cdef inline bint prove_right(
    const Learner* learner, Codes codes, Py_ssize_t k, Py_ssize_t i, double target, double* score
) noexcept nogil:
    """Estimate an output's score for row i. Say whether it is right, whatever the codes lost."""
    cdef const RowCode* row = <const RowCode*>(codes.rows + i * codes.row_size)
    cdef const CoefCode* coef = <const CoefCode*>(codes.coef + k * codes.coef_size)
    cdef int32_t quanta = 0
    cdef Py_ssize_t j
    for j in range(padded(learner.dense.n_columns)):
        quanta += (<const int8_t*>(row + 1))[j] * (<const int16_t*>(coef + 1))[j]
    score[0] = score_of(
        learner, k, row.middle * coef.total + row.unit * (coef.norm / QUANTA_IN_NORM) * quanta
    )
    cdef double bound = learner.clock.scale * row.slack * coef.norm
    return side_of(learner, k, target) * score[0] > bound
