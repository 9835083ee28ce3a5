# The rows' curvatures that a step's model takes.

cdef inline vec weight_in_class(const Fit* fit, Py_ssize_t i, Py_ssize_t k) noexcept nogil:
    """That which some rows' labels give to an output's class."""
    if fit.n_outputs == 1:
        return load(fit.weights + i) * load(fit.targets + i)
    return load(fit.weights + i) * class_share(class_targets(fit, i), k)


cdef double predict_residuals(Fit* fit) noexcept nogil:
    """Note those that the step's model predicts, toward which the next may take secants.

    Return the curvature along the step, of the loss on all the rows and of the ridge.
    """
    cdef Py_ssize_t k, i, e, at
    cdef vec own, others = splat(1e300)  # several classes are each limited only from below
    memcpy(fit.predicted, fit.residuals, fit.n_outputs * fit.stride * sizeof(double))
    cdef double curvature = multiply_moves(fit, fit.predicted), move
    for k in range(fit.n_outputs):
        for i from 0 <= i < fit.n_rows by LANES:
            at, own = k * fit.stride + i, weight_in_class(fit, i, k)
            if fit.n_outputs == 1:
                others = load(fit.weights + i) - own
            store(fit.predicted + at, predicted_residual(load(fit.residuals + at),
                                                         load(fit.predicted + at), own, others))
    if fit.n_kept < fit.X.n_rows:
        for e in range(fit.model.size):
            move = fit.model.end[e] - fit.model.start[e]
            curvature += fit.extras[e] * move * move
    return curvature


cdef inline void _take_class_curvatures(Fit* fit, Py_ssize_t i) noexcept nogil:
    cdef Py_ssize_t k, at
    cdef vec weights = load(fit.weights + i), mass
    cdef vec masses = splat(0) if fit.has_secants else weights
    for at from i <= at < fit.n_outputs * fit.stride by fit.stride:
        prefetch_near(fit.curvatures + at, 2 * CACHE_LINE)
        store(fit.curvatures + at, load_early(fit.scores + at))
    to_probabilities(fit.curvatures + i, fit.stride, fit.n_outputs, False)
    for k in range(fit.n_outputs):
        at = k * fit.stride + i
        mass = weights * load(fit.curvatures + at)
        if fit.has_secants:
            mass = secant_mass(mass, weight_in_class(fit, i, k) + load_early(fit.predicted + at))
            masses = masses + mass
        store(fit.curvatures + at, mass)
    store(fit.coupling + i, where(splat(0) < masses, splat(1) / masses, splat(0)))


cdef void _take_curvatures(void* work, Py_ssize_t task) noexcept nogil:
    cdef Fit* fit = <Fit*>work
    cdef Range rows = share_of(fit.n_rows, task, fit.n_tasks)
    cdef Py_ssize_t i
    for i from rows.start <= i < rows.stop by LANES:
        if fit.n_outputs > 1:
            _take_class_curvatures(fit, i)
        elif fit.has_secants:
            store(fit.curvatures + i, binary_secant(load(fit.scores + i), load(fit.targets + i),
                                                    load(fit.weights + i), load(fit.predicted + i)))
        else:
            store(fit.curvatures + i, load(fit.tangents + i))


cdef inline int take_curvatures(Fit* fit, bint as_secants) except -1 nogil:
    """Take the true ones, or else secants toward the predicted residuals, if the loss has any.

    The rows must last have been evaluated where they are.
    """
    fit.has_secants = as_secants and is_cross_entropy(fit.kind)
    return share_out(fit, _take_curvatures, fit)


cdef void keep_rows(Fit* fit, double neglect, double price) noexcept nogil:
    """Leave out those that have under this share of the mean curvature, if there are enough.

    The `price` of copying the rest is a share of the solve's work.
    """
    cdef double* each = fit.predicted
    cdef Py_ssize_t n_rows = fit.X.n_rows, count = 0, i, at
    cdef vec row, c, whole = splat(0)
    for i from 0 <= i < fit.n_rows by LANES:
        row = splat(0)
        for at from i <= at < fit.n_outputs * fit.stride by fit.stride:
            c = load_early(fit.curvatures + at)
            row = multiply_add(c, splat(1) - c * load(fit.coupling + i), row)
        store(each + i, row)
        whole = whole + row
    cdef double least = neglect * total(whole) / n_rows
    for i in range(n_rows):
        fit.kept[count] = i
        count += each[i] >= least
    fit.n_kept = count if 0 < count < (1 - price) * n_rows else n_rows
    if fit.n_kept == n_rows:
        for i in range(n_rows):
            fit.kept[i] = i


cdef inline void pick_rows(
    item* out, const double* line, const int32_t* rows, Py_ssize_t count, Py_ssize_t length
) noexcept nogil:
    """Copy some rows' values, which are in order, and pad them to `length`."""
    cdef Py_ssize_t i
    if rows[count - 1] - rows[0] < count:
        line += rows[0]
        for i in range(count):
            out[i] = <item>line[i]
    else:
        for i in range(count):
            out[i] = <item>line[rows[i]]
    for i in range(count, length):
        out[i] = 0
