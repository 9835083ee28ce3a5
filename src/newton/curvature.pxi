# The rows' curvatures that a step's model takes.

cdef double LEAST_SHARE = 0.1  # of a probability, that a model is believed to leave
cdef double LEAST_MASS = 1e-100  # of a class in a row; the ratio of two is then finite


cdef inline vec mass_of_label(const Fit* fit, Py_ssize_t i, Py_ssize_t k) noexcept nogil:
    """The rows' weight in a class. With one output, the first class is the positive one."""
    cdef vec weights = load(fit.weights + i), targets = load(fit.targets + i)
    if fit.n_outputs == 1:
        return weights * (splat(1) - targets if k else targets)
    return where(targets == splat(k), weights, splat(0))


cdef double take_aims(Fit* fit) noexcept nogil:
    """Note the weighted probabilities that the step's model foretells.

    Return the curvature along the step, of the loss on all the rows and of the ridge.
    """
    cdef Py_ssize_t count = fit.n_outputs, k, i, e, at
    cdef vec own, aim, sign
    memcpy(fit.aims, fit.residuals, count * fit.stride * sizeof(double))
    cdef double curvature = bend_moves(fit, fit.aims), move
    for k in range(max(count, 2) - 1, -1, -1):
        at, sign = k % count * fit.stride, splat(-1 if k == count else 1)
        for i from 0 <= i < fit.n_rows by LANES:
            own = mass_of_label(fit, i, k)
            aim = splat(LEAST_SHARE) * multiply_add(sign, load(fit.residuals + at + i), own)
            store(fit.aims + k * fit.stride + i,
                  maximum(aim, multiply_add(sign, load(fit.aims + at + i), own)))
    for e in range(fit.model.size if fit.n_kept < fit.X.n_rows else 0):
        move = fit.model.end[e] - fit.model.start[e]
        curvature += fit.extras[e] * move * move
    return curvature


cdef inline vec _logarithmic_mean(vec a, vec b) noexcept nogil:
    """The slope of exp between the two points where it has these values."""
    cdef vec low = maximum(minimum(a, b), splat(LEAST_MASS))
    cdef vec rise = maximum(magnitude(a - b) / low, splat(1e-16))
    return low * rise / log1p_nonnegative(rise)


cdef void _take_curvatures(void* work, Py_ssize_t task) noexcept nogil:
    cdef Fit* fit = <Fit*>work
    cdef Range rows = share_of(fit.n_rows, task, fit.n_tasks)
    cdef Py_ssize_t stride = fit.stride, i, at
    cdef double* c = fit.curvatures
    cdef vec weights, one, other
    for i from rows.start <= i < rows.stop by LANES:
        weights, other = load(fit.weights + i), load(fit.scores + i)
        if fit.n_outputs == 1 and fit.has_secants:
            one = _logarithmic_mean(weights * sigmoid(other), load(fit.aims + i))
            other = _logarithmic_mean(weights * sigmoid(-other), load(fit.aims + stride + i))
            store(c + i, one * other / (one + other))
        elif fit.n_outputs == 1:
            store(c + i, load(fit.tangents + i))
        else:
            for at from i <= at < fit.n_outputs * stride by stride:
                prefetch_near(c + at, 2 * CACHE_LINE)
                store(c + at, load_early(fit.scores + at))
            softmax(c + i, stride, fit.n_outputs)
            other = splat(0) if fit.has_secants else weights
            for at from i <= at < fit.n_outputs * stride by stride:
                one = weights * load(c + at)
                if fit.has_secants:
                    one = _logarithmic_mean(one, load_early(fit.aims + at))
                    other = other + one
                store(c + at, one)
            store(fit.coupling + i, where(splat(0) < other, splat(1) / other, splat(0)))


cdef inline int take_curvatures(Fit* fit, bint as_secants) except -1 nogil:
    """Take the true ones, or else slopes toward the aims, as a primal-dual method would.

    The rows must last have been evaluated where they are.
    On a tail, true ones send a row from one side to the other and back for many steps.
    """
    fit.has_secants = as_secants
    return share_out(fit, _take_curvatures, fit)


cdef void keep_rows(Fit* fit, double neglect, double price) noexcept nogil:
    """Leave out those that have under this share of the mean curvature, if there are enough.

    The `price` of copying the rest is a share of the solve's work.
    """
    cdef double* each = fit.aims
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
    for i in range(n_rows if fit.n_kept == n_rows else 0):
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
