# The penalty: on each coefficient x, ridge / 2 * x**2 + lasso * |x|, within bounds.
#
# A gradient here is that of the smooth terms, which are the loss and the ridge.

cpdef enum:
    FEWEST_ENTERING = 16  # a Hessian of this order costs about as much as a pass


cdef struct Limits:
    double lasso  # the cost of the coefficient's size
    double lower
    double upper


cdef struct Penalty:
    const double* ridges
    const Limits* limits
    Py_ssize_t step  # 1 if each column has its own of those, and 0 if all share them
    # The shape and the layout of the coefficients, and of any table like them.
    Py_ssize_t n_columns
    Py_ssize_t n_outputs
    Py_ssize_t column_stride
    Py_ssize_t output_stride


cdef inline Py_ssize_t size_of(const Penalty* penalty) noexcept nogil:
    return penalty.n_columns * penalty.n_outputs


cdef inline bint is_even_ridge(const Penalty* penalty) noexcept nogil:
    """Whether it is one ridge and no more, so that one long sum serves, which is far quicker."""
    if penalty.step or not penalty.ridges[0]:
        return False
    return not penalty.limits[0].lasso and is_unbounded(penalty.limits[0])


cdef inline double penalty_of(double x, double ridge, double lasso) noexcept nogil:
    return ridge / 2 * x * x + lasso * fabs(x)


cdef inline double lasso_change(double old, double new, Limits limits) noexcept nogil:
    return limits.lasso * (fabs(new) - fabs(old))


cdef inline double bounded(double x, Limits limits) noexcept nogil:
    return min(max(x, limits.lower), limits.upper)


cdef inline bint is_unbounded(Limits limits) noexcept nogil:
    return limits.lower == -INFINITY and limits.upper == INFINITY


cdef inline double soft_threshold(double x, double lasso) noexcept nogil:
    return x - min(max(x, -lasso), lasso)


cdef inline double coordinate_minimum(
    double x, double gradient, double curvature, Limits limits
) noexcept nogil:
    """The proximal step: to the minimum of a parabola plus the L1 term, within the bounds."""
    return bounded(soft_threshold(curvature * x - gradient, limits.lasso) / curvature, limits)


cdef inline double penalty_conjugate_gap(
    double x, double gradient, double ridge, Limits limits
) noexcept nogil:
    """The gap in Fenchel's inequality: how far x is above the minimum of penalty + v * x.

    Here v is the loss's part of the gradient, so that minimum is minus the conjugate at -v.
    """
    cdef double best
    if ridge:
        best = coordinate_minimum(x, gradient, ridge, limits)
    elif fabs(gradient) <= limits.lasso:
        best = bounded(0, limits)
    else:
        best = bounded(copysign(INFINITY, -gradient), limits)
        if fabs(best) == INFINITY:
            return INFINITY
    return (x - best) * (gradient - ridge / 2 * (x - best)) + lasso_change(best, x, limits)


cdef inline Limits face_of(double x, Limits limits) noexcept nogil:
    """The stretch around x on which the L1 term is linear, with its slope there."""
    if not limits.lasso:
        return limits
    return Limits(copysign(limits.lasso, x), max(limits.lower, 0) if x >= 0 else limits.lower,
                  min(limits.upper, 0) if x <= 0 else limits.upper)


cdef inline int state_of(double x, Limits limits) noexcept nogil:
    """Zero if x rests at its kink or a bound, and else a mark of its face."""
    # No branch, since the signs are as good as random.
    cdef int sign = (x > 0) - (x < 0) if limits.lasso else 1
    return ((limits.lower < x) & (x < limits.upper)) * sign


cdef inline double _fall_upward(double x, double gradient, Limits limits) noexcept nogil:
    if x >= limits.upper:
        return -INFINITY
    return -gradient - (limits.lasso if x >= 0 else -limits.lasso)


cdef inline double _fall_downward(double x, double gradient, Limits limits) noexcept nogil:
    if x <= limits.lower:
        return -INFINITY
    return gradient - (limits.lasso if x <= 0 else -limits.lasso)


cdef inline double kkt_violation(double x, double gradient, Limits limits) noexcept nogil:
    """How steeply the objective falls as x moves the better way. Above zero, x would move."""
    return max(_fall_upward(x, gradient, limits), _fall_downward(x, gradient, limits))


cdef double least_subgradient(double x, double gradient, Limits limits) noexcept nogil:
    return max(_fall_downward(x, gradient, limits), 0) - max(_fall_upward(x, gradient, limits), 0)


cdef double penalty_value(const Penalty* penalty, const double* coef) noexcept nogil:
    cdef Py_ssize_t j, k
    cdef double value = 0, x
    if is_even_ridge(penalty):
        return penalty.ridges[0] / 2 * dot(coef, coef, size_of(penalty))
    for k in range(penalty.n_outputs):
        for j in range(penalty.n_columns):
            x = coef[j * penalty.column_stride + k * penalty.output_stride]
            if x:
                value += penalty_of(x, penalty.ridges[j * penalty.step],
                                    penalty.limits[j * penalty.step].lasso)
    return value


cdef double rank_for_working_set(
    const Penalty* penalty, const double* coef, const double* gradient, double near,
    Py_ssize_t n_rows, double* priorities, double* workspace,
) noexcept nogil:
    """Give each coefficient a priority, and return the least of those that a step may move.

    They are those in use, and the resting ones whose gradient is at least a share `near` of what
    would move them. Few more than there are rows can last, so only the steepest of those enter.
    """
    cdef Py_ssize_t n_used = 0, n_near = 0, j, k, at
    cdef Limits limits
    cdef double violation
    for k in range(penalty.n_outputs):
        for j in range(penalty.n_columns):
            at = j * penalty.column_stride + k * penalty.output_stride
            limits, priorities[at] = penalty.limits[j * penalty.step], -INFINITY
            if (coef[at] == 0) & (fabs(gradient[at]) < near * limits.lasso):  # as most are
                continue
            violation = kkt_violation(coef[at], gradient[at], limits)
            if state_of(coef[at], limits):
                priorities[at] = INFINITY
                n_used += 1
            elif violation > (near - 1) * limits.lasso:
                priorities[at] = workspace[n_near] = violation / (limits.lasso or 1)
                n_near += 1
    cdef Py_ssize_t n_left_out = n_near - max(<Py_ssize_t>FEWEST_ENTERING, n_used, n_rows // 2)
    if n_left_out <= 0:
        return -DBL_MAX
    nth_element(workspace, workspace + n_left_out, workspace + n_near)
    return workspace[n_left_out]
