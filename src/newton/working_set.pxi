# The coefficients that one step may move, and the model that it minimises on them.

cdef double NEAR_KINK = 0.9  # a zero whose gradient is under this share of its L1 term stays zero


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
    memcpy(model.gradient, fit.gradient, size * sizeof(double))


cdef void choose_entries(Fit* fit, double radius, double near) noexcept nogil:
    """Set the working set, and all of the model but its Hessian.

    A confident row has no curvature to hold a step back, and one length cannot suit thousands of
    rare columns. So no coefficient alone may move a score by more than `radius`.
    """
    cdef Lasso* model = &fit.model
    cdef Penalty penalty = penalty_on(fit, fit.width)
    cdef double* priorities = fit.step
    cdef double least = rank_for_working_set(&penalty, fit.coef, fit.gradient, near, fit.n_rows,
                                             priorities, model.end)
    cdef Py_ssize_t k, j, at, e
    cdef double x, reach
    model.size, fit.has_all = 0, False
    for k in range(fit.n_outputs):
        for j in range(fit.width):
            at, e = k * fit.width + j, model.size
            if priorities[at] >= least:
                x, reach = fit.coef[at], radius / fit.X.sizes[j]
                fit.entries[e], fit.extras[e] = Place(k, j), fit.ridges[j]
                model.start[e], model.end[e], model.gradient[e] = x, x, fit.gradient[at]
                model.limits[e] = Limits(fit.limits[j].lasso, max(fit.limits[j].lower, x - reach),
                                         min(fit.limits[j].upper, x + reach))
                model.size += 1


cdef double model_curvature(Fit* fit, Py_ssize_t e, double own) noexcept nogil:
    """Return one of the model's diagonal, given the loss's, and note the extra."""
    if not fit.is_smooth:
        fit.extras[e] += 1e-13 * own + 1e-200  # to outweigh the Hessian's rounding error
    return own + fit.extras[e]
