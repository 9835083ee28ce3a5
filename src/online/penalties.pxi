# A perceptron's penalties, and the norms by which its stopping rule counts them.

cdef inline void _truncate_lanes(
    const Learner* learner, Weights part, Py_ssize_t at, int count
) noexcept nogil:
    cdef vec owed = splat(learner.clock.l1_owed), scale = splat(learner.clock.scale)
    cdef vec old = load_first(part.coef + at, count), zero = splat(0)
    cdef vec credit = load_first(part.l1_paid + at, count)
    cdef vec due = where(zero < old, owed + credit, credit - owed) / scale
    cdef vec new = where(zero < old, maximum(zero, old - due),
                         where(old < zero, minimum(zero, old - due), old))
    store_first(part.coef + at, new, count)
    store_first(part.l1_paid + at, credit + scale * (new - old), count)
    if part.sums != NULL:
        add_first(part.sums + at, splat(learner.clock.scale_sum) * (new - old), count)


cdef void truncate(const Learner* learner, Row sparse, double owed) noexcept nogil:
    """The cumulative L1 penalty of Tsuruoka et al. (2009), on a row's stored features."""
    cdef Py_ssize_t line, j
    learner.clock.l1_owed += owed
    for line in range(learner.n_outputs):
        for j from 0 <= j < learner.dense.n_columns by LANES:
            _truncate_lanes(learner, learner.dense, line * learner.dense.stride + j, LANES)
    for line in range(sparse.count):
        for j from 0 <= j < learner.n_outputs by LANES:
            _truncate_lanes(learner, learner.sparse,
                            sparse.columns[line] * learner.sparse.stride + j,
                            lanes_for(learner.n_outputs - j))


cdef void _count_dense_norms(const Learner* learner, Py_ssize_t k, double sign) noexcept nogil:
    cdef const double* coef = learner.dense.coef + k * learner.dense.stride
    cdef vec sizes = splat(0)
    cdef Py_ssize_t j
    for j from 0 <= j < learner.dense.n_columns by LANES:
        sizes = sizes + magnitude(load(coef + j))
    field(learner, ABSOLUTE_NORM)[k] += sign * total(sizes)
    field(learner, SQUARED_NORM)[k] += sign * dot(coef, coef, learner.dense.n_columns)


cdef void count_norms(const Learner* learner, Row sparse, double sign) noexcept nogil:
    """Add to the norms, or take from them, the share of a row's stored features."""
    cdef Py_ssize_t entry, k
    cdef vec values
    if learner.has_dense:
        for k in range(learner.n_outputs):
            _count_dense_norms(learner, k, sign)
    for entry in range(sparse.count):
        for k from 0 <= k < learner.n_outputs by LANES:
            values = load_first(
                learner.sparse.coef + sparse.columns[entry] * learner.sparse.stride + k,
                lanes_for(learner.n_outputs - k),
            )
            add_to(field(learner, SQUARED_NORM) + k, splat(sign) * values * values)
            add_to(field(learner, ABSOLUTE_NORM) + k, splat(sign) * magnitude(values))


cdef void measure_dense_norms(const Learner* learner, Moves moves) noexcept nogil:
    """Like scikit-learn, do this after a move and not after a truncation."""
    cdef Py_ssize_t move, k
    for move in range(moves.count):
        k = moves.outputs[move]
        field(learner, ABSOLUTE_NORM)[k] = field(learner, SQUARED_NORM)[k] = 0
        _count_dense_norms(learner, k, 1)


cdef inline void tally_penalty(const Learner* learner) noexcept nogil:
    cdef double scale = learner.clock.scale
    cdef Py_ssize_t k
    for k from 0 <= k < learner.n_outputs by LANES:
        add_to(field(learner, LOSS) + k,
               splat(learner.rule.l2 / 2 * scale * scale) * load(field(learner, SQUARED_NORM) + k)
               + splat(learner.rule.l1 * scale) * load(field(learner, ABSOLUTE_NORM) + k))
