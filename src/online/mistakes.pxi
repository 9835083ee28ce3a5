# The perceptrons' rules. Each turns one row's scores into moves, and adds its loss to the tally.

cdef inline void _push(
    const Learner* learner, Moves* moves, Py_ssize_t output, double step
) noexcept nogil:
    moves.outputs[moves.count], moves.steps[moves.count] = output, step * learner.rule.rate
    moves.count += 1


cdef inline double doubt_of(const Learner* learner, const Walk* walk) noexcept nogil:
    """Times an output's size bound, the most that the order of a sum can change its score."""
    if not learner.has_dense:
        return 0
    return 4.5e-16 * walk.dense.n_features * walk.largest * fabs(learner.clock.scale)


cdef inline void _rescore_in_order(
    const Learner* learner, const Sample* sample, Py_ssize_t k
) noexcept nogil:
    """Settle a near tie by a plain sum, so that every CPU, and scikit-learn, decide alike."""
    cdef Row dense = sample.row.dense, sparse = sample.row.sparse
    cdef double score = 0
    cdef Py_ssize_t j
    if not learner.has_dense:
        return
    for j in range(dense.count):
        score += learner.dense.coef[k * learner.dense.stride + j] * dense.values[j]
    if learner.has_sparse:
        score += sparse_dot(sparse.values, sparse.columns, sparse.count,
                            Table(learner.sparse.coef + k, learner.sparse.stride),
                            Fetch(NULL, NULL, 0))
    sample.scores[k] = score_of(learner, k, score)


cdef inline double side_of(const Learner* learner, Py_ssize_t k, double target) noexcept nogil:
    """1 for the unit's own class, else -1, without a branch that the CPU would have to guess."""
    return copysign(1, 0.5 - fabs(field(learner, POSITIVE_CLASS)[k] - target))


cdef inline void _judge_unit(
    const Learner* learner, const Sample* sample, Py_ssize_t k, double doubt, Moves* moves
) noexcept nogil:
    cdef double side = side_of(learner, k, sample.target)
    if fabs(sample.scores[k]) <= doubt * field(learner, SIZE_BOUND)[k]:
        _rescore_in_order(learner, sample, k)
    cdef double margin = side * sample.scores[k]
    if margin > 0 or (margin == 0 and side > 0 and learner.rule.zero_is_positive):
        return
    field(learner, LOSS)[k] -= margin
    field(learner, MISTAKES)[k] += 1
    cdef vec factor = where(splat(0) < splat(side), splat(field(learner, OWN_WEIGHT)[k]), splat(-1))
    _push(learner, moves, k, factor[0] * sample.weight)


cdef inline unsigned _unsure_units(
    const Learner* learner, const Sample* sample, Py_ssize_t first, double doubt
) noexcept nogil:
    """One bit for each unit in a vector of them that may be wrong, or is only padding."""
    cdef vec scores = load(sample.scores + first)
    scores = multiply_add(scores, splat(0), scores)  # infinity becomes NaN, which is never sure
    cdef vec margins = where(load(field(learner, POSITIVE_CLASS) + first) == splat(sample.target),
                             scores, -scores)
    return lanes_not_above(margins, splat(doubt) * load(field(learner, SIZE_BOUND) + first))


cdef inline bint is_surely_right(
    const Learner* learner, const Sample* sample, double doubt
) noexcept nogil:
    """Whether `perceptron_rule` would do nothing with these scores."""
    cdef double margin
    cdef unsigned unsure
    cdef Py_ssize_t k
    if learner.n_outputs == 1:
        margin = side_of(learner, 0, sample.target) * sample.scores[0]
        doubt = doubt * field(learner, SIZE_BOUND)[0] if learner.has_dense else 0
        return doubt < margin < INFINITY
    for k from 0 <= k < learner.n_outputs by LANES:
        unsure = _unsure_units(learner, sample, k, doubt)
        if unsure:
            return k + lowest_bit(unsure) >= learner.n_outputs
    return True


cdef inline void perceptron_rule(
    const Learner* learner, const Sample* sample, double doubt, Moves* moves
) noexcept nogil:
    cdef Py_ssize_t k
    cdef unsigned unsure
    if learner.n_outputs == 1:
        _judge_unit(learner, sample, 0, doubt, moves)
        return
    for k from 0 <= k < learner.n_outputs by LANES:
        unsure = _unsure_units(learner, sample, k, doubt)
        unsure &= (1 << lanes_for(learner.n_outputs - k)) - 1
        while unsure:
            _judge_unit(learner, sample, k + lowest_bit(unsure), doubt, moves)
            unsure &= unsure - 1


cdef inline Py_ssize_t _best_rival(
    const double* scores, Py_ssize_t n_classes, Py_ssize_t own
) noexcept nogil:
    cdef Py_ssize_t rival = 1 if own == 0 else 0, k
    for k in range(rival + 1, n_classes):
        if k != own and scores[k] > scores[rival]:
            rival = k
    return rival


cdef inline void argmax_rule(
    const Learner* learner, const Sample* sample, double doubt, Moves* moves
) noexcept nogil:
    """Unless the row's class wins outright, move it toward the row and its best rival away."""
    cdef Py_ssize_t n_classes = learner.n_outputs, own = <Py_ssize_t>sample.target, k
    cdef Py_ssize_t rival = _best_rival(sample.scores, n_classes, own), n_close = 0
    cdef const double* sizes = field(learner, SIZE_BOUND)
    cdef double best = sample.scores[rival]
    for k in range(n_classes):
        n_close += fabs(sample.scores[k] - best) <= doubt * (sizes[k] + sizes[rival])
    if n_close > 1:
        for k in range(n_classes):
            _rescore_in_order(learner, sample, k)
        rival = _best_rival(sample.scores, n_classes, own)
    if not sample.scores[own] > sample.scores[rival]:
        field(learner, LOSS)[0] += sample.scores[rival] - sample.scores[own]
        field(learner, MISTAKES)[0] += 1
        _push(learner, moves, own, sample.weight)
        _push(learner, moves, rival, -sample.weight)
