# The clock of the average, and the two rewrites of the whole model that keep it in range.

# An average that forgets gives its steps ever more weight. Past the first figure they are all
# scaled by the second, which is more than a step can add, and still leaves far more than steps**5.
cdef double HEAVIEST_AVERAGE = 1e80, AVERAGE_SCALING = 1e-25


cdef void _fold_lines(
    Weights part, Py_ssize_t n_lines, Py_ssize_t length, double scale, double scale_sum
) noexcept nogil:
    cdef Py_ssize_t line, j
    for line in range(n_lines):
        if part.sums != NULL:
            add_scaled(part.sums + line * part.stride, -scale_sum, part.coef + line * part.stride,
                       length)
        for j in range(length):
            part.coef[line * part.stride + j] *= scale


cdef void _fold_scale(Learner learner) noexcept nogil:
    cdef double scale = learner.clock.scale, scale_sum = learner.clock.scale_sum
    cdef Py_ssize_t k
    _fold_lines(learner.dense, learner.n_outputs, learner.dense.n_columns, scale, scale_sum)
    _fold_lines(learner.sparse, learner.sparse.n_columns, learner.n_outputs, scale, scale_sum)
    for k in range(learner.n_outputs):
        field(&learner, SIZE_BOUND)[k] *= fabs(scale)
        field(&learner, ABSOLUTE_NORM)[k] *= fabs(scale)
        field(&learner, SQUARED_NORM)[k] *= scale * scale
    learner.clock.scale, learner.clock.scale_sum = 1, 0


cdef inline double _smallest_scale(const Learner* learner) noexcept nogil:
    """The scale at which it is folded into coef. An average loses 1 / scale to cancellation."""
    return 1e-4 if learner.rule.average_from < INFINITY else 1e-9


cdef inline double shrink(const Learner* learner, double factor) noexcept nogil:
    """Multiply the coefficients, and return the new scale."""
    learner.clock.scale *= factor
    if fabs(learner.clock.scale) < _smallest_scale(learner):
        _fold_scale(learner[0])
    return learner.clock.scale


cdef void _lighten_average(Learner learner) noexcept nogil:
    """Multiply the weight of every step so far, which leaves their average as it is."""
    cdef Weights dense = learner.dense, sparse = learner.sparse
    cdef Py_ssize_t k, j
    for k in range(learner.n_outputs):
        field(&learner, INTERCEPT_SUM)[k] *= AVERAGE_SCALING
        for j in range(dense.n_columns):
            dense.sums[k * dense.stride + j] *= AVERAGE_SCALING
    for j in range(sparse.n_columns):
        for k in range(learner.n_outputs):
            sparse.sums[j * sparse.stride + k] *= AVERAGE_SCALING
        if sparse.statistics != NULL:
            sparse.statistics[j * sparse.stride + <int>SHRUNK_AT_WEIGHT] *= AVERAGE_SCALING
    learner.clock.scale_sum *= AVERAGE_SCALING
    learner.clock.average_weight *= AVERAGE_SCALING


cdef bint may_rewrite(const Learner* learner, double n_rows, double weight) noexcept nogil:
    """Whether so many rows, of this total weight, could change the columns that they lack."""
    cdef const Rule* rule = &learner.rule
    cdef double heaviest = max(learner.clock.average_weight, HEAVIEST_AVERAGE * AVERAGE_SCALING)
    if rule.memory < INFINITY and heaviest * exp(n_rows / rule.memory) > HEAVIEST_AVERAGE:
        return True
    cdef double left = 1 - _rate_at(rule, learner.clock.steps + 1) * rule.l2 * max(n_rows, weight)
    return fabs(learner.clock.scale) * left < _smallest_scale(learner)


cdef inline void end_step(const Learner* learner, Py_ssize_t n_rows) noexcept nogil:
    """Count a step, and give it its weight in the average."""
    cdef Clock* clock = learner.clock
    cdef double growth
    clock.steps += 1
    if clock.steps < learner.rule.average_from:
        return
    cdef double weight = _average_weight_at(&learner.rule, clock.steps)
    if learner.rule.memory < INFINITY:  # it takes at least the share that its rows should
        growth = 1 / learner.decay - 1 if n_rows == 1 else expm1(n_rows / learner.rule.memory)
        weight = max(weight, min(growth, 1 / sqrt(AVERAGE_SCALING)) * clock.average_weight)
    clock.average_weight += weight
    clock.scale_sum += weight * clock.scale
    if clock.average_weight > HEAVIEST_AVERAGE:
        _lighten_average(learner[0])


cdef inline void end_unpenalised_steps(const Learner* learner, Py_ssize_t n_steps) noexcept nogil:
    """`end_step`, several times over, for a perceptron whose scale stays as it is."""
    learner.clock.steps += n_steps
    cdef double weight = learner.clock.steps + 1 - learner.rule.average_from
    if weight > 0:
        weight = min(weight, <double>n_steps)
        learner.clock.average_weight += weight
        learner.clock.scale_sum += weight * learner.clock.scale
