# The scales on which `standardize` makes the penalty act.

cdef inline double column_scale(double mean, double spread) noexcept nogil:
    """What `standardize` multiplies a coefficient by. A few roundings leave a column constant."""
    return 1 if spread <= 8 * DBL_EPSILON * fabs(mean) else spread


def column_scales(cnp.ndarray means not None, cnp.ndarray spreads not None):
    """Return each `column_scale`."""
    cdef Py_ssize_t count = means.size, j
    scales = np.empty(count)
    cdef const double* mean = doubles(means, count)
    cdef const double* spread = doubles(spreads, count)
    cdef double* out = writable_doubles(scales, count)
    for j in range(count):
        out[j] = column_scale(mean[j], spread[j])
    return scales


cdef double _scale_of(
    const Copy* X, const double* weights, Py_ssize_t j, double whole, Py_ssize_t pivot
) noexcept nogil:
    """One column's. `pivot` is the heaviest row, about which a dense column keeps its digits."""
    cdef Row column = X.columns[j]
    cdef double origin = column.values[pivot] if column.columns == NULL else 0
    cdef double first = 0, second = 0, weight, deviation
    cdef Py_ssize_t entry
    for entry in range(column.count):
        weight = weights[entry if column.columns == NULL else column.columns[entry]]
        deviation = column.values[entry] - origin
        first, second = first + weight * deviation, second + weight * deviation * deviation
    cdef double spread = sqrt(max(second / whole - (first / whole) ** 2, 0))
    return column_scale(X.centre[j] + origin + first / whole, spread) + 0 * second


cdef void measure_columns(
    const Copy* X, const double* weights, const uint8_t* is_scaled, double* out
) noexcept nogil:
    """Write the scale of each of a copy's columns, or one for any that `is_scaled` leaves out.

    It is NaN if the column's squares are not finite.
    """
    cdef Py_ssize_t pivot = 0, i, j
    cdef double whole = 0
    for i in range(X.n_rows):
        whole += weights[i]
        pivot = i if weights[i] > weights[pivot] else pivot
    for j in range(X.width - 1):
        out[j] = 1
        if is_scaled == NULL or is_scaled[X.column_numbers[j]]:
            out[j] = _scale_of(X, weights, j, whole, pivot)


def copied_scales(Transpose copy not None, cnp.ndarray weights):
    """Return `measure_columns` of a dense copy, under the weights with which it was made."""
    cdef const Copy* X = &copy.X
    require(X.n_rows > 0 and X.n_sparse == 0)
    cdef const double* given = doubles(weights, copy.n_given)
    cdef Scratch own = new_scratch(X.n_rows)
    cdef Py_ssize_t i
    for i in range(X.n_rows):
        own.data[i] = 1 if given == NULL else given[X.row_numbers[i]]
    scales = np.empty(X.width - 1)
    measure_columns(X, own.data, NULL, writable_doubles(scales, 0))
    return scales
