# The duality gap at the probabilities that a short step predicts; docs/solver.md derives it.
#
# Every rounding error is charged to the bound, so data too wild for this gets none.

cdef double EPSILON = 2.220446049250313e-16
cdef double BALANCE = 1e-12  # of the objective: an intercept's slope that is rounding error
cdef double SHORT_MOVE = 0.25  # of any score. No probability can then fall below zero
cdef double LEAST_EIGENVALUE = 1e-11  # a smaller one may hide a direction that separates rows


cdef inline double _conjugate_gap(
    double x, double slope, double error, double ridge, Limits limits
) noexcept nogil:
    """How far x may be from the minimum of its penalty + slope * itself."""
    cdef double best
    if ridge:
        best = coordinate_minimum(0, slope, ridge, limits)
    else:
        best = bounded(0 if fabs(slope) <= limits.lasso else copysign(INFINITY, -slope), limits)
    return ((x - best) * (slope + ridge / 2 * (x + best)) + limits.lasso * (fabs(x) - fabs(best))
            + error * (fabs(x - best) + (error / ridge if ridge else 0)))


cdef inline double _open_slope(double slope, double error, Limits limits) noexcept nogil:
    """The steepest that it may fall toward a side that has no bound."""
    return max(error + slope if limits.lower == -INFINITY else 0,
               error - slope if limits.upper == INFINITY else 0)


cdef double _divergence_of_labels(const Fit* fit) noexcept nogil:
    """The chi-square divergence of the labels from the rows' probabilities."""
    cdef vec squares = splat(0), residuals
    cdef Py_ssize_t k, at
    for k in range(fit.n_outputs):
        for at from k * fit.stride <= at < k * fit.stride + fit.n_rows by LANES:
            residuals = load(fit.residuals + at)
            squares = squares + residuals * residuals / (load(fit.curvatures + at) + splat(1e-300))
    return total(squares)


cdef double _factored_root(const Face* face, Py_ssize_t a) noexcept nogil:
    """That of an entry on the factored Hessian's diagonal."""
    cdef const double* column = face.factor + a
    cdef double square = 1 / (column[a * face.size] * column[a * face.size])
    cdef Py_ssize_t b
    for b in range(a):
        square += column[b * face.size] * column[b * face.size]
    return sqrt(square)


cdef double _inverse_root(const Fit* fit, const Face* face, Place entry) noexcept nogil:
    """Of a coefficient's curvature; infinite if the step's factor lacks it, as if a limit held it.

    One that is held since its column can shift counts for nothing, as the others settle its slope.
    """
    cdef Py_ssize_t a
    cdef Place other
    for a in range(face.size if face.pivot else 0):
        other = fit.entries[face.places[a]]
        if other.output == entry.output and other.column == entry.column:
            return 1 / _factored_root(face, a)
    return 0 if face.pivot and entry.output == 0 and is_shiftable(fit, entry.column) else INFINITY


cdef double _least_eigenvalue(const Face* face) noexcept nogil:
    """That of the factored Hessian, scaled to a unit diagonal, by inverse iteration.

    The least pivot is above it, and may be a million times as large.
    """
    cdef Py_ssize_t size = face.size, a, _round
    cdef double* roots = face.factor + size * size
    cdef double* x = roots + size
    cdef double length
    for a in range(size):
        roots[a], x[a] = _factored_root(face, a), 1 / (a + 1.5)
    for _round in range(3):
        length = sqrt(dot(x, x, size))
        for a in range(size):
            x[a] *= roots[a] / length
        solve_one(Table(face.factor, size), size, x)
        for a in range(size):
            x[a] *= roots[a]
    return min(1 / sqrt(dot(x, x, size)), face.pivot)


cdef double gap_by_ridge(const Fit* fit) noexcept nogil:
    """That of a smooth fit's own probabilities, were the intercepts balanced."""
    cdef Py_ssize_t last = fit.width - 1, k, j
    cdef vec squares = splat(0), ridges, slopes
    cdef int count
    for k in range(fit.n_outputs):
        for j from 0 <= j < last by LANES:
            count = lanes_for(last - j)
            ridges = load_first(fit.ridges + j, count)
            slopes = multiply_add(ridges, load_first(fit.coef + k * fit.width + j, count),
                                  load_first(fit.slopes + k * fit.width + j, count))
            squares = squares + slopes * slopes / maximum(ridges, splat(1e-300))
    return total(squares) / 2


cdef inline Py_ssize_t balance_room(const Fit* fit) noexcept nogil:
    return fit.n_outputs * (fit.stride + fit.n_outputs + 1)


cdef void balance_intercepts(Fit* fit, double* room) noexcept nogil:
    """Add Newton's step on them to the moves, since the proof needs their slopes to vanish."""
    cdef Py_ssize_t count = fit.n_outputs, stride = fit.stride, k, i, e
    cdef double* rows = take(&room, count * stride)
    cdef double* step = take(&room, count)
    cdef Row ones = fit.X.columns[fit.width - 1]
    memcpy(rows, fit.residuals, count * stride * sizeof(double))
    multiply_moves(fit, rows)
    for k in range(count):
        step[k] = -column_dot(ones, rows + k * stride)
        for i in range(fit.n_rows):
            rows[k * stride + i] = -fit.curvatures[k * stride + i] * fit.coupling[i]
    clear(room, count * count)
    add_dots(fit.curvatures, Lines(count, fit.n_rows, stride, 0, False), Table(rows, stride), count,
             Table(room, count))
    for k in range(count):  # a row of several sums to zero, which is free of cancellation
        room[k * (count + 1)] = 0 if count > 1 else column_dot(ones, fit.curvatures)
        for i in range(count if count > 1 else 0):
            room[k * (count + 1)] -= room[k * count + i] if i != k else 0
    k = max(count - 1, 1)  # the last of several stays
    factor_rows(Table(room, count), k, 0, k)
    solve_one(Table(room, count), k, step)
    for e in range(fit.model.size):
        i = fit.entries[e].output
        if fit.entries[e].column == fit.width - 1 and i < k:
            fit.model.end[e] += step[i]
            add_column(fit.moves + i * stride, step[i], ones)


cdef double duality_gap(Fit* fit, double drift, const Face* face, double enough) except -1 nogil:
    """Bound objective - optimum. It overwrites the residuals and the slopes.

    The scores have moved by at most `drift` since their curvatures were taken. `face` is that of
    the step's factor, or else has a pivot of zero.
    """
    cdef double value = fit.loss + fit.penalty, share = 1, unbalanced = 0, slope, error, steepest
    cdef double divergence = exp(2 * drift) * multiply_moves(fit, fit.residuals)
    cdef Py_ssize_t k, j
    find_slopes(fit)
    # L1 alone needs the residuals shrunk, until no slope exceeds its kink.
    for k in range(0 if fit.is_smooth else fit.n_outputs):
        for j in range(fit.width - 1):
            error = EPSILON * fit.X.sizes[j] * value
            steepest = _open_slope(fit.slopes[k * fit.width + j], error, fit.limits[j])
            if not fit.ridges[j] and share * steepest > fit.limits[j].lasso > 0:
                share = (1 - 2 * EPSILON) * fit.limits[j].lasso / steepest
    cdef double gap = share * divergence + (1 - share) * fit.loss, x
    if share < 1:  # the root of a chi-square is a norm, so a little shrinking costs its square
        x = sqrt(divergence) + (1 - share) * exp(drift) * sqrt(_divergence_of_labels(fit))
        gap = min(gap, x * x)
    for k in range(fit.n_outputs):
        for j in range(fit.width):
            x, slope = fit.coef[k * fit.width + j], share * fit.slopes[k * fit.width + j]
            error = EPSILON * fit.X.sizes[j] * value
            steepest = _open_slope(slope, error, fit.limits[j]) if is_unpenalised(fit, j) else 0
            if not steepest > 0:
                gap += _conjugate_gap(x, slope, error, fit.ridges[j], fit.limits[j])
            elif j < fit.width - 1:
                unbalanced += steepest * _inverse_root(fit, face, Place(k, j))
                if not unbalanced < INFINITY:
                    return INFINITY
                gap += steepest * fabs(x)
            elif steepest > BALANCE * value:
                return INFINITY
    # One more Newton step would balance the unpenalised columns, and its gap would be far less.
    if unbalanced:
        x = _least_eigenvalue(face)
        if not (x > LEAST_EIGENVALUE and unbalanced**2 <= 1e-6 * x * enough):
            return INFINITY
    return max(gap, 0) if gap == gap else INFINITY
