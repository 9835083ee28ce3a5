# Sums for Newton's method and its errors, on a table with two classes and many levels.
#
# The largest column's own block of the Hessian is diagonal, so only its border is summed.

cdef struct LevelRows:
    # Row i has numbers[i] in its first terms, and ones in the terms codes[i].
    const double* numbers
    const int32_t* codes
    Py_ssize_t n_rows, n_numbers, n_codes


cdef LevelRows _level_rows(
    cnp.ndarray numbers, cnp.ndarray codes, Py_ssize_t n_terms, Py_ssize_t start, Py_ssize_t stop
) except *:
    require(numbers.ndim == codes.ndim == 2 and 0 <= start <= stop <= len(codes) == len(numbers))
    cdef LevelRows X = LevelRows(
        doubles(numbers, 0), int32s(codes, 0), len(codes),
        numbers.shape[1], codes.shape[1],
    )
    cdef uint32_t highest = 0
    cdef Py_ssize_t j
    for j in range(start * X.n_codes, stop * X.n_codes):
        highest = max(highest, <uint32_t>X.codes[j])
    require(X.n_numbers <= n_terms and highest < n_terms <= INT32_MAX)
    return X


def bordered_sums(
    cnp.ndarray numbers not None, cnp.ndarray codes not None, Py_ssize_t n_terms, Py_ssize_t n_kept,
    cnp.ndarray weights not None, cnp.ndarray residuals not None, cnp.ndarray variances not None,
    Py_ssize_t start, Py_ssize_t stop,
):
    """Return a table of the Hessian's first `n_kept` columns, its diagonal and the gradient.

    The columns are right below the diagonal. With none, only the levels get their sums.
    """
    cdef LevelRows X = _level_rows(numbers, codes, n_terms, start, stop)
    require(n_kept == 0 or X.n_numbers <= n_kept)
    # Whole vectors of numbers are added, whose last lanes are zero.
    cdef Py_ssize_t count = min(X.n_numbers, n_kept), last = max(n_kept, whole_vectors(count))
    out = np.zeros((n_terms, last + 2))
    cdef double* table = writable_doubles(out, 0)
    cdef const double* s = doubles(weights, stop)
    cdef const double* residual = doubles(residuals, stop)
    cdef const double* variance = doubles(variances, stop)
    cdef Scratch gradient = new_scratch(whole_vectors(count))
    cdef Py_ssize_t stride = last + 2, i, j, a, b, low, high
    cdef double curvature, slope
    cdef const double* x
    cdef const int32_t* code
    cdef vec values
    with nogil:
        clear(gradient.data, whole_vectors(count))
        for i in range(start, stop):
            curvature, slope = s[i] * variance[i], s[i] * residual[i]
            if curvature == 0 and slope == 0:
                continue
            x, code = X.numbers + i * X.n_numbers, X.codes + i * X.n_codes
            for j from 0 <= j < count by LANES:
                values = load_first(x + j, lanes_for(count - j))
                add_to(gradient.data + j, splat(slope) * values)
                values = splat(curvature) * values
                for a in range(j, count):
                    add_to(table + a * stride + j, splat(x[a]) * values)
                for a in range(X.n_codes):
                    add_to(table + code[a] * stride + j, values)
            for a in range(X.n_codes):
                table[code[a] * stride + last] += curvature
                table[code[a] * stride + last + 1] += slope
                if n_kept:
                    for b in range(a):
                        low, high = min(code[a], code[b]), max(code[a], code[b])
                        if low < n_kept:
                            table[high * stride + low] += curvature
        for j in range(count):
            table[j * stride + last] = table[j * stride + j]
            table[j * stride + last + 1] = gradient.data[j]
    return out


def squared_moves(
    cnp.ndarray numbers not None, cnp.ndarray codes not None, cnp.ndarray weights not None,
    cnp.ndarray groups, cnp.ndarray copies, Py_ssize_t n_groups, cnp.ndarray directions not None,
):
    """Sum weight * (x . direction)^2 in each group of rows, for each column of `directions`.

    With no groups, return the sum of all those, and that of their squares over `copies`.
    """
    require(directions.ndim == 2 and (groups is None) != (copies is None))
    cdef LevelRows X = _level_rows(numbers, codes, len(directions), 0, len(codes))
    cdef Py_ssize_t n_rows = X.n_rows, count = directions.shape[1], width = padded(count)
    require(groups is None or 0 <= groups.min(initial=0) <= groups.max(initial=0) < n_groups)
    wide = np.zeros((len(directions), width))
    out = np.zeros((2 if groups is None else n_groups, width))
    wide[:, :count] = directions
    cdef const double* along = doubles(wide, 0)
    cdef const double* s = doubles(weights, n_rows)
    cdef const double* n_copies = doubles(copies, n_rows)
    cdef const int64_t* group = int64s(groups, n_rows)
    cdef double* sums = writable_doubles(out, 0)
    cdef vec[PADDING] moves
    cdef vec square, value
    cdef const double* line
    cdef double* own
    cdef Py_ssize_t i, j, entry
    cdef int v
    with nogil:
        for i in range(n_rows):
            own = sums if group == NULL else sums + group[i] * width
            for j from 0 <= j < width by PADDING:
                for v in range(PADDING // LANES):
                    moves[v] = splat(0)
                for entry in range(X.n_numbers):
                    line = along + entry * width + j
                    value = splat(X.numbers[i * X.n_numbers + entry])
                    for v in range(PADDING // LANES):
                        moves[v] = multiply_add(value, load(line + v * LANES), moves[v])
                for entry in range(X.n_codes):
                    line = along + X.codes[i * X.n_codes + entry] * width + j
                    for v in range(PADDING // LANES):
                        moves[v] = moves[v] + load(line + v * LANES)
                for v in range(PADDING // LANES):
                    square = splat(s[i]) * moves[v] * moves[v]
                    add_to(own + j + v * LANES, square)
                    if group == NULL:
                        add_to(own + width + j + v * LANES,
                               square * square * splat(1 / n_copies[i]))
    return out[:, :count]
