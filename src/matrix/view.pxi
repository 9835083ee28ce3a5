# X as the kernels see it: a checked view, never a copy.

@cython.final
@cython.no_gc
cdef class Matrix:
    """A matrix of any `Storage`, in C order, Fortran order or CSR, or a table of two parts."""

    cdef Rows rows
    cdef readonly object arrays  # the ndarray, or the arguments that made it
    cdef readonly Py_ssize_t n_entries
    cdef bint is_canonical  # within each row, the columns strictly increase

    @property
    def n_rows(self):
        return self.rows.n_rows

    @property
    def n_features(self):
        return self.rows.n_features

    @property
    def is_single(self):
        return self.rows.storage == FLOAT32

    @property
    def is_sparse(self):
        return self.rows.layout == CSR

    @property
    def is_fortran(self):
        return dense_part(&self.rows) != NULL and dense_part(&self.rows).layout == COLUMN_MAJOR


cdef inline int _storage_of(cnp.ndarray array) noexcept:
    cdef int dtype = cnp.PyArray_TYPE(array) if cnp.PyArray_ISBEHAVED_RO(array) else -1
    if dtype == cnp.NPY_FLOAT64 or dtype == cnp.NPY_FLOAT32:
        return FLOAT64 if dtype == cnp.NPY_FLOAT64 else FLOAT32
    if dtype == cnp.NPY_UINT8 or dtype == cnp.NPY_BOOL:
        return UINT8 if dtype == cnp.NPY_UINT8 else BOOL
    return INT8 if dtype == cnp.NPY_INT8 else FLOAT16 if dtype == cnp.NPY_FLOAT16 else -1


cpdef Matrix dense_matrix(cnp.ndarray X, bint narrow=False):
    """View X, or return None if it is empty or the kernels cannot read it in place.

    Only the batch kernels read `narrow` storage.
    """
    if X is None or X.ndim != 2 or count_elements(X) == 0:
        return None
    cdef int storage = _storage_of(X)
    if storage < 0 or (storage > FLOAT32 and not narrow):
        return None
    cdef Py_ssize_t size = cnp.PyArray_ITEMSIZE(X)
    cdef Matrix matrix = Matrix.__new__(Matrix)
    if X.strides[1] == size or X.shape[1] == 1:
        matrix.rows.layout = ROW_MAJOR
        matrix.rows.stride = X.strides[0] // size
    elif X.strides[0] == size or X.shape[0] == 1:
        matrix.rows.layout = COLUMN_MAJOR
        matrix.rows.stride = X.strides[1] // size
    else:
        return None
    matrix.rows.n_rows = X.shape[0]
    matrix.rows.n_features = matrix.rows.longest_row = X.shape[1]
    matrix.rows.storage = <Storage>storage
    matrix.rows.values = cnp.PyArray_DATA(X)
    matrix.arrays = X
    matrix.n_entries = count_elements(X)
    matrix.is_canonical = True
    return matrix


cdef int _check_structure(
    Matrix matrix, const index* columns, const index* offsets, Py_ssize_t capacity
) except -1:
    cdef Py_ssize_t n_rows = matrix.rows.n_rows, i, longest = 0, descents = 0
    cdef Py_ssize_t n_entries = offsets[n_rows]
    cdef bint broken = offsets[0] != 0 or n_entries > capacity
    cdef index lowest = 0, highest = 0
    for i in range(n_rows):
        broken |= offsets[i + 1] < offsets[i]
    if broken:
        raise ValueError(
            "The sparse matrix X is corrupt: indptr must rise from 0 to the number of entries."
        )
    with nogil:
        if n_entries:
            lowest = highest = columns[0]
        for i in range(1, n_entries):
            lowest = min(lowest, columns[i])
            highest = max(highest, columns[i])
            descents += columns[i] <= columns[i - 1]
        # In a canonical matrix, the columns descend only where a row starts.
        for i in range(n_rows):
            longest = max(longest, offsets[i + 1] - offsets[i])
            if 0 < offsets[i] < offsets[i + 1]:
                descents -= columns[offsets[i]] <= columns[offsets[i] - 1]
    if lowest < 0 or highest >= matrix.rows.n_features:
        raise ValueError(
            f"The sparse matrix X has the column index {lowest if lowest < 0 else highest}, "
            f"which is out of range for {matrix.rows.n_features} features."
        )
    matrix.n_entries = n_entries
    matrix.rows.longest_row = longest
    matrix.is_canonical = descents == 0
    return 0


cpdef Matrix sparse_matrix(
    cnp.ndarray values, cnp.ndarray columns, cnp.ndarray offsets, Py_ssize_t n_rows,
    Py_ssize_t n_features,
):
    """View the three arrays of a CSR matrix, after checking every index in them."""
    require(values is not None and columns is not None and offsets is not None and n_rows >= 0)
    if n_features > INT32_MAX:
        raise ValueError(f"X has {n_features} features; the limit is {INT32_MAX}.")
    if count_elements(offsets) != n_rows + 1:
        raise ValueError("The sparse matrix X is corrupt: indptr does not match its shape.")
    cdef Matrix matrix = Matrix.__new__(Matrix)
    cdef Rows* rows = &matrix.rows
    rows.layout = CSR
    rows.n_rows = n_rows
    rows.n_features = n_features
    cdef bint single = cnp.PyArray_TYPE(values) == cnp.NPY_FLOAT32
    rows.storage = FLOAT32 if single else FLOAT64
    rows.wide = cnp.PyArray_ITEMSIZE(columns) == sizeof(int64_t)
    cdef int index_type = cnp.NPY_INT64 if rows.wide else cnp.NPY_INT32
    rows.values = elements(values, cnp.NPY_FLOAT32 if single else cnp.NPY_FLOAT64, 0, False)
    rows.columns = elements(columns, index_type, 0, False)
    rows.offsets = elements(offsets, index_type, 0, False)
    matrix.arrays = values, columns, offsets
    cdef Py_ssize_t capacity = min(count_elements(values), count_elements(columns))
    if rows.wide:
        _check_structure(matrix, <int64_t*>rows.columns, <int64_t*>rows.offsets, capacity)
    else:
        _check_structure(matrix, <int32_t*>rows.columns, <int32_t*>rows.offsets, capacity)
    return matrix


def table_matrix(
    Matrix numbers not None, cnp.ndarray number_columns not None,
    cnp.ndarray levels not None, cnp.ndarray offsets not None, Py_ssize_t n_features,
):
    """View rows that have dense `numbers` in some columns, and ones in their `levels`."""
    cdef Py_ssize_t n_rows = numbers.rows.n_rows, count = numbers.rows.n_features, j
    require(not is_sparse(&numbers.rows) and number_columns.size == count)
    require(offsets.size == n_rows + 1 and n_features <= INT32_MAX)
    cdef Matrix matrix = Matrix.__new__(Matrix)
    cdef Rows* rows = &matrix.rows
    rows.layout, rows.storage, rows.n_rows, rows.n_features = CSR, FLOAT64, n_rows, n_features
    rows.columns = int32s(levels, 0)
    rows.offsets = int32s(offsets, 0)
    _check_structure(matrix, <int32_t*>rows.columns, <int32_t*>rows.offsets, levels.size)
    ones = np.ones(rows.longest_row)
    rows.values, rows.numbers = doubles(ones, 0), &numbers.rows
    rows.number_columns = int32s(number_columns, count)
    for j in range(count):
        require(-1 <= rows.number_columns[j] < n_features)
    rows.longest_row += count
    matrix.n_entries += n_rows * count
    matrix.arrays = numbers, number_columns, levels, offsets, ones
    return matrix


cdef int require_range(Matrix X, Py_ssize_t start, Py_ssize_t stop) except -1:
    return require(X is not None and 0 <= start <= stop <= X.rows.n_rows)


cdef const int64_t* row_numbers(Matrix X, cnp.ndarray numbers) except? NULL:
    """Return the data of an array of row numbers, after checking that X has those rows."""
    cdef Py_ssize_t count = count_elements(numbers), i
    cdef const int64_t* data = int64s(numbers, 0)
    cdef bint outside = False
    for i in range(count):
        outside |= <uint64_t>data[i] >= <uint64_t>X.rows.n_rows
    require(not outside)
    return data


cpdef bint has_duplicates(Matrix X) except -1:
    """Whether some row stores a column twice."""
    require(X is not None)
    if X.is_canonical:
        return False
    cdef int n_bits = 2
    while 1LL << n_bits < 4 * X.rows.longest_row:
        n_bits += 1
    # A hash table of the entries, each as its number plus one. Earlier rows' count as empty.
    cdef Scratch table = new_scratch(1LL << n_bits)
    cdef int64_t* entries = <int64_t*>table.data
    cdef Py_ssize_t i, first, entry, column, slot
    with nogil:
        clear(table.data, table.size)
        for i in range(X.rows.n_rows):
            first = row_offset(&X.rows, i)
            for entry in range(first, row_offset(&X.rows, i + 1)):
                column = column_at(&X.rows, entry)
                slot = <uint64_t>column * 0x9E3779B97F4A7C15ULL >> (64 - n_bits)
                while entries[slot] > first:
                    if column_at(&X.rows, entries[slot] - 1) == column:
                        return True
                    slot = (slot + 1) & (table.size - 1)
                entries[slot] = entry + 1
    return False


def dense_rows(Matrix X not None, cnp.ndarray rows not None):
    """Copy the given rows into a float64 array."""
    cdef const int64_t* numbers = row_numbers(X, rows)
    cdef Py_ssize_t n_features = X.rows.n_features, i
    taken = np.empty((rows.size, n_features))
    cdef double* out = writable_doubles(taken, 0)
    cdef Scratch buffer = new_scratch(row_buffer_size(&X.rows))
    cdef Row row
    for i in range(count_elements(rows)):
        row = densified(read_row(&X.rows, numbers[i], buffer.data), n_features, out)
        memmove(out, row.values, n_features * sizeof(double))
        out += n_features
    return taken


cdef double largest_of(const item* values, Py_ssize_t count) noexcept nogil:
    cdef vec largest = splat(0), poison = splat(0), sizes
    cdef Py_ssize_t j
    cdef int lane
    for j from 0 <= j < count by LANES:
        prefetch(values + j, 4096)
        sizes = magnitude(load_first(values + j, lanes_for(count - j)))
        largest = maximum(largest, sizes)
        poison = poison + (sizes - sizes)  # stays zero unless a value is NaN or infinite
    cdef double result = total(poison)
    for lane in range(LANES):
        if largest[lane] > result:
            result = largest[lane]
    return result


def largest_magnitude(Matrix X, Py_ssize_t start, Py_ssize_t stop):
    """The largest |value| in a range of rows, or NaN if any value is not finite."""
    require_range(X, start, stop)
    require(X.rows.numbers == NULL)
    cdef const Rows* rows = &X.rows
    cdef Py_ssize_t first = start * rows.stride, n_lines = stop - start, line
    cdef Py_ssize_t length = rows.n_features
    cdef double largest = 0, found
    if rows.layout == CSR:
        first = row_offset(rows, start)
        n_lines, length = 1, row_offset(rows, stop) - first
    elif rows.layout == COLUMN_MAJOR:
        first, n_lines, length = start, length, n_lines
    elif rows.stride == length and not is_narrow(rows):
        n_lines, length = 1, n_lines * length
    cdef Scratch buffer = new_scratch(length if is_narrow(rows) else 0)
    with nogil:
        for line in range(n_lines):
            if is_narrow(rows):
                convert_line(rows, first + line * rows.stride, length, 1, NULL, buffer.data)
                found = largest_of(buffer.data, length)
            elif rows.storage == FLOAT32:
                found = largest_of(<float*>rows.values + first + line * rows.stride, length)
            else:
                found = largest_of(<double*>rows.values + first + line * rows.stride, length)
            if found > largest or isnan(found):
                largest = found
    return largest
