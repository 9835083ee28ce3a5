# Dual coordinate ascent (Shalev-Shwartz and Zhang, 2013), in float32; see docs/solver.md.
#
# Each row holds probabilities, its duals, as their residuals from its labels. The model is always
# the one that they imply. Columns are scaled so that every ridge is one, and the last is constant.

cdef struct Shrinkage:
    # A column with L1 or bounds has its sums of -weight * residual * x apart from its coefficients.
    float* sums  # like the coefficients; NULL if there is no such column
    const uint8_t* is_limited
    const double* lassos
    const double* lowers
    const double* uppers


cdef inline float shrunk(Shrinkage shrinkage, Py_ssize_t j, float sums) noexcept nogil:
    return <float>bounded(soft_threshold(sums, shrinkage.lassos[j]),
                          Limits(0, shrinkage.lowers[j], shrinkage.uppers[j]))


@cython.final
cdef class DualState:
    """`response` is (kind of loss, targets, weights, offsets, class weights), on all X's rows.

    `limits` is None, or has the lines of lassos, lower and upper bounds, before scaling.
    """

    cdef Matrix X
    cdef tuple kept  # the arrays that it points into
    cdef bint is_dense  # the copy of X will be
    cdef Loss kind
    cdef const void* targets
    # Of several classes, or NULL. The targets are then each row's likeliest, which anchors a step.
    cdef const double* shares
    cdef const double* weights
    cdef const double* offsets
    cdef const double* class_weights
    cdef const double* scales
    cdef Py_ssize_t scale_step  # 0 if all X's columns have the first, which spares a gather
    cdef Py_ssize_t n_outputs
    cdef Py_ssize_t width  # of a line of several outputs, which is whole vectors
    cdef Py_ssize_t stride  # of a line of coefficients: a sparse column's, or a dense class's
    cdef float* table
    cdef float* coef
    cdef Shrinkage shrinkage
    # Views, of shapes (n_rows, n_outputs) and (n_features + 1, n_outputs).
    cdef readonly cnp.ndarray residuals, coefficients, sums

    def __cinit__(
        self, Matrix X not None, tuple response not None, Py_ssize_t n_outputs,
        cnp.ndarray scales not None, cnp.ndarray limits, bint is_dense,
    ):
        cdef Py_ssize_t n_rows = X.rows.n_rows, count = X.rows.n_features + 1
        self.X, self.kind, self.n_outputs, self.is_dense = X, response[0], n_outputs, is_dense
        require(is_cross_entropy(self.kind) and response[1] is not None and n_outputs > 0)
        if has_class_shares(self.kind, n_outputs):
            self.shares = <double*>view_targets(self.kind, response[1], n_rows, n_outputs)
            self.kind, labels = CROSS_ENTROPY, response[1].argmax(axis=1).astype(np.int32)
            response = self.kind, labels, *response[2:], response[1]
        require((n_outputs > 1 and self.kind == CROSS_ENTROPY) if is_dense else is_sparse(&X.rows))
        require(n_rows < INT32_MAX and count < INT32_MAX - SLICE_ROWS)
        self.targets = elements(response[1], target_type(self.kind), n_rows, False)
        self.weights, self.offsets = doubles(response[2], n_rows), doubles(response[3], n_rows)
        self.class_weights = doubles(response[4], 2 * n_outputs)
        self.scales = doubles(scales, count)
        if self.kind == LABELS:
            require(self.class_weights != NULL and 1 < n_outputs <= MOST_LABELS)
        elif n_outputs > 1:
            require(0 <= response[1].min() and response[1].max() < n_outputs)
        self.width = 1 if n_outputs == 1 else (n_outputs - 1 | 2 * LANES - 1) + 1
        self.stride = padded(count) | PADDING if is_dense else self.width
        self.residuals = aligned_zeros(n_rows + 1, self.width)[:n_rows, :n_outputs]
        self.coefficients = self.sums = self._new_coefficients()
        self.table = <float*>cnp.PyArray_DATA(self.residuals)
        self.coef = <float*>cnp.PyArray_DATA(self.coefficients)
        self.kept, self.scale_step = (response, scales), bool(np.ptp(scales[:max(1, count - 1)]))
        if limits is not None:
            self._set_limits(limits[0] * scales, limits[1] / scales, limits[2] / scales)

    cdef _new_coefficients(self):
        cdef Py_ssize_t count = self.X.rows.n_features + 1
        if not self.is_dense:  # the padding of a slice has columns of its own
            return aligned_zeros(count + SLICE_ROWS, self.stride)[:count, :self.n_outputs]
        return aligned_zeros(self.n_outputs, self.stride).T[:count]

    cdef int _set_limits(self, lassos, lowers, uppers) except -1:
        cdef Py_ssize_t count = len(self.coefficients)
        is_limited = np.zeros(count + SLICE_ROWS, np.uint8)
        is_limited[:count] = (lassos > 0) | (lowers > -INFINITY) | (uppers < INFINITY)
        self.sums = self._new_coefficients()
        self.kept += is_limited, lassos, lowers, uppers
        self.shrinkage = Shrinkage(
            <float*>cnp.PyArray_DATA(self.sums), <uint8_t*>cnp.PyArray_DATA(is_limited),
            doubles(lassos, count), doubles(lowers, count), doubles(uppers, count),
        )
        self.apply_limits()
        return 0

    def apply_limits(self):
        """Bring the limited columns' coefficients up to date with their sums."""
        cdef Py_ssize_t count = len(self.sums), j, k, at
        cdef Py_ssize_t by_column = self.sums.strides[0] // sizeof(float)
        cdef Py_ssize_t by_output = self.sums.strides[1] // sizeof(float)
        if self.shrinkage.sums == NULL:
            return
        for j in range(count):
            if self.shrinkage.is_limited[j]:
                for k in range(self.n_outputs):
                    at = j * by_column + k * by_output
                    self.coef[at] = shrunk(self.shrinkage, j, self.shrinkage.sums[at])

    cdef inline double weight_of(self, Py_ssize_t row) noexcept nogil:
        return 1 if self.weights == NULL else self.weights[row]

    cdef inline Py_ssize_t label_of(self, Py_ssize_t row) noexcept nogil:
        return (<const int32_t*>self.targets)[row]

    cdef inline const double* shares_of(self, Py_ssize_t row) noexcept nogil:
        if self.shares == NULL:
            return NULL
        return self.shares + row * self.n_outputs

    cdef inline double target_of(self, Py_ssize_t row) noexcept nogil:
        return (<const double*>self.targets)[row] if self.kind == SHARES else self.label_of(row)


cdef inline vec plus_shares(
    const float* residuals, const double* shares, Py_ssize_t k, Py_ssize_t count
) noexcept nogil:
    """A vector of a row's duals. With no shares, that of its label lacks a one."""
    if shares == NULL:
        return load(residuals + k)
    return maximum(load(residuals + k) + load_first(shares + k, lanes_for(count - k)), splat(0))


cdef cnp.ndarray aligned_zeros(Py_ssize_t n_lines, Py_ssize_t length):
    """Return a float32 table that starts on a cache line."""
    cdef cnp.ndarray flat = np.zeros(n_lines * length + PADDING, np.float32)
    cdef Py_ssize_t first = -<size_t>cnp.PyArray_DATA(flat) % CACHE_LINE // sizeof(float)
    return flat[first:first + n_lines * length].reshape(n_lines, length)


def squared_lengths(
    Matrix X not None, cnp.ndarray rows not None, cnp.ndarray centre, cnp.ndarray ridges not None
):
    """Return (x - centre)**2 @ (1 / ridges) for some rows. One ridge may serve all."""
    cdef const int64_t* numbers = row_numbers(X, rows)
    cdef Py_ssize_t step = ridges.size > 1, i, entry, j
    cdef const double* own = doubles(ridges, X.rows.n_features if step else 1)
    cdef const float* middle = <float*>elements(centre, cnp.NPY_FLOAT32, X.rows.n_features, False)
    cdef Scratch buffer = new_scratch(row_buffer_size(&X.rows))
    lengths = np.zeros(rows.size)
    cdef double* out = writable_doubles(lengths, 0)
    cdef double value, length
    cdef Row row
    for i in range(rows.size):
        row, length = read_row(&X.rows, numbers[i], buffer.data), 0
        for entry in range(row.count):
            j = entry if row.columns == NULL else row.columns[entry]
            value = row.values[entry] - (0 if middle == NULL else middle[j])
            length += value * value / own[j * step]
        out[i] = length
    return lengths
