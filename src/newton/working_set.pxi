# The coefficients that one step may move: those in use, and those whose slope would soon move them.

cpdef enum:
    FEWEST_ENTERING = 16  # a Hessian of this order costs about as much as a pass

cdef double NEAR_KINK = 0.9  # a zero whose slope is under this share of its L1 term stays zero


cdef inline double urge_of(double x, double slope, Limits limits) noexcept nogil:
    """How strongly a resting coefficient is drawn away: above zero if it would move."""
    cdef double up = -slope - (limits.lasso if x >= 0 else -limits.lasso)
    cdef double down = slope - (limits.lasso if x <= 0 else -limits.lasso)
    return max(up if x < limits.upper else -INFINITY, down if x > limits.lower else -INFINITY)


cdef void choose_all(Fit* fit) noexcept nogil:
    """As `choose_entries`, with every coefficient and no radius."""
    cdef Lasso* model = &fit.model
    cdef Py_ssize_t size = fit.n_outputs * fit.width, k, j, e
    if not fit.has_all:
        for k in range(fit.n_outputs):
            for j in range(fit.width):
                e = k * fit.width + j
                fit.entries[e], fit.extras[e] = Place(k, j), fit.ridges[j]
                model.limits[e] = fit.limits[j]
    model.size, fit.has_all = size, True
    memcpy(model.start, fit.coef, size * sizeof(double))
    memcpy(model.end, fit.coef, size * sizeof(double))
    for e in range(size):
        model.gradient[e] = fit.slopes[e] + fit.extras[e] * fit.coef[e]


cdef void choose_entries(Fit* fit, double radius) noexcept nogil:
    """Set the working set, and all of the model but its Hessian.

    A confident row has no curvature to hold a step back, and one length cannot suit thousands of
    rare columns. So no coefficient alone may move a score by more than `radius`.
    """
    cdef Lasso* model = &fit.model
    cdef Py_ssize_t n_used = 0, n_near = 0, count = 0, k, j, e
    cdef Limits* limits
    cdef double* urges = model.end
    cdef double x, slope, urge, least = -INFINITY
    for k in range(fit.n_outputs):
        for j in range(fit.width):
            x = fit.coef[k * fit.width + j]
            slope = fit.slopes[k * fit.width + j] + fit.ridges[j] * x
            if (x == 0) & (fabs(slope) < NEAR_KINK * fit.limits[j].lasso):
                continue
            if state_of(x, fit.limits[j]):
                urge, n_used = INFINITY, n_used + 1
            else:
                urge = urge_of(x, slope, fit.limits[j])
                if not urge > (NEAR_KINK - 1) * fit.limits[j].lasso:
                    continue
                urges[n_near], n_near = urge, n_near + 1
            fit.entries[count], fit.extras[count] = Place(k, j), urge
            model.start[count], model.gradient[count] = x, slope
            count += 1
    e = n_near - max(<Py_ssize_t>FEWEST_ENTERING, n_used, fit.n_rows // 2)  # few more can last
    if e > 0:
        nth_element(urges, urges + e, urges + n_near)
        least = urges[e]
    model.size, fit.has_all = 0, False
    for e in range(count):
        if fit.extras[e] >= least:
            count, j = model.size, fit.entries[e].column
            fit.entries[count], fit.extras[count] = fit.entries[e], fit.ridges[j]
            model.start[count] = model.end[count] = model.start[e]
            model.gradient[count], model.limits[count] = model.gradient[e], fit.limits[j]
            x, limits = model.start[e], model.limits + count
            limits.lower = max(limits.lower, x - radius / fit.X.sizes[j])
            limits.upper = min(limits.upper, x + radius / fit.X.sizes[j])
            model.size += 1


cdef double model_curvature(Fit* fit, Py_ssize_t e, double own) noexcept nogil:
    """Return one of the model's diagonal, given the loss's, and note the extra."""
    if not fit.is_smooth:
        fit.extras[e] += 1e-13 * own + 1e-200  # to outweigh the Hessian's rounding error
    return own + fit.extras[e]
