# Prove that most zeros should stay zero, without reading their columns.
#
# Along a path, the residuals r stay near a multiple t of earlier ones s, whose gradient is known.
# By Cauchy and Schwarz, |x @ r| <= |t x @ s| + |x| |r - t s|. If that is within a zero's L1 term,
# it adds nothing to the duality gap, whatever its gradient is.

cdef double SCREENING_ERROR = 1e-12  # of |r|, for the rounding errors of the earlier gradient
# The most that the unscreened may cost, as a share of the whole gradient. On genes, pixels and
# embeddings, half or twice this share read up to half as much again.
cdef double MOST_UNSCREENED = 0.25


cdef struct Screen:
    double* residuals  # the earlier ones
    double* gradient  # of the loss, at those
    double* norms  # of the columns
    Place* unscreened
    double* found  # their gradient
    int32_t* columns  # those with a coefficient that is not held at zero, but for the intercepts'
    Py_ssize_t n_columns


cdef inline Py_ssize_t screen_workspace(const Fit* fit) noexcept nogil:
    return fit.n_outputs * (fit.stride + 4 * fit.width) + fit.width


cdef Screen new_screen(const Fit* fit, double* workspace) noexcept nogil:
    """Its earlier residuals are zeros. The fit's columns must have been filled."""
    cdef Py_ssize_t size = fit.n_outputs * fit.width, j
    cdef Screen screen
    cdef Row column
    clear(workspace, fit.n_outputs * fit.stride + size)
    screen.residuals = take(&workspace, fit.n_outputs * fit.stride)
    screen.gradient, screen.found = take(&workspace, size), take(&workspace, size)
    screen.unscreened, screen.norms = <Place*>take(&workspace, size), take(&workspace, fit.width)
    screen.columns = <int32_t*>workspace
    for j in range(fit.width):
        column = fit.X.columns[j]
        screen.norms[j] = sqrt(dot(column.values, column.values, column.count))
    return screen


cdef double _distance(
    const double* now, double share, const double* earlier, Py_ssize_t count
) noexcept nogil:
    cdef vec squares = splat(0), rest
    cdef Py_ssize_t i
    for i from 0 <= i < count by LANES:
        rest = load(now + i) - splat(share) * load(earlier + i)
        squares = multiply_add(rest, rest, squares)
    return sqrt(total(squares)) + SCREENING_ERROR * sqrt(dot(now, now, count))


cdef Py_ssize_t _list_unscreened(Fit* fit, Screen* screen) noexcept nogil:
    """Set the whole gradient to its estimate, and count the entries for which that will not do."""
    cdef Py_ssize_t count = 0, k, j, at
    cdef const double* now
    cdef const double* earlier
    cdef double share, distance, estimate, bound
    for k in range(fit.n_outputs):
        now, earlier = fit.residuals + k * fit.stride, screen.residuals + k * fit.stride
        share = dot(now, earlier, fit.n_rows) / (dot(earlier, earlier, fit.n_rows) + 1e-300)
        distance = _distance(now, share, earlier, fit.n_rows)
        for j in range(fit.width):
            at = k * fit.width + j
            fit.gradient[at] = estimate = share * screen.gradient[at]
            bound = fabs(estimate) + distance * screen.norms[j]
            screen.unscreened[count] = Place(k, j)
            count += not is_held_at_zero(fit.coef[at], bound, fit.limits[j])
    return count


cdef int _renew(Fit* fit, Screen* screen) except -1 nogil:
    cdef Py_ssize_t k, j
    find_gradient(fit)
    memcpy(screen.residuals, fit.residuals, fit.n_outputs * fit.stride * sizeof(double))
    for k from 0 <= k < fit.n_outputs * fit.width by fit.width:
        for j in range(fit.width):
            screen.gradient[k + j] = fit.gradient[k + j] - fit.ridges[j] * fit.coef[k + j]
    return 0


cdef int find_screened_gradient(Fit* fit, Screen* screen) except -1 nogil:
    """As `find_gradient`, but a zero that is sure to stay so may get only an estimate."""
    cdef Py_ssize_t count = _list_unscreened(fit, screen), e, j, at
    cdef int32_t* last = screen.columns
    if entries_cost(fit, screen.unscreened, count) < MOST_UNSCREENED * columns_cost(fit):
        find_gradient_of(fit, screen.unscreened, count, screen.found)
        for e in range(count):
            fit.gradient[index_of(fit, screen.unscreened[e])] = screen.found[e]
    else:
        _renew(fit, screen)
    for e in range(count):
        last[0] = j = screen.unscreened[e].column
        at = index_of(fit, screen.unscreened[e])
        if j < fit.width - 1:
            last += not is_held_at_zero(fit.coef[at], fit.gradient[at], fit.limits[j])
    sort(screen.columns, last)
    screen.n_columns = unique(screen.columns, last) - screen.columns
    return 0
