# A copy of X's rows that have weight, a column at a time, and then a column of ones.
#
# A column has the form of a `Row`. Those that are mostly zeros are sparse, come first, and are kept
# by rows until their columns are asked for. The others are dense, padded with zeros, and may be
# centred. Sparse lines are in order of length, so that the CPU can foresee where each loop ends.

cpdef enum:
    LENGTH_RANKS = 256  # the last is for dense columns, and the one before for all long lines
    SORTED_ROWS = 1024  # at a time, so that any long range of rows has its share of the entries
    TURNED_ROWS = 8  # dense ones at a time, which fill a cache line of each column


cdef struct Copy:
    Py_ssize_t n_rows
    Py_ssize_t width
    Py_ssize_t n_sparse
    Py_ssize_t n_entries  # in the sparse ones, at most
    Py_ssize_t stride  # of the dense ones
    Row* columns
    bint has_columns  # or else the sparse ones have only their counts
    Row* rows  # their entries in the sparse columns
    double* centre  # what was taken from each column
    double* sizes  # each one's largest |value|, and some NaN if X is not finite
    int32_t* column_numbers  # in X
    int32_t* row_numbers


cdef inline double* take(double** workspace, Py_ssize_t count) noexcept nogil:
    workspace[0] += count
    return workspace[0] - count


cdef inline Row take_line(double** workspace, Py_ssize_t count) noexcept nogil:
    """An empty sparse line, with room for so many entries."""
    cdef double* values = take(workspace, (3 * count + 1) // 2)
    return Row(values, <int32_t*>(values + count), 0)


cdef inline void _append(Row* line, Py_ssize_t place, double value) noexcept nogil:
    (<double*>line.values)[line.count], (<int32_t*>line.columns)[line.count] = value, place
    line.count += 1


cdef inline Py_ssize_t _rank(Py_ssize_t length, Py_ssize_t longest) noexcept nogil:
    return LENGTH_RANKS - 1 if length > longest else min(length, <Py_ssize_t>LENGTH_RANKS - 2)


cdef void sort_by_length(
    const int32_t* lengths, Range span, Py_ssize_t longest, int32_t* out
) noexcept nogil:
    """List a span's lines, by counting. Those over `longest` come last, in their order."""
    cdef Py_ssize_t[LENGTH_RANKS + 1] starts
    cdef Py_ssize_t i, rank
    memset(starts, 0, sizeof(starts))
    for i in range(span.start, span.stop):
        starts[_rank(lengths[i], longest) + 1] += 1
    for rank in range(LENGTH_RANKS):
        starts[rank + 1] += starts[rank]
    for i in range(span.start, span.stop):
        rank = _rank(lengths[i], longest)
        out[starts[rank]], starts[rank] = i, starts[rank] + 1


cdef void _order_lines(
    const Rows* given, Copy* X, int32_t* counts, int32_t* lengths, double* buffer
) noexcept nogil:
    """Count the entries of each column and of each row, and number them by those."""
    cdef int32_t[SORTED_ROWS] order, numbers
    cdef Py_ssize_t longest = X.n_rows // 2, first, last, i, j
    cdef Row row
    memset(counts, 0, X.width * sizeof(int32_t))
    for i in range(X.n_rows):
        row = read_sparse_part(given, X.row_numbers[i], buffer)
        lengths[i] = row.count
        for j in range(row.count):
            counts[row.columns[j]] += 1
    for j in range(given.n_features, X.width):
        counts[j] = X.n_rows
    if given.numbers != NULL:
        for j in range(given.numbers.n_features):
            if given.number_columns[j] >= 0:
                counts[given.number_columns[j]] = X.n_rows
    for j in range(X.width):
        if counts[j] <= longest:
            X.n_sparse, X.n_entries = X.n_sparse + 1, X.n_entries + counts[j]
    if 8 * X.n_sparse < X.width:  # so few cost less among the dense ones
        X.n_sparse, X.n_entries, longest = 0, 0, -1
    sort_by_length(counts, Range(0, X.width), longest, X.column_numbers)
    for first from 0 <= first < X.n_rows by SORTED_ROWS:
        last = min(first + SORTED_ROWS, X.n_rows)
        sort_by_length(lengths, Range(first, last), INT32_MAX, order)
        for i in range(last - first):
            numbers[i] = X.row_numbers[order[i]]
        memcpy(X.row_numbers + first, numbers, (last - first) * sizeof(int32_t))


cdef double _fill_sparse(
    const Rows* given, Copy* X, const int32_t* places, double* workspace, double* buffer
) noexcept nogil:
    """Put the rows in `workspace`, and the sizes in place. Return NaN if they are not finite."""
    cdef Py_ssize_t i, entry, j
    cdef Row row, own = Row(workspace, <int32_t*>(workspace + X.n_entries), 0)
    clear(X.sizes, X.n_sparse)
    for i in range(X.n_rows):
        row = read_sparse_part(given, X.row_numbers[i], buffer)
        own = Row(own.values + own.count, own.columns + own.count, 0)
        for entry in range(row.count):
            j = places[row.columns[entry]]
            if j < X.n_sparse:
                _append(&own, j, row.values[entry])
                X.sizes[j] = max(X.sizes[j], fabs(row.values[entry]))
            else:
                (<double*>X.columns[j].values)[i] += row.values[entry]
        X.rows[i] = own
    return 0 * largest_of(workspace, X.n_entries)


cdef void _spread_rows(Copy* X, double* workspace) noexcept nogil:
    cdef Py_ssize_t i, entry
    cdef Row* line
    cdef Row row
    for i in range(X.n_sparse):
        X.columns[i] = take_line(&workspace, X.columns[i].count)
    for i in range(X.n_rows):
        row = X.rows[i]
        for entry in range(row.count):
            line = X.columns + row.columns[entry]
            if line.count and line.columns[line.count - 1] == i:  # it is stored twice
                (<double*>line.values)[line.count - 1] += row.values[entry]
            else:
                _append(line, i, row.values[entry])


cdef void gather_column(double* out, const item* values, const Copy* X) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(X.n_rows):
        out[i] = values[X.row_numbers[i]]


cdef void _fill_dense(
    const Rows* given, Copy* X, const int32_t* places, double* buffer
) noexcept nogil:
    cdef const Rows* part = dense_part(given)
    cdef const double* rows[TURNED_ROWS]
    cdef bint is_by_rows = not has_float_columns(given)
    cdef Py_ssize_t first, i, j
    cdef double* out
    for first from 0 <= first < (X.n_rows if is_by_rows else 1) by TURNED_ROWS:
        if is_by_rows:
            for i in range(TURNED_ROWS):  # the last is repeated into the padding
                rows[i] = read_row(part, X.row_numbers[min(first + i, X.n_rows - 1)],
                                   buffer + i * row_buffer_size(part)).values
        for j in range(part.n_features):
            if column_of_number(given, j) < 0:
                continue
            out = <double*>X.columns[places[column_of_number(given, j)]].values + first
            if is_by_rows:
                for i in range(TURNED_ROWS):
                    out[i] = rows[i][j]
            elif part.storage == FLOAT32:
                gather_column(out, <float*>part.values + j * part.stride, X)
            else:
                gather_column(out, <double*>part.values + j * part.stride, X)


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


cdef void finish_column(Copy* X, Py_ssize_t j, bint is_centred) noexcept nogil:
    """Pad a dense one that has its values, and take its centre and its size."""
    cdef double* values = <double*>X.columns[j].values
    clear(values + X.n_rows, X.stride - X.n_rows)
    X.centre[j] = _centre_column(values, X.n_rows) if is_centred else 0
    X.sizes[j] = largest_of(values, X.n_rows)


@cython.final
cdef class Transpose:
    """It keeps its memory from one copy to the next."""

    cdef Copy X
    cdef Py_ssize_t n_given  # rows
    cdef Scratch heads, entries, columns

    def __cinit__(self):
        self.heads, self.entries, self.columns = no_scratch(), no_scratch(), no_scratch()

    cdef int choose_rows(
        self, const Rows* given, Py_ssize_t width, const int32_t* rows, Py_ssize_t count,
        const double* weights,
    ) except -1 nogil:
        """Take those with weight, of some rows or of the first. Columns past X's will be ones."""
        cdef Copy* X = &self.X
        cdef Py_ssize_t line = sizeof(Row) // 8, n_heads = line * count * is_sparse(given), i, row
        cdef double* workspace = self.heads.reserve((3 + line) * width + count + n_heads)
        self.n_given, X.n_rows, X.n_sparse, X.n_entries = given.n_rows, 0, 0, 0
        X.width, X.centre, X.sizes = width, take(&workspace, width), take(&workspace, width)
        X.columns, X.rows = <Row*>take(&workspace, line * width), <Row*>take(&workspace, n_heads)
        X.column_numbers, X.row_numbers = <int32_t*>take(&workspace, width), <int32_t*>workspace
        for i in range(count):
            row = i if rows == NULL else rows[i]
            X.row_numbers[X.n_rows] = row
            X.n_rows += weights == NULL or weights[row] != 0
        return 0

    cdef int fill(self, const Rows* given, bint is_centred) except -1 nogil:
        """Copy the rows that were chosen, of which there must be some."""
        cdef Copy* X = &self.X
        cdef int32_t* counts = X.column_numbers + X.width
        cdef double* buffer = self.columns.reserve(TURNED_ROWS * row_buffer_size(given))
        cdef double poison = 0
        cdef Py_ssize_t i, j
        for j in range(X.width):
            X.column_numbers[j] = j
        if is_sparse(given):
            _order_lines(given, X, counts, X.row_numbers + X.n_rows, buffer)
        X.stride, X.has_columns = padded(X.n_rows) | 8, X.n_sparse == 0
        cdef double* workspace = self.entries.reserve(
            (X.width - X.n_sparse) * X.stride + 3 * X.n_entries // 2 + 1
        )
        for j in range(X.n_sparse, X.width):  # these lie first, so that they are aligned
            X.columns[j] = Row(take(&workspace, X.stride), NULL, X.n_rows)
        for j in range(X.width):  # each count gives way to its column's place
            if j < X.n_sparse:
                X.columns[j] = Row(NULL, X.column_numbers, counts[X.column_numbers[j]])
            counts[X.column_numbers[j]] = j
        if is_sparse(given):
            clear(self.entries.data, workspace - self.entries.data)
            poison = _fill_sparse(given, X, counts, workspace, buffer)
        if dense_part(given) != NULL:
            _fill_dense(given, X, counts, buffer)
        clear(X.centre, X.n_sparse)
        for j in range(X.n_sparse, X.width):
            if j >= given.n_features:
                for i in range(X.n_rows):
                    (<double*>X.columns[j].values)[i] = 1
            finish_column(X, j, is_centred and j < X.width - 1)
        X.sizes[0] += poison
        return 0

    cdef int fill_columns(self) except -1 nogil:
        cdef Copy* X = &self.X
        if not X.has_columns:
            _spread_rows(X, self.columns.reserve(3 * X.n_entries // 2 + X.n_sparse))
            X.has_columns = True
        return 0


def transpose(Matrix matrix not None, cnp.ndarray weights, bint is_centred):
    """Copy X."""
    cdef const Rows* given = &matrix.rows
    cdef const double* s = doubles(weights, given.n_rows)
    cdef Transpose copy = Transpose()
    cdef Py_ssize_t i
    cdef Row row
    require(given.n_rows <= INT32_MAX and given.n_features < INT32_MAX)
    copy.choose_rows(given, given.n_features + 1, NULL, given.n_rows, s)
    require(copy.X.n_rows > 0)
    with nogil:
        copy.fill(given, is_centred)
        if s != NULL:
            for i in range(given.n_rows):
                if not s[i]:
                    row = read_row(given, i, copy.columns.data)
                    copy.X.sizes[0] += 0 * largest_of(row.values, row.count)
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


cdef inline Row part_of(Row column, Range rows) noexcept nogil:
    """A sparse column's entries in a range of rows."""
    cdef int32_t* first = <int32_t*>column.columns
    cdef int32_t* last = first + column.count
    if rows.start:
        first = lower_bound(first, last, <int32_t>rows.start)
    if first < last and last[-1] >= rows.stop:
        last = lower_bound(first, last, <int32_t>rows.stop)
    return Row(column.values + (first - column.columns), first, last - first)


cdef inline double column_dot_rows(Row column, const double* vector, Range rows) noexcept nogil:
    """`column_dot` in a range of whole vectors."""
    if column.columns == NULL:
        return dot(column.values + rows.start, vector + rows.start, rows.stop - rows.start)
    return column_dot(part_of(column, rows), vector)


cdef inline void add_column_rows(
    double* vector, double scale, Row column, Range rows
) noexcept nogil:
    """`add_column` likewise."""
    if column.columns == NULL:
        add_scaled(vector + rows.start, scale, column.values + rows.start, rows.stop - rows.start)
    else:
        add_column(vector, scale, part_of(column, rows))
