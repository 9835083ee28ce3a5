# Minimise a model that has a ridge by conjugate gradients, on the coefficients that are not held.
#
# The preconditioner is the diagonal, with each output's columns centred through its intercept.

cpdef enum:
    MOST_FACES = 4  # in one step
    SOFTENED_RANGE = 1000  # times the ridge; see `CentredDiagonal`
    MOMENTS_PRICE = 30  # products times moves, after which the preconditioner is built again

cdef double LOOSEST_CG = 0.3  # the share of its gain that a solve may seem to leave


cdef struct CG:
    Curved* curved
    # Per output and column.
    double* gradient  # of the model's quadratic, at its end
    double* sides  # the sign that each L1 term is taken to have
    double* inverses  # of the diagonal; zero for one that is held
    double* residual
    double* solved  # the preconditioner's step for that
    double* direction
    double* product
    # Per column.
    double* shifts  # 1 / outputs if they are all free, so that the loss ignores their mean
    double* slacks  # 1 / ridge
    double* mean


cdef inline Py_ssize_t cg_workspace(const Fit* fit) noexcept nogil:
    return 7 * padded(fit.n_outputs * fit.width) + 4 * fit.width


cdef void _take_face(CG* work) noexcept nogil:
    """Choose the free coefficients, and set the preconditioner and the residual."""
    cdef const Curved* curved = work.curved
    cdef const Fit* fit = curved.fit
    cdef const Lasso* model = &fit.model
    cdef Py_ssize_t last = fit.width - 1, k, j, e
    cdef vec diagonal, ridges
    cdef double x
    for e from 0 <= e < model.size by LANES:
        ridges = load_first(fit.extras + e, lanes_for(model.size - e))
        diagonal = ridges + load_first(curved.scatters + e, lanes_for(model.size - e))
        ridges = minimum(diagonal / ridges, splat(SOFTENED_RANGE))
        store(work.inverses + e, root(root(ridges)) / diagonal)
    for e in range(model.size):
        work.residual[e] = -work.gradient[e]
    for j in range(fit.width):
        work.shifts[j] = 1 / <double>fit.n_outputs
    for k in range(fit.n_outputs):
        for j in range(last if fit.is_smooth else 0, fit.width):
            e = k * fit.width + j
            x = model.end[e]
            work.sides[e] = copysign(1, x if x else work.residual[e])
            work.residual[e] -= work.sides[e] * fit.limits[j].lasso
            if not (state_of(x, fit.limits[j])
                    or kkt_violation(x, work.gradient[e], fit.limits[j]) > 0):
                work.inverses[e] = work.shifts[j] = 0


cdef void _add_mean(const CG* work, double* table, double* extra) noexcept nogil:
    """Replace each free column's mean over the outputs by `extra`, and leave that mean there."""
    cdef const Fit* fit = work.curved.fit
    cdef Py_ssize_t k, j
    clear(work.mean, fit.width)
    for k in range(fit.n_outputs):
        add_scaled(work.mean, 1, table + k * fit.width, fit.width)
    for j in range(fit.width):
        work.mean[j] *= work.shifts[j]
        extra[j] -= work.mean[j]
    for k in range(fit.n_outputs):
        add_scaled(table + k * fit.width, 1, extra, fit.width)
    for j in range(fit.width):
        extra[j] = work.mean[j] * work.slacks[j]


cdef double _precondition(CG* work) noexcept nogil:
    """Set `solved`, and return it times the residual."""
    cdef const Fit* fit = work.curved.fit
    cdef Py_ssize_t width = fit.width, last = width - 1, k, j
    cdef double* extra = work.mean + width
    cdef const double* source = work.residual
    cdef const double* means
    cdef const double* inverses
    cdef double* solved
    cdef double pull
    if fit.n_outputs > 1:  # the ridge alone acts on a mean, so its step is known
        source = <double*>memcpy(work.solved, work.residual, fit.model.size * sizeof(double))
        clear(extra, width)
        _add_mean(work, work.solved, extra)
    for k in range(fit.n_outputs):
        solved, inverses = work.solved + k * width, work.inverses + k * width
        means = work.curved.means + k * width
        pull = source[k * width + last] if inverses[last] else 0
        for j in range(width):
            solved[j] = inverses[j] * (source[k * width + j] - pull * means[j])
        solved[last] -= dot(means, solved, last) if inverses[last] else 0
    if fit.n_outputs > 1:
        _add_mean(work, work.solved, extra)
    return dot(work.solved, work.residual, fit.model.size)


cdef double _left_over(const CG* work) noexcept nogil:
    """Twice the most that the free coefficients could still gain, were the ridge all they had."""
    cdef const Fit* fit = work.curved.fit
    cdef Py_ssize_t k, j, e
    cdef vec squares = splat(0), residual
    cdef int count
    for k in range(fit.n_outputs):
        for j from 0 <= j < fit.width by LANES:
            e, count = k * fit.width + j, lanes_for(fit.width - j)
            residual = where(splat(0) < load_first(work.inverses + e, count),
                             load_first(work.residual + e, count), splat(0))
            squares = multiply_add(residual * residual, load_first(work.slacks + j, count), squares)
    return total(squares)


cdef Py_ssize_t _solve_face(
    CG* work, Py_ssize_t most, double goal, double allowed, double* gained
) except -1 nogil:
    """Set the fit's `step`, add to twice the gain, and return the number of products.

    It is found loosely far from the optimum, and near it as closely as the proof needs.
    """
    cdef Fit* fit = work.curved.fit
    cdef Py_ssize_t size = fit.model.size, n_products = 0, e
    cdef double value = 2 * (fit.loss + fit.penalty), overlap = _precondition(work)
    cdef double length, gain, left, share
    memcpy(work.direction, work.solved, size * sizeof(double))
    clear(fit.step, size)
    while n_products < most and overlap > 0:
        multiply_curved(work.curved, work.direction, work.product)
        let_signals_through(&fit.model.work, product_cost(fit))
        n_products, length = n_products + 1, overlap / dot(work.direction, work.product, size)
        if not 0 < length < INFINITY:
            break
        add_scaled(fit.step, length, work.direction, size)
        add_scaled(work.residual, -length, work.product, size)
        gain, left = n_products * length * overlap, _left_over(work)  # Nash and Sofer (1990)
        gained[0] += length * overlap
        share = gained[0] / value
        if share <= goal:
            if left <= allowed * value and min(2 * gain, left) <= gained[0]:
                break
        elif min(gain, 3 * left) <= goal * value:
            break
        elif min(gain, left) <= gained[0] * min(LOOSEST_CG, sqrt(sqrt(share)) / 2):
            break
        length, overlap = overlap, _precondition(work)
        for e in range(size):
            work.direction[e] = work.solved[e] + overlap / length * work.direction[e]
    return n_products


cdef bint _clip(CG* work, double length) noexcept nogil:
    """Put a point along the step in `solved`, within the limits. Say whether any had a say.

    One that passes zero is drawn back as far as its L1 term could draw it against the ridge.
    """
    cdef const Fit* fit = work.curved.fit
    cdef bint is_clipped = False
    cdef double x, kept
    cdef Py_ssize_t e
    cdef Limits limits
    for e in range(fit.model.size):
        limits, x = fit.model.limits[e], fit.model.end[e] + length * fit.step[e]
        kept = x * work.sides[e]
        if kept < 0 < limits.lasso:
            kept = min(0, kept + 2 * limits.lasso / fit.extras[e])
        work.solved[e] = bounded(kept * work.sides[e], limits)
        is_clipped |= work.solved[e] != x
    return is_clipped


cdef double _move_to_clipped(CG* work) except? -1 nogil:
    """Return how far the model would fall there, and if it would, make that its end."""
    cdef Lasso* model = &work.curved.fit.model
    cdef Lasso ahead = Lasso(model.size, work.gradient, model.end, model.limits, NULL, 0)
    cdef Py_ssize_t e
    for e in range(model.size):
        work.direction[e] = work.solved[e] - model.end[e]
    multiply_curved(work.curved, work.direction, work.product)
    cdef double fall = linear_fall(&ahead, work.solved)
    fall -= dot(work.direction, work.product, model.size) / 2
    if fall > 0:
        memcpy(model.end, work.solved, model.size * sizeof(double))
        add_scaled(work.gradient, 1, work.product, model.size)
    return fall


cdef Py_ssize_t step_by_cg(
    Curved* curved, double* workspace, Py_ssize_t most, double goal, double allowed
) except -1 nogil:
    """Set the model's end, and return the number of products.

    A step that meets a limit is projected, and shortened until it descends, as Moré and
    Toraldo (1991) do.
    """
    cdef Fit* fit = curved.fit
    cdef Py_ssize_t size = fit.model.size, each = padded(size), n_products = 0, j, _face
    cdef double gained = 0, before, length, fall
    cdef CG work
    work.curved, work.gradient, work.sides = curved, take(&workspace, each), take(&workspace, each)
    work.inverses, work.residual = take(&workspace, each), take(&workspace, each)
    work.solved, work.direction = take(&workspace, each), take(&workspace, each)
    work.product, work.shifts = take(&workspace, each), take(&workspace, fit.width)
    work.slacks, work.mean = take(&workspace, fit.width), workspace
    for j in range(fit.width):
        work.slacks[j] = 1 / fit.ridges[j] if j < fit.width - 1 else 0
    memcpy(work.gradient, fit.model.gradient, size * sizeof(double))
    take_curved_rows(curved, not curved.age * curved.n_products < MOMENTS_PRICE)
    for _face in range(MOST_FACES):
        _take_face(&work)
        before, length = gained, 1
        n_products += _solve_face(&work, most - n_products, goal, allowed, &gained)
        if fit.is_smooth:
            add_scaled(fit.model.end, 1, fit.step, size)
            break
        if not _clip(&work, 1):
            memcpy(fit.model.end, work.solved, size * sizeof(double))
            break
        fall, n_products = _move_to_clipped(&work), n_products + 1
        while not fall > 0 and length > 1e-3:
            length, n_products = length / 4, n_products + 1
            _clip(&work, length)
            fall = _move_to_clipped(&work)
        fall, gained = gained, before + 2 * max(fall, 0)
        if gained == before or gained > 0.9 * fall and gained > 2 * goal * (fit.loss + fit.penalty):
            break
    return n_products
