# Copies of X against its grain, several times faster than NumPy's and SciPy's general indexing.

cpdef enum:
    COPY_ROWS = 128  # a long run from each column, whose copy stays in L2


cdef inline void _copy_rows(
    const Rows* X, const stored* x, const int64_t* numbers, Py_ssize_t count, stored* out
) noexcept nogil:
    cdef Py_ssize_t n_features = X.n_features, stride = X.stride, first, i, j
    cdef int width = CACHE_LINE // sizeof(stored)
    for first from 0 <= first < n_features by width:
        for i in range(count):
            prefetch(out + i * n_features + first, 2 * CACHE_LINE)
            if i == 0 or numbers[i] // width != numbers[i - 1] // width:
                for j in range(first + width, first + 2 * width):
                    prefetch(x, (j * stride + numbers[i]) * sizeof(stored))
            for j in range(first, min(first + width, n_features)):
                out[i * n_features + j] = x[j * stride + numbers[i]]


def take_rows(
    Matrix X not None, cnp.ndarray rows not None, cnp.ndarray out not None, Py_ssize_t start,
    Py_ssize_t stop,
):
    """out[start:stop] = X[rows[start:stop]], from Fortran order to C order"""
    require(X.rows.layout == COLUMN_MAJOR and 0 <= start <= stop <= cnp.PyArray_SIZE(rows))
    cdef const Rows* source = &X.rows
    cdef const int64_t* numbers = row_numbers(X, rows[start:stop])
    cdef void* data = elements(out, cnp.PyArray_TYPE(X.arrays), stop * source.n_features, True)
    cdef Py_ssize_t i, count, size = item_size(source)
    cdef void* to
    with nogil:
        for i from 0 <= i < stop - start by <int>COPY_ROWS:
            count = min(stop - start - i, <Py_ssize_t>COPY_ROWS)
            to = <char*>data + (start + i) * source.n_features * size
            if size == 8:
                _copy_rows(source, <double*>source.values, numbers + i, count, <double*>to)
            elif size == 4:
                _copy_rows(source, <float*>source.values, numbers + i, count, <float*>to)
            elif size == 2:
                _copy_rows(source, <uint16_t*>source.values, numbers + i, count, <uint16_t*>to)
            else:
                _copy_rows(source, <uint8_t*>source.values, numbers + i, count, <uint8_t*>to)


def take_sparse_rows(
    Matrix X not None, cnp.ndarray rows not None, tuple out not None, Py_ssize_t start,
    Py_ssize_t stop,
):
    """The same in CSR. `out` has values and columns of X's types, and its int64 offsets are set."""
    require(X.rows.layout == CSR and X.rows.numbers == NULL)
    require(0 <= start <= stop <= cnp.PyArray_SIZE(rows) and not any([a is None for a in out]))
    cdef const Rows* source = &X.rows
    cdef const int64_t* numbers = row_numbers(X, rows[start:stop])
    cdef const int64_t* offsets = int64s(out[2], stop + 1) + start
    cdef Py_ssize_t count = stop - start, size = item_size(source), i, first, length
    cdef Py_ssize_t index_size = 8 if source.wide else 4, end = offsets[count]
    cdef char* values = <char*>elements(out[0], cnp.PyArray_TYPE(X.arrays[0]), end, True)
    cdef char* columns = <char*>elements(out[1], cnp.PyArray_TYPE(X.arrays[1]), end, True)
    require(offsets[0] >= 0)
    for i in range(count):
        length = row_offset(source, numbers[i] + 1) - row_offset(source, numbers[i])
        require(offsets[i + 1] - offsets[i] == length)
    with nogil:
        for i in range(count):
            prefetch_row(source, numbers[min(i + 8, count - 1)])
            first, length = row_offset(source, numbers[i]), offsets[i + 1] - offsets[i]
            memcpy(values + offsets[i] * size, <char*>source.values + first * size, length * size)
            memcpy(columns + offsets[i] * index_size, <char*>source.columns + first * index_size,
                   length * index_size)


def used_columns(Matrix X not None):
    """Return a mask of those that have stored entries."""
    require(X.rows.layout == CSR and X.rows.numbers == NULL)
    mask = np.zeros(X.rows.n_features, bool)
    cdef uint8_t* is_used = <uint8_t*>elements(mask, cnp.NPY_BOOL, 0, True)
    cdef Rows rows = X.rows
    cdef Py_ssize_t count = X.n_entries, entry
    with nogil:
        for entry in range(count):
            is_used[column_at(&rows, entry)] = True
    return mask


cdef inline void _keep_entries(
    const Rows* X, const item* values, int32_t* columns, item* out, int64_t* offsets
) noexcept nogil:
    """Drop those whose new column is -1. `out` has room for one more than are kept."""
    cdef Py_ssize_t i, entry, count = 0
    offsets[0] = 0
    for i in range(X.n_rows):
        for entry in range(row_offset(X, i), row_offset(X, i + 1)):
            # Always write, and advance only to keep: a branch here is unpredictable.
            out[count], columns[count] = values[entry], columns[entry]
            count += columns[entry] >= 0
        offsets[i + 1] = count


def take_columns(Matrix X not None, cnp.ndarray places not None):
    """Return values, columns and offsets in which column j is places[j], or gone if that is -1.

    If no entry goes, the values and the offsets are X's own.
    """
    require(X.rows.layout == CSR and X.rows.numbers == NULL)
    cdef const Rows* rows = &X.rows
    cdef const int32_t* place = int32s(places, rows.n_features)
    cdef Py_ssize_t count = X.n_entries, n_kept = 0, entry
    columns = np.empty(count, np.int32)
    cdef int32_t* new_columns = <int32_t*>elements(columns, cnp.NPY_INT32, 0, True)
    with nogil:
        for entry in range(count):
            new_columns[entry] = place[column_at(rows, entry)]
            n_kept += new_columns[entry] >= 0
    if n_kept == count:
        return X.arrays[0][:count], columns, X.arrays[2]
    values, offsets = np.empty(n_kept + 1, X.arrays[0].dtype), np.empty(rows.n_rows + 1, np.int64)
    cdef void* out = cnp.PyArray_DATA(values)
    cdef int64_t* new_offsets = <int64_t*>elements(offsets, cnp.NPY_INT64, 0, True)
    with nogil:
        if rows.storage == FLOAT32:
            _keep_entries(rows, <float*>rows.values, new_columns, <float*>out, new_offsets)
        else:
            _keep_entries(rows, <double*>rows.values, new_columns, <double*>out, new_offsets)
    return values[:n_kept], columns[:n_kept].copy(), offsets
