# A copy of X's rows that have weight, a column at a time, and then a column of ones.
#
# A column has the form of a `Row`. One that is mostly zeros is sparse. The others are dense, padded
# with zeros, and may be centred.

@cython.final
cdef class Transpose:
    """Made by `transpose`."""

    cdef Row* lines
    cdef Py_ssize_t width, n_rows, stride
    cdef double* centre  # what was taken from each
    cdef double* sizes  # each one's largest |value|, or NaN if X is not finite
    cdef Scratch heads, entries


cdef void _count_entries(
    const Rows* X, const double* weights, Row* lines, double* buffer
) noexcept nogil:
    cdef Py_ssize_t i, entry
    cdef Row row
    for i in range(X.n_rows):
        if weights == NULL or weights[i]:
            row = read_row(X, i, buffer)
            for entry in range(row.count):
                lines[row.columns[entry]].count += 1


cdef double _fill_columns(
    const Rows* X, const double* weights, Row* lines, double* buffer
) noexcept nogil:
    """Return zero, or NaN if a row that is left out is not finite."""
    cdef Py_ssize_t n_kept = 0, i, entry
    cdef double poison = 0
    cdef Row* line
    cdef Row row
    for i in range(X.n_rows):
        row = read_row(X, i, buffer)
        if weights != NULL and not weights[i]:
            poison += 0 * largest_of(row.values, row.count)
            continue
        for entry in range(row.count):
            line = lines + (entry if row.columns == NULL else row.columns[entry])
            if line.columns == NULL:
                (<double*>line.values)[n_kept] += row.values[entry]
            elif line.count and line.columns[line.count - 1] == n_kept:  # it is stored twice
                (<double*>line.values)[line.count - 1] += row.values[entry]
            else:
                (<double*>line.values)[line.count] = row.values[entry]
                (<int32_t*>line.columns)[line.count] = n_kept
                line.count += 1
        n_kept += 1
    return poison


cdef double _centre_column(double* values, Py_ssize_t count) noexcept nogil:
    """Subtract the mean and return it. A constant column becomes exactly zero."""
    cdef vec sums = splat(0)
    cdef Py_ssize_t i
    for i in range(count // LANES):
        sums = sums + (load(values + i * LANES) - splat(values[0]))
    cdef double mean = values[0] + total(sums) / count
    for i in range(count):
        values[i] -= mean
    return mean


def transpose(Matrix X not None, cnp.ndarray weights, bint is_centred):
    """Copy X."""
    cdef const Rows* rows = &X.rows
    cdef const double* s = doubles(weights, rows.n_rows)
    cdef Transpose copy = Transpose.__new__(Transpose)
    cdef Py_ssize_t width = rows.n_features + 1, size = 0, n_rows = 0, i, j
    for i in range(rows.n_rows):
        n_rows += s == NULL or s[i] != 0
    require(0 < n_rows <= INT32_MAX)
    copy.width, copy.n_rows, copy.stride = width, n_rows, padded(n_rows) | 8
    copy.heads = new_scratch((2 + sizeof(Row) // sizeof(double)) * width)
    copy.centre, copy.sizes = copy.heads.data, copy.heads.data + width
    cdef Row* lines = <Row*>(copy.sizes + width)
    cdef Scratch buffer = new_scratch(row_buffer_size(rows))
    copy.lines = lines
    with nogil:
        for j in range(width):
            lines[j] = Row(NULL, NULL, 0 if is_sparse(rows) and j < width - 1 else n_rows)
        if is_sparse(rows):
            _count_entries(rows, s, lines, buffer.data)
        for j in range(width):
            size += copy.stride if 2 * lines[j].count > n_rows else (3 * lines[j].count + 1) // 2
    copy.entries = new_scratch(size)
    cdef double* values = copy.entries.data
    cdef double poison
    with nogil:
        for j in range(width):  # the dense ones come first, so that they are aligned
            if 2 * lines[j].count > n_rows:
                clear(values, copy.stride)
                lines[j] = Row(values, NULL, n_rows)
                values += copy.stride
        for j in range(width):
            if lines[j].values == NULL:
                size = lines[j].count
                lines[j] = Row(values, <int32_t*>(values + size), 0)
                values += (3 * size + 1) // 2
        poison = _fill_columns(rows, s, lines, buffer.data)
        for i in range(n_rows):
            (<double*>lines[width - 1].values)[i] = 1
        for j in range(width):
            copy.centre[j] = 0
            if is_centred and lines[j].columns == NULL and j < width - 1:
                copy.centre[j] = _centre_column(<double*>lines[j].values, n_rows)
            copy.sizes[j] = largest_of(lines[j].values, lines[j].count) + poison
    return copy


cdef inline double column_dot(Row column, const double* vector) noexcept nogil:
    if column.columns == NULL:
        return dot(column.values, vector, whole_vectors(column.count))
    cdef double even = 0, odd = 0  # or each addition would wait for the last
    cdef Py_ssize_t entry = column.count % 2
    if entry:
        even = column.values[0] * vector[column.columns[0]]
    while entry < column.count:
        odd += column.values[entry] * vector[column.columns[entry]]
        even += column.values[entry + 1] * vector[column.columns[entry + 1]]
        entry += 2
    return even + odd


cdef inline void add_column(double* vector, double scale, Row column) noexcept nogil:
    cdef Py_ssize_t entry
    if not scale:
        return
    if column.columns == NULL:
        add_scaled(vector, scale, column.values, whole_vectors(column.count))
        return
    for entry in range(column.count):
        vector[column.columns[entry]] += scale * column.values[entry]
