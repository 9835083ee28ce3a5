# Gradients and steps in coordinates whose columns are centred through the intercept.

cdef inline void _subtract_mean(double* values, Py_ssize_t count) noexcept nogil:
    cdef vec mean = splat(0)
    cdef Py_ssize_t k
    for k from 0 <= k < count by LANES:
        mean = mean + load_first(values + k, lanes_for(count - k))
    mean = splat(-total(mean) / count)
    for k from 0 <= k < count by LANES:
        add_first(values + k, mean, lanes_for(count - k))


def solve_centred_diagonal(
    cnp.ndarray out not None, cnp.ndarray gradient not None, cnp.ndarray residual not None,
    cnp.ndarray means not None, cnp.ndarray inverses not None, Py_ssize_t start, Py_ssize_t stop,
):
    """out = (gradient - means * residual) * inverses, on features start:stop.

    `residual` has one value per output, and the others one row per feature. Return the sums
    of means * out over those features.
    """
    cdef Py_ssize_t n_outputs = cnp.PyArray_SIZE(residual), period = LANES * n_outputs
    cdef Py_ssize_t end = stop * n_outputs, first = start * n_outputs, j
    require(0 <= start <= stop)
    cdef double* step = writable_doubles(out, end)
    cdef const double* g = doubles(gradient, end)
    cdef const double* mean = doubles(means, end)
    cdef const double* inverse = doubles(inverses, end)
    cdef const double* per_output = doubles(residual, n_outputs)
    result = np.zeros(n_outputs)
    cdef double* coupling = writable_doubles(result, n_outputs)
    # LANES features fill whole vectors, whatever the number of outputs.
    cdef Scratch scratch = new_scratch(2 * period)
    cdef double* repeated = scratch.data
    cdef double* sums = repeated + period
    cdef vec centre, value
    cdef int count
    with nogil:
        for j in range(period):
            repeated[j], sums[j] = per_output[j % n_outputs], 0
        while first < end:
            for j from 0 <= j < min(period, end - first) by LANES:
                count = lanes_for(end - first - j)
                centre = load_first(mean + first + j, count)
                value = load_first(inverse + first + j, count) * (
                    load_first(g + first + j, count) - centre * load(repeated + j)
                )
                store_first(step + first + j, value, count)
                add_to(sums + j, centre * value)
            first += period
        for j in range(period):
            coupling[j % n_outputs] += sums[j]
    return result


def project_rows(
    cnp.ndarray table not None, cnp.ndarray is_held, cnp.ndarray centre not None, bint is_step,
    Py_ssize_t start, Py_ssize_t stop,
):
    """Project features start:stop of a step, or do the transpose to a gradient, in place.

    In coordinates less `centre`, entries that are held become zero. A feature with none, and
    several outputs, is centred on their mean. Return what a step's intercepts are to gain.
    """
    require(table.ndim == 2 and 0 <= start <= stop < len(table))
    cdef Py_ssize_t n_outputs = table.shape[1], j, k
    cdef double* values = writable_doubles(table, 0)
    cdef const double* last = values + cnp.PyArray_SIZE(table) - n_outputs
    cdef const uint8_t* held = <uint8_t*>elements(is_held, cnp.NPY_BOOL, stop * n_outputs, False)
    cdef const double* middle = doubles(centre, stop)
    shifts = np.zeros(n_outputs)
    cdef double* shift = writable_doubles(shifts, n_outputs)
    cdef double* row
    cdef uint8_t has_held
    with nogil:
        for j in range(start, stop):
            row, has_held = values + j * n_outputs, False
            if held != NULL:
                for k in range(n_outputs):
                    has_held |= held[j * n_outputs + k]
            if has_held:
                for k in range(n_outputs):
                    if held[j * n_outputs + k]:
                        shift[k] += middle[j] * row[k]
                        row[k] = 0 if is_step else middle[j] * last[k]
            elif n_outputs > 1:
                _subtract_mean(row, n_outputs)
    return shifts
