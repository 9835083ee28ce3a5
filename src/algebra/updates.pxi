# Add a row and a column to a factored matrix, or remove them, in quadratic time.
#
# The factor has the form that `factor_rows` gives.

# The least pivot, as a share of its diagonal entry. Its root, by which later columns are divided,
# is far above their rounding error.
cdef double APPENDED_PIVOT = 1e-11


cdef void append_to_factor(Table U, Py_ssize_t size, double* column) noexcept nogil:
    """The new column ends on the diagonal, and is overwritten.

    One that depends on the others gets a small pivot, so a solve runs far along the null space.
    """
    cdef double diagonal = column[size] + 1e-200
    solve_lower(U, size, column)
    cdef double share = max(1 - dot(column, column, size) / diagonal, APPENDED_PIVOT)
    cdef Py_ssize_t i
    column[size] = 1 / sqrt(share * diagonal)
    for i in range(size + 1):
        U.data[i * U.stride + size] = column[i]


cdef void remove_from_factor(
    Table U, Py_ssize_t size, Py_ssize_t place, double* workspace
) noexcept nogil:
    """Givens rotations fold its row into the later ones, which each move up and to the left."""
    cdef double* removed = <double*>memcpy(workspace, U.data + place * U.stride,
                                           size * sizeof(double))
    cdef double* row
    cdef double* moved
    cdef double diagonal, inverse, cosine, sine, own
    cdef Py_ssize_t i, j
    for i in range(place):
        row = U.data + i * U.stride + place
        memmove(row, row + 1, (size - place - 1) * sizeof(double))
    for i in range(place + 1, size):
        row, moved = U.data + i * U.stride, U.data + (i - 1) * U.stride - 1
        diagonal = 1 / row[i]
        moved[i] = inverse = 1 / sqrt(diagonal * diagonal + removed[i] * removed[i])
        cosine, sine = diagonal * inverse, removed[i] * inverse
        for j in range(i + 1, size):
            own = row[j]
            moved[j] = cosine * own + sine * removed[j]
            removed[j] = cosine * removed[j] - sine * own
