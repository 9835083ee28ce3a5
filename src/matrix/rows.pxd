# The layouts and storage types of X, and one row of any of them in a single form.

from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint16_t
from core.fetch cimport prefetch_bytes
from core.lines cimport clear, padded, whole_vectors, widen_line
from core.simd cimport from_float16, item


cdef enum Layout:
    ROW_MAJOR
    COLUMN_MAJOR
    CSR


cdef enum Storage:
    FLOAT64
    FLOAT32
    # The narrow types, which float32 holds exactly. Only dense X has them.
    FLOAT16
    UINT8
    INT8
    BOOL  # any byte but zero is true; Pillow's is 255


ctypedef fused stored:
    double
    float
    uint16_t  # the bits of a float16
    uint8_t
    int8_t


ctypedef fused index:
    int32_t
    int64_t


cdef struct Rows:
    Layout layout
    Py_ssize_t n_rows
    Py_ssize_t n_features
    Storage storage
    const void* values
    Py_ssize_t stride  # dense: elements from one line to the next
    bint wide  # CSR: the indices are int64
    const void* columns
    const void* offsets
    Py_ssize_t longest_row
    # A table has two parts: a CSR matrix of levels, whose `values` are one row of ones, and these.
    const Rows* numbers  # dense; NULL unless it is a table
    const int32_t* number_columns  # where each goes, or -1 for one that is to be ignored


cdef struct Row:
    # One row in a single form, whatever X holds. `columns` is NULL when it is dense.
    const double* values
    const int32_t* columns
    Py_ssize_t count


cdef inline Rows dense_shape(Py_ssize_t n_features) noexcept nogil:
    """No rows of so many dense columns."""
    return float_rows(NULL, 0, n_features, n_features, False)


cdef inline Rows float_rows(
    const void* values, Py_ssize_t n_rows, Py_ssize_t n_features, Py_ssize_t stride, bint is_single
) noexcept nogil:
    """View rows of float32 or float64, in C order."""
    return Rows(ROW_MAJOR, n_rows, n_features, FLOAT32 if is_single else FLOAT64, values, stride,
                False, NULL, NULL, n_features, NULL, NULL)


cdef inline bint is_sparse(const Rows* X) noexcept nogil:
    return X.layout == CSR


cdef inline const Rows* dense_part(const Rows* X) noexcept nogil:
    """NULL if it has none."""
    return X.numbers if X.layout == CSR else X


cdef inline Py_ssize_t row_offset(const Rows* X, Py_ssize_t i) noexcept nogil:
    return (<const int64_t*>X.offsets)[i] if X.wide else (<const int32_t*>X.offsets)[i]


cdef inline Py_ssize_t column_at(const Rows* X, Py_ssize_t entry) noexcept nogil:
    return (<const int64_t*>X.columns)[entry] if X.wide else (<const int32_t*>X.columns)[entry]


cdef inline Py_ssize_t item_size(const Rows* X) noexcept nogil:
    return 8 >> min(<int>X.storage, <int>UINT8)


cdef inline bint is_narrow(const Rows* X) noexcept nogil:
    return X.storage > FLOAT32


cdef inline void _convert(
    const stored* values, Py_ssize_t count, Py_ssize_t step, const float* centre, item* out,
    bint is_bool,
) noexcept nogil:
    cdef Py_ssize_t j
    cdef float shift
    for j in range(count):
        shift = 0 if centre == NULL else centre[j]
        if stored is uint16_t:
            out[j] = from_float16(values[j * step]) - shift
        elif is_bool:
            out[j] = <int>(values[j * step] != 0) - shift
        else:
            out[j] = <item>(values[j * step] - shift)


cdef inline void convert_line(
    const Rows* X, Py_ssize_t first, Py_ssize_t count, Py_ssize_t step, const float* centre,
    item* out,
) noexcept nogil:
    """out = `count` of X's stored values, less `centre` unless it is NULL."""
    if X.storage == FLOAT64:
        _convert(<double*>X.values + first, count, step, centre, out, False)
    elif X.storage == FLOAT32:
        _convert(<float*>X.values + first, count, step, centre, out, False)
    elif X.storage == FLOAT16:
        _convert(<uint16_t*>X.values + first, count, step, centre, out, False)
    elif X.storage == UINT8:
        _convert(<uint8_t*>X.values + first, count, step, centre, out, False)
    elif X.storage == INT8:
        _convert(<int8_t*>X.values + first, count, step, centre, out, False)
    else:
        _convert(<uint8_t*>X.values + first, count, step, centre, out, True)


cdef inline Py_ssize_t row_buffer_size(const Rows* X) noexcept nogil:
    return 2 * padded(X.longest_row)


cdef inline const double* _read_values(
    const Rows* X, Py_ssize_t first, Py_ssize_t count, Py_ssize_t step, double* buffer
) noexcept nogil:
    if X.storage == FLOAT64 and step == 1:
        return <double*>X.values + first
    if X.storage == FLOAT64:
        widen_line(<double*>X.values + first, count, step, buffer)
    elif X.storage == FLOAT32:
        widen_line(<float*>X.values + first, count, step, buffer)
    else:
        convert_line(X, first, count, step, NULL, buffer)
    return buffer


cdef inline const double* dense_values(const Rows* X, Py_ssize_t i, double* buffer) noexcept nogil:
    if X.layout == COLUMN_MAJOR:
        return _read_values(X, i, X.n_features, X.stride, buffer)
    return _read_values(X, i * X.stride, X.n_features, 1, buffer)


cdef inline Row _with_levels(
    const Rows* X, Py_ssize_t i, Py_ssize_t count, double* buffer
) noexcept nogil:
    cdef int32_t* columns = <int32_t*>(buffer + padded(X.longest_row))
    cdef Py_ssize_t j
    for j in range(row_offset(X, i), row_offset(X, i + 1)):
        buffer[count], columns[count] = 1, column_at(X, j)
        count += 1
    return Row(buffer, columns, count)


cdef inline Row _table_row(const Rows* X, Py_ssize_t i, double* buffer) noexcept nogil:
    cdef int32_t* columns = <int32_t*>(buffer + padded(X.longest_row))
    cdef const double* numbers = dense_values(X.numbers, i, buffer)
    cdef Py_ssize_t count = 0, j
    for j in range(X.numbers.n_features):
        buffer[count], columns[count] = numbers[j], X.number_columns[j]
        count += X.number_columns[j] >= 0
    return _with_levels(X, i, count, buffer)


cdef inline Row read_row(const Rows* X, Py_ssize_t i, double* buffer) noexcept nogil:
    """Point into X where it already has a Row's form; otherwise convert into `buffer`."""
    if X.layout != CSR:
        return Row(dense_values(X, i, buffer), NULL, X.n_features)
    if X.numbers != NULL:
        return _table_row(X, i, buffer)
    cdef Py_ssize_t first = row_offset(X, i), count = row_offset(X, i + 1) - first, j
    cdef int32_t* columns = <int32_t*>X.columns + first
    if X.wide:
        columns = <int32_t*>(buffer + padded(X.longest_row))
        for j in range(count):
            columns[j] = (<const int64_t*>X.columns)[first + j]
    return Row(_read_values(X, first, count, 1, buffer), columns, count)


cdef inline Row read_sparse_part(const Rows* X, Py_ssize_t i, double* buffer) noexcept nogil:
    """As `read_row`, less a table's numbers."""
    return read_row(X, i, buffer) if X.numbers == NULL else _with_levels(X, i, 0, buffer)


cdef inline bint has_float_columns(const Rows* X) noexcept nogil:
    """Whether its dense part can be read a column at a time, as it is."""
    X = dense_part(X)
    return X != NULL and X.layout == COLUMN_MAJOR and X.storage <= FLOAT32


cdef inline Py_ssize_t column_of_number(const Rows* X, Py_ssize_t j) noexcept nogil:
    """Where a column of the dense part goes, or -1."""
    return j if X.numbers == NULL else X.number_columns[j]


cdef inline Row densified(Row row, Py_ssize_t n_features, double* out) noexcept nogil:
    cdef Py_ssize_t entry
    if row.columns == NULL:
        return row
    clear(out, n_features)
    for entry in range(row.count):
        out[row.columns[entry]] += row.values[entry]
    return Row(out, NULL, n_features)


cdef inline void prefetch_row(const Rows* X, Py_ssize_t i) noexcept nogil:
    cdef Py_ssize_t size = item_size(X), index_size = 8 if X.wide else 4, first, count
    if X.layout == CSR:
        first = row_offset(X, i)
        count = row_offset(X, i + 1) - first
        prefetch_bytes(X.columns, first * index_size, count * index_size)
        if X.numbers == NULL:
            prefetch_bytes(X.values, first * size, count * size)
            return
        X, size = X.numbers, item_size(X.numbers)
    if X.layout == ROW_MAJOR:
        # A masked load waits for every line that its vector spans, in use or not.
        prefetch_bytes(X.values, i * X.stride * size, whole_vectors(X.n_features) * size)
