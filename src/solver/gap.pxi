# The duality gap, which bounds objective - optimum. docs/solver.md derives it.
#
# It is the sum of two gaps in Fenchel's inequality: the loss's, which a source sums over its rows,
# and the penalty's.

cdef double BALANCE = 1e-12  # of the objective: an intercepts' gradient that is rounding error


cdef struct DualPoint:
    # Other residuals than the point's own.
    const double* gradient  # of the coefficients, were those the residuals
    double imbalance  # the sum of the sizes of the intercepts' gradient
    double divergence  # the loss's gap
    double divergence_of_zero  # that of residuals of zero, by the same measure; or infinity
    const double* errors  # each unpenalised column's `gradient_error`; or NULL for none
    const int32_t* columns  # all those that may add to the gap; or NULL
    Py_ssize_t n_columns


cdef inline bint is_held_at_zero(double x, double gradient, Limits limits) noexcept nogil:
    """By its L1 term, so that it adds nothing to the gap."""
    return (x == 0) & (fabs(gradient) < limits.lasso)


cpdef double gradient_error(Py_ssize_t n_rows, double value) noexcept nogil:
    """Bound the rounding error of a column's gradient, for each unit of its values' size.

    That is six deviations of the worst sum: term by term, and sorted by sign.
    """
    return DBL_EPSILON / 2 * sqrt(<double>n_rows) * value


cdef double penalty_gap(
    const Penalty* penalty, const double* coef, const DualPoint* dual, double share,
    double* by_column,
) noexcept nogil:
    """Return its part at a share of the dual point, and write each column's unless that is NULL.

    An unpenalised gradient must vanish. Within its rounding error it counts as zero, and what it
    could still tilt the objective is charged.
    """
    cdef Py_ssize_t place, j, k, at
    cdef double gap = 0, own, x, gradient, ridge, error
    cdef Limits limits
    if is_even_ridge(penalty) and by_column == NULL:
        return dot(dual.gradient, dual.gradient, size_of(penalty)) / (2 * penalty.ridges[0])
    for place in range(penalty.n_columns if dual.columns == NULL else dual.n_columns):
        j = place if dual.columns == NULL else dual.columns[place]
        ridge, limits = penalty.ridges[j * penalty.step], penalty.limits[j * penalty.step]
        own, error = 0, 0 if ridge or limits.lasso or dual.errors == NULL else dual.errors[j]
        for k in range(penalty.n_outputs):
            at = j * penalty.column_stride + k * penalty.output_stride
            x, gradient = coef[at], dual.gradient[at]
            if share < 1:
                gradient = share * (gradient - ridge * x) + ridge * x
            if error and fabs(gradient) <= error:
                own += fabs(gradient * x)
            else:
                own += penalty_conjugate_gap(x, gradient, ridge, limits)
        if by_column != NULL:
            by_column[j] = own
        elif own == INFINITY:
            return INFINITY
        gap += own
    return gap


cdef double _feasible_share(
    const Penalty* penalty, const double* coef, const DualPoint* dual
) noexcept nogil:
    """Return that of the residuals which leaves no L1 term outweighed toward an open side."""
    cdef Py_ssize_t place, j, k, at
    cdef double share = 1, of_loss
    cdef Limits limits
    if is_even_ridge(penalty):
        return 1
    for place in range(penalty.n_columns if dual.columns == NULL else dual.n_columns):
        j = place if dual.columns == NULL else dual.columns[place]
        limits = penalty.limits[j * penalty.step]
        if not limits.lasso:
            continue
        for k in range(penalty.n_outputs):
            at = j * penalty.column_stride + k * penalty.output_stride
            of_loss = dual.gradient[at] - penalty.ridges[j * penalty.step] * coef[at]
            if share * fabs(of_loss) > limits.lasso:
                if fabs(limits.lower if of_loss > 0 else limits.upper) == INFINITY:
                    share = (1 - 2 * DBL_EPSILON) * limits.lasso / fabs(of_loss)
    return share


cdef double duality_gap(
    const Penalty* penalty, const double* coef, const DualPoint* dual, double value
) noexcept nogil:
    """Return the lesser of the gaps at the dual point, and at its feasible share.

    `value` is the objective's.
    """
    if not dual.imbalance <= BALANCE * value:
        return INFINITY
    cdef double gap = dual.divergence + penalty_gap(penalty, coef, dual, 1, NULL)
    cdef double share = _feasible_share(penalty, coef, dual), by_convexity, by_norm
    if share < 1:
        # The divergence is convex, and that of no residuals is the loss. Its root is also a norm.
        by_convexity = (share * dual.divergence
                        + (1 - share) * (value - penalty_value(penalty, coef)))
        by_norm = sqrt(dual.divergence) + (1 - share) * sqrt(dual.divergence_of_zero)
        gap = min(gap, min(by_convexity, by_norm * by_norm)
                  + penalty_gap(penalty, coef, dual, share, NULL))
    return max(gap, 0) if gap == gap else INFINITY
