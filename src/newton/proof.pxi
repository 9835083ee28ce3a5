# The duality gap at the probabilities that a short step predicts; docs/solver.md derives it.
#
# Every rounding error is charged to the bound, so data too wild for this gets none.

cdef double EPSILON = 2.220446049250313e-16
cdef double BALANCE = 1e-12  # of the objective: an intercept's slope that is rounding error
cdef double SHORT_MOVE = 0.25  # of any score. No probability can then fall below zero
cdef double LEAST_PIVOT = 1e-10  # a smaller one may hide a direction that separates rows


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


cdef bint _is_in_face(const Fit* fit, const Face* face, Place entry) noexcept nogil:
    """Whether the step's factor covers a coefficient, as it does not one that a limit stopped."""
    cdef Py_ssize_t a
    cdef Place other
    for a in range(face.size if face.pivot > LEAST_PIVOT else 0):
        other = fit.entries[face.places[a]]
        if other.output == entry.output and other.column == entry.column:
            return True
    return face.pivot > LEAST_PIVOT and entry.output == 0 and is_shiftable(fit, entry.column)


cdef double duality_gap(Fit* fit, double drift, const Face* face, double enough) noexcept nogil:
    """Bound objective - optimum. It overwrites the residuals and the slopes.

    The scores have moved by at most `drift` since their curvatures were taken. `face` is that of
    the step's factor, or else has a pivot of zero.
    """
    cdef double value = fit.loss + fit.penalty, share = 1, unbalanced = 0, slope, error, steepest
    cdef double divergence = exp(2 * drift) * bend_moves(fit, fit.residuals)
    cdef double* room
    cdef Py_ssize_t k, j
    find_slopes(fit)
    # L1 alone needs the residuals shrunk, until no slope exceeds its kink.
    for k in range(fit.n_outputs):
        for j in range(fit.width - 1):
            error = EPSILON * fit.sizes[j] * value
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
            error = EPSILON * fit.sizes[j] * value
            steepest = _open_slope(slope, error, fit.limits[j]) if is_unpenalised(fit, j) else 0
            if not steepest > 0:
                gap += _conjugate_gap(x, slope, error, fit.ridges[j], fit.limits[j])
            elif j < fit.width - 1:
                if not _is_in_face(fit, face, Place(k, j)):
                    return INFINITY
                room = fit.residuals
                unbalanced += steepest / sqrt(bend_column(fit, Place(k, j), &room))
                gap += steepest * fabs(x)
            elif steepest > BALANCE * value:
                return INFINITY
    # One more Newton step would balance the unpenalised columns, and its gap would be far less.
    if unbalanced and not unbalanced**2 <= 1e-6 * face.pivot * enough:
        return INFINITY
    return max(gap, 0) if gap == gap else INFINITY
