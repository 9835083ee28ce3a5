# The activations on plain arrays of float32 or float64.

cpdef enum Function:
    SIGMOID_OF
    SIGMOID_DERIVATIVE_OF
    SOFTPLUS_OF
    LOGSUMEXP_OF
    SOFTMAX_OF
    LOG_SOFTMAX_OF


cdef inline vec _elementwise(Function function, vec z) noexcept nogil:
    if function == SIGMOID_OF:
        return sigmoid(z)
    return softplus(z) if function == SOFTPLUS_OF else sigmoid_derivative(z)


cdef inline void _store_some(item* out, vec values, int count) noexcept nogil:
    cdef int lane
    if count == LANES:
        store(out, values)
    else:
        for lane in range(count):
            out[lane] = <item>values[lane]


cdef void _map(Function function, const item* z, item* out, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t j
    for j from 0 <= j < count by LANES:
        _store_some(out + j, _elementwise(function, load_first(z + j, lanes_for(count - j))),
                    lanes_for(count - j))


cpdef enum:
    LONG_LINE = 64  # from this length on, vectors run along a line instead of across lines


cdef bint _map_short_lines(
    Function function, const item* z, item* out, Py_ssize_t n_lines, Py_ssize_t length
) noexcept nogil:
    cdef double[LONG_LINE * LANES] tile
    cdef vec poison = splat(0), highest
    cdef Py_ssize_t first, k
    cdef int count, lane
    for first from 0 <= first < n_lines by LANES:
        count = lanes_for(n_lines - first)
        for lane in range(LANES):
            for k in range(length):
                tile[k * LANES + lane] = z[(first + min(lane, count - 1)) * length + k]
        highest = highest_score(tile, LANES, length)
        poison = poison + (highest - highest)
        if function == LOGSUMEXP_OF:
            _store_some(out + first, highest + log_mass(tile, LANES, length, highest), count)
            continue
        if function == SOFTMAX_OF:
            softmax(tile, LANES, length)
        else:
            log_softmax(tile, LANES, length)
        for lane in range(count):
            for k in range(length):
                out[(first + lane) * length + k] = <item>tile[k * LANES + lane]
    return total(poison) == 0


cdef bint _map_long_line(
    Function function, const item* z, item* out, Py_ssize_t length, double* line
) noexcept nogil:
    cdef Py_ssize_t n_vectors = whole_vectors(length) // LANES, j
    widen_line(z, length, 1, line)
    for j in range(length, n_vectors * LANES):
        line[j] = -INFINITY
    cdef vec lanes = highest_score(line, LANES, n_vectors), values
    cdef double highest = lanes[0]
    for j in range(1, LANES):
        highest = max(highest, lanes[j])
    cdef Mass mass = mass_below(line, LANES, n_vectors, splat(highest))
    cdef double rest = total(mass.lower) + (total(mass.ties) - 1)
    cdef vec excess = log1p_nonnegative(splat(rest))
    if function == LOGSUMEXP_OF:
        out[0] = <item>(highest + excess[0])
    else:
        for j from 0 <= j < length by LANES:
            values = load(line + j) - splat(highest)
            if function == SOFTMAX_OF:
                values = exp_nonpositive(values) * splat(1 / (1 + rest))
            else:
                values = values - excess
            _store_some(out + j, values, lanes_for(length - j))
    return fabs(highest) < INFINITY


cdef bint _map_lines(
    Function function, const item* z, item* out, Py_ssize_t n_lines, Py_ssize_t length,
    double* line,
) noexcept nogil:
    cdef Py_ssize_t width = 1 if function == LOGSUMEXP_OF else length, i
    cdef bint finite = True
    if function < LOGSUMEXP_OF:
        _map(function, z, out, n_lines * length)
        return True
    if length < LONG_LINE:
        return _map_short_lines(function, z, out, n_lines, length)
    for i in range(n_lines):
        finite &= _map_long_line(function, z + i * length, out + i * width, length, line)
    return finite


def map_lines(
    Function function, cnp.ndarray z not None, cnp.ndarray out not None, Py_ssize_t start,
    Py_ssize_t stop,
):
    """Apply a function to rows start:stop of z. Say whether every row's maximum was finite."""
    require(0 <= start <= stop and z.ndim == 2 and z.shape[1] > 0)
    cdef Py_ssize_t length = z.shape[1], width = 1 if function == LOGSUMEXP_OF else length
    cdef int dtype = cnp.NPY_FLOAT32 if cnp.PyArray_TYPE(z) == cnp.NPY_FLOAT32 else cnp.NPY_FLOAT64
    cdef void* source = elements(z, dtype, stop * length, False)
    cdef void* results = elements(out, dtype, stop * width, True)
    cdef Scratch line = new_scratch(padded(length))
    cdef bint finite
    with nogil:
        if dtype == cnp.NPY_FLOAT32:
            finite = _map_lines(function, <float*>source + start * length,
                                <float*>results + start * width, stop - start, length, line.data)
        else:
            finite = _map_lines(function, <double*>source + start * length,
                                <double*>results + start * width, stop - start, length, line.data)
    return finite
