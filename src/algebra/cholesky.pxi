# Cholesky factorisation and solves.
#
# LAPACK's would wake a second thread pool, whose size changes the last bits of the model and
# whose idle threads spin against ours. It also gives up on a singular matrix, which collinear
# columns make routine.

cpdef enum:
    CHOLESKY_PANEL = 24  # rows finished at a time
    CHOLESKY_DEPTH = 96  # earlier rows applied at a time

# A pivot under this share of its diagonal entry is rounding error.
cdef double PIVOT_FLOOR = 2e-14


cdef Table _square(cnp.ndarray matrix) except *:
    require(
        matrix is not None and matrix.ndim == 2 and matrix.shape[0] == matrix.shape[1]
        and cnp.PyArray_TYPE(matrix) == cnp.NPY_FLOAT64 and cnp.PyArray_ISBEHAVED(matrix)
        and (matrix.strides[1] == sizeof(double) or matrix.shape[1] == 1)
    )
    return Table(<double*>cnp.PyArray_DATA(matrix), matrix.strides[0] // sizeof(double))


cdef inline void _eliminate(
    Table U, Range columns, Py_ssize_t source, Py_ssize_t n_sources, Py_ssize_t target,
    Py_ssize_t n_targets, double* factors,
) noexcept nogil:
    """Subtract finished rows' share from later rows, in some columns."""
    cdef double* corner = U.data + source * U.stride + target
    cdef Py_ssize_t k, i
    for k in range(n_sources):
        for i in range(n_targets):
            factors[k * n_targets + i] = -corner[k * U.stride + i]
    add_combinations(U.data + source * U.stride + columns.start,
                     Lines(n_sources, columns.stop - columns.start, U.stride, 0, False), factors,
                     Strides(1, n_targets), n_targets,
                     Table(U.data + target * U.stride + columns.start, U.stride))


cdef void _eliminate_earlier(
    Table U, Range columns, Py_ssize_t first, Py_ssize_t count, double* factors
) noexcept nogil:
    cdef Py_ssize_t source
    for source from 0 <= source < first by CHOLESKY_DEPTH:
        _eliminate(U, columns, source, min(<Py_ssize_t>CHOLESKY_DEPTH, first - source), first,
                   count, factors)


cdef double factor_rows(
    Table U, Py_ssize_t size, Py_ssize_t start, Py_ssize_t stop, double* scales=NULL
) noexcept nogil:
    """Turn rows start:stop of an upper triangle into those of U, where U.T @ U = matrix.

    The diagonal holds U's reciprocals. A column that depends on earlier ones is cut loose, and
    a zero column is left out of solves. Return the smallest pivot as a share of its diagonal
    entry, or NaN if the matrix is not finite. `scales` receives what each row was multiplied by.
    """
    cdef Py_ssize_t first, count, i, j
    cdef double[CHOLESKY_PANEL * CHOLESKY_DEPTH] factors
    cdef double[CHOLESKY_PANEL] diagonal
    cdef double smallest = 1, poison = 0, share, scale
    cdef double* row
    for first from start <= first < stop by CHOLESKY_PANEL:
        count = min(<Py_ssize_t>CHOLESKY_PANEL, stop - first)
        for i in range(count):
            diagonal[i] = U.data[(first + i) * (U.stride + 1)]
        _eliminate_earlier(U, Range(first, size), first, count, factors)
        for i in range(count):
            _eliminate(U, Range(first + i, size), first, i, first + i, 1, factors)
            row = U.data + (first + i) * (U.stride + 1)
            poison += row[0] - row[0]
            share = row[0] / diagonal[i] if diagonal[i] > 0 else 0
            smallest = min(smallest, share)
            if share > PIVOT_FLOOR:
                row[0] = scale = 1 / sqrt(row[0])
            else:
                share = max(PIVOT_FLOOR, -share)  # a negative one shows how large that is
                row[0] = 1 / (sqrt(share) * sqrt(diagonal[i])) if diagonal[i] > 0 else 0
                scale = 0
            for j in range(1, size - first - i):
                row[j] *= scale
            if scales != NULL:
                scales[first + i - start] = scale
    return smallest + poison


cdef void _extend_rows(Table U, Range rows, Range columns, const double* scales) noexcept nogil:
    """Carry `factor_rows` on into some later columns, bit for bit as it would have."""
    cdef double[CHOLESKY_PANEL * CHOLESKY_DEPTH] factors
    cdef Py_ssize_t first, count, i, j
    for first from rows.start <= first < rows.stop by CHOLESKY_PANEL:
        count = min(<Py_ssize_t>CHOLESKY_PANEL, rows.stop - first)
        _eliminate_earlier(U, columns, first, count, factors)
        for i in range(first, first + count):
            _eliminate(U, columns, first, i - first, i, 1, factors)
            for j in range(columns.start, columns.stop):
                U.data[i * U.stride + j] *= scales[i - rows.start]


cdef void solve_lower(Table U, Py_ssize_t size, double* x, bint fetch=False) noexcept nogil:
    """Overwrite x with the solution of U.T @ solution = x. `fetch` a U that has left the cache."""
    cdef Py_ssize_t i
    cdef const double* row
    for i in range(size):
        row = U.data + i * (U.stride + 1)
        if fetch:
            prefetch_bytes(row + 2 * (U.stride + 1), 0, (size - i) * sizeof(double))
        x[i] *= row[0]
        if x[i]:  # a unit vector starts with zeros
            add_scaled(x + i + 1, -x[i], row + 1, size - i - 1)


cdef void solve_one(Table U, Py_ssize_t size, double* x, bint fetch=False) noexcept nogil:
    """Overwrite x with the solution of U.T @ U @ solution = x."""
    cdef Py_ssize_t i
    cdef const double* row
    solve_lower(U, size, x, fetch)
    for i in range(size - 1, -1, -1):
        row = U.data + i * (U.stride + 1)
        x[i] = (x[i] - dot(row + 1, x + i + 1, size - i - 1)) * row[0]


cdef void solve_many(Table U, Py_ssize_t size, double* table, Py_ssize_t n_vectors) noexcept nogil:
    """The same for each row of a table, which share every read of the factor."""
    cdef Py_ssize_t first, last, i, v
    cdef double* x
    cdef const double* row
    cdef Lines right  # of a panel's triangle
    # The first solve leaves its result negated, so that both products only add.
    for first from 0 <= first < size by CHOLESKY_PANEL:
        last = min(first + CHOLESKY_PANEL, size)
        right = Lines(last - first, size - last, U.stride, 0, False)
        for i in range(first, last):
            row = U.data + i * (U.stride + 1)
            for v in range(n_vectors):
                x = table + v * size + i
                x[0] *= -row[0]
                add_scaled(x + 1, x[0], row + 1, last - i - 1)
        add_combinations(U.data + first * U.stride + last, right, table + first,
                         Strides(size, 1), n_vectors, Table(table + last, size))
    for last from size >= last > 0 by CHOLESKY_PANEL:
        first = max(last - CHOLESKY_PANEL, 0)
        right = Lines(last - first, size - last, U.stride, 0, False)
        add_dots(U.data + first * U.stride + last, right, Table(table + last, size), n_vectors,
                 Table(table + first, size))
        for i in range(last - 1, first - 1, -1):
            row = U.data + i * (U.stride + 1)
            for v in range(n_vectors):
                x = table + v * size + i
                x[0] = -(x[0] + dot(row + 1, x + 1, last - i - 1)) * row[0]


def cholesky(cnp.ndarray matrix, Py_ssize_t start, Py_ssize_t stop, cnp.ndarray scales=None):
    """Run `factor_rows`."""
    cdef Table U = _square(matrix)
    cdef Py_ssize_t size = matrix.shape[0]
    require(0 <= start <= stop <= size)
    cdef double* out = writable_doubles(scales, stop - start)
    cdef double pivot
    with nogil:
        pivot = factor_rows(U, size, start, stop, out)
    return pivot


def extend_cholesky(
    cnp.ndarray matrix, Py_ssize_t start, Py_ssize_t stop, cnp.ndarray scales not None,
    Py_ssize_t left, Py_ssize_t right,
):
    """Finish rows start:stop in columns left:right, once their square on the diagonal is done."""
    cdef Table U = _square(matrix)
    require(0 <= start <= stop <= left <= right <= matrix.shape[0])
    cdef const double* each = doubles(scales, stop - start)
    with nogil:
        _extend_rows(U, Range(start, stop), Range(left, right), each)


def cholesky_solve(cnp.ndarray factor, cnp.ndarray vectors not None):
    """Overwrite each of some vectors, which lie end to end, with its solution."""
    cdef Table U = _square(factor)
    cdef Py_ssize_t size = factor.shape[0], count = cnp.PyArray_SIZE(vectors) // max(size, 1)
    require(cnp.PyArray_SIZE(vectors) == count * size)
    cdef double* table = writable_doubles(vectors, 0)
    with nogil:
        if count == 1:
            solve_one(U, size, table, True)  # a pass over X has come between two solves
        else:
            solve_many(U, size, table, count)
