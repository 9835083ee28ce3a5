# Minimise the model through its Hessian.

cpdef enum:
    HESSIAN_ROWS = 256  # at a time: one sweep of `add_dots`
    HESSIAN_LINES = 8  # at a time, so that little of the lower triangle is summed
    LARGEST_HESSIAN = 3000  # entries; its workspace is then 200 MB


cdef inline Py_ssize_t hessian_workspace(Py_ssize_t size) noexcept nogil:
    """The Hessian, the loss's own diagonal, and then the panels or the lasso's workspace."""
    return padded(size * (size + 1)) + max(lasso_workspace(size),
                                           (2 * size + 1) * (HESSIAN_ROWS + 8))


cdef inline double hessian_cost(const Fit* fit, double size) noexcept nogil:
    return size * (fit.n_rows * (0.04 * size + 0.5 * fit.n_outputs) + 0.05 * size * size)


cdef inline double hessian_price(const Fit* fit, double size, double unit) noexcept nogil:
    return hessian_cost(fit, size) / unit if size <= LARGEST_HESSIAN else INFINITY


cdef void _copy_rows_of(Row column, Py_ssize_t first, Py_ssize_t count, double* out) noexcept nogil:
    if column.columns == NULL:
        memcpy(out, column.values + first, count * sizeof(double))
        return
    cdef int32_t* rows = <int32_t*>column.columns
    cdef Py_ssize_t entry = lower_bound(rows, rows + column.count, <int32_t>first) - rows
    clear(out, count)
    while entry < column.count and rows[entry] < first + count:
        out[rows[entry] - first] = column.values[entry]
        entry += 1


cdef void _add_rows(
    const Fit* fit, Py_ssize_t first, Py_ssize_t count, double* hessian, double* workspace
) noexcept nogil:
    """Add some rows to the upper triangle."""
    cdef Py_ssize_t size = fit.model.size, stride = HESSIAN_ROWS + 8, start = 0, stop, e, i
    cdef double* scaled = workspace + stride
    cdef Table plain = Table(scaled + size * stride, stride)
    cdef const double* left
    cdef const double* right
    cdef double diagonal
    cdef int32_t output
    cdef Py_ssize_t end
    if size == fit.width and fit.n_outputs == 1 and not fit.X.n_sparse:  # they lie in order
        plain = Table(<double*>fit.X.columns[0].values + first, fit.stride)
    else:
        for e in range(size):
            _copy_rows_of(fit.X.columns[fit.entries[e].column], first, count,
                          plain.data + e * stride)
    while start < size:  # one output's entries against its own and all later ones
        output, stop = fit.entries[start].output, start
        left = fit.curvatures + output * fit.stride + first
        for e in range(start, size):
            stop += fit.entries[e].output == output
            if e == start or fit.entries[e].output != fit.entries[e - 1].output:
                right = fit.curvatures + fit.entries[e].output * fit.stride + first
                diagonal = right == left and not fit.lacks_diagonal
                for i in range(count):
                    workspace[i] = left[i] * (diagonal - right[i] * fit.coupling[first + i])
            for i from 0 <= i < count by LANES:
                store(scaled + e * stride + i,
                      load(workspace + i) * load(plain.data + e * plain.stride + i))
        for end from size >= end > start by HESSIAN_LINES:
            e = max(end - HESSIAN_LINES, start)
            add_dots(scaled + e * stride, Lines(end - e, count, stride, 0, False),
                     Table(plain.data + start * plain.stride, plain.stride), min(end, stop) - start,
                     Table(hessian + start * size + e, size))
        start = stop


cdef int sum_hessian(Fit* fit, double* hessian) except -1 nogil:
    """Set the loss's upper triangle, and after it a copy of the diagonal."""
    cdef Py_ssize_t size = fit.model.size, e
    clear(hessian, size * size)
    for e from 0 <= e < fit.n_rows by HESSIAN_ROWS:
        _add_rows(fit, e, min(<Py_ssize_t>HESSIAN_ROWS, fit.n_rows - e), hessian,
                  hessian + padded(size * (size + 1)))
        let_signals_through(&fit.model.work, 0.04 * size * size * HESSIAN_ROWS)
    for e in range(size):
        hessian[size * size + e] = hessian[e * (size + 1)]
    return 0


cdef int take_hessian(Fit* fit, double* hessian, Face* face) except -1 nogil:
    """Set the model's upper triangle. A column that can shift has its first output held."""
    cdef Lasso* model = &fit.model
    cdef Py_ssize_t size = model.size, e
    sum_hessian(fit, hessian)
    face[0] = new_face(size, hessian + padded(size * (size + 1)))
    for e in range(size):
        hessian[e * (size + 1)] = model_curvature(fit, e, hessian[e * (size + 1)])
        if fit.entries[e].output == 0 and is_shiftable(fit, fit.entries[e].column):
            model.limits[e].lower = model.limits[e].upper = model.start[e]
            fit.has_all = False
    return 0


cdef int replace_column(Fit* fit, Py_ssize_t j, double* hessian, Face* face) except -1 nogil:
    """Factor one output's whole Hessian again, under its old curvatures, after column j changed."""
    cdef Py_ssize_t size = fit.width, e, i
    cdef const double* values = fit.X.columns[j].values
    for i from 0 <= i < fit.n_rows by LANES:
        store(fit.predicted + i, load(fit.curvatures + i) * load(values + i))
    for e in range(size):
        hessian[min(e, j) * size + max(e, j)] = column_dot(fit.X.columns[e], fit.predicted)
    hessian[j * (size + 1)] += fit.ridges[j]
    return factor_face(face, &fit.model, hessian)


cdef double* solve_on_face(const Face* face, const double* vector) noexcept nogil:
    """Return the inverse times the face's part of a vector, in the face's workspace."""
    cdef double* solved = face.workspace
    cdef Py_ssize_t a
    for a in range(face.size):
        solved[a] = vector[face.places[a]]
    solve_one(face.factor, face.size, solved)
    return solved


cdef int step_by_hessian(
    Fit* fit, double* hessian, Face* face, bint is_fresh, double enough
) except -1 nogil:
    """Set the model's end. Unless it `is_fresh`, a smooth model's last factor serves again."""
    cdef Lasso* model = &fit.model
    cdef Py_ssize_t size = model.size, e, other
    if is_fresh:
        take_hessian(fit, hessian, face)
    if not fit.is_smooth:
        for e in range(size):
            for other in range(e):
                hessian[e * size + other] = hessian[other * size + e]
        return solve_lasso(model, hessian, face, enough)
    if is_fresh:
        factor_face(face, model, hessian)
    cdef const double* solved = solve_on_face(face, model.gradient)
    for e in range(face.size):
        model.end[face.places[e]] -= solved[e]
    return 0
