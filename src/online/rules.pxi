# The per-sample rules. Each turns one row's scores into moves at a learning rate of 1, and adds
# the row's loss to the learner's tally.

cpdef enum RuleKind:
    PERCEPTRON  # one unit per output, each its class against the rest
    ARGMAX_PERCEPTRON
    SIGMOID
    SOFTMAX
    LINEAR


cdef struct Sample:
    Row row
    double target  # a class's index, or a number
    double weight
    double* scores  # padded with zeros
    double largest  # no |value| in the row is larger
    double curvature  # of the loss in the scores; the neurons' rules set it
    double surprise  # the squared gradient, whose mean is the curvature; 1 where y has units


cdef inline double score_of(const Learner* learner, Py_ssize_t k, double product) noexcept nogil:
    return product * learner.clock.scale + field(learner, INTERCEPT)[k]


cdef inline void score_sample(const Learner* learner, Sample* sample, Fetch fetch) noexcept nogil:
    """Fill in the sample's scores, while fetching a later row."""
    cdef const double* intercept = field(learner, INTERCEPT)
    cdef double scale = learner.clock.scale
    cdef Py_ssize_t k
    row_dots(sample.row, learner.coef, learner.n_outputs, sample.scores, fetch)
    if learner.n_outputs == 1:
        sample.scores[0] = score_of(learner, 0, sample.scores[0])
        return
    for k from 0 <= k < learner.n_outputs by LANES:
        store(sample.scores + k, load(sample.scores + k) * splat(scale) + load(intercept + k))


cdef inline bint are_finite(const double* scores, Py_ssize_t count) noexcept nogil:
    cdef vec values, poison = splat(0)
    cdef Py_ssize_t k
    if count == 1:
        return fabs(scores[0]) < INFINITY
    for k from 0 <= k < count by LANES:
        values = load(scores + k)
        poison = poison + (values - values)
    return total(poison) == 0


cdef inline void _push(Moves* moves, Py_ssize_t output, double step) noexcept nogil:
    moves.outputs[moves.count], moves.steps[moves.count] = output, step
    moves.count += 1


cdef inline double _doubt(const Learner* learner, const Sample* sample) noexcept nogil:
    """Times an output's size bound, the most that the order of a sum can change its score."""
    if sample.row.columns != NULL:
        return 0
    return 4.5e-16 * sample.row.count * sample.largest * fabs(learner.clock.scale)


cdef inline void _rescore_in_order(
    const Learner* learner, const Sample* sample, Py_ssize_t output
) noexcept nogil:
    """Settle a near tie by a plain sum, so that every CPU, and scikit-learn, decide alike."""
    cdef const double* coef = learner.coef.data + output * learner.coef.stride
    cdef double score = 0
    cdef Py_ssize_t j
    if sample.row.columns == NULL:
        for j in range(sample.row.count):
            score += coef[j] * sample.row.values[j]
        sample.scores[output] = score_of(learner, output, score)


cdef inline double side_of(const Learner* learner, Py_ssize_t k, double target) noexcept nogil:
    """1 for the unit's own class, else -1, without a branch that the CPU would have to guess."""
    return copysign(1, 0.5 - fabs(field(learner, POSITIVE_CLASS)[k] - target))


cdef inline void _judge_unit(
    const Learner* learner, const Sample* sample, Py_ssize_t k, double doubt,
    bint zero_is_positive, Moves* moves,
) noexcept nogil:
    cdef bint positive = field(learner, POSITIVE_CLASS)[k] == sample.target
    if fabs(sample.scores[k]) <= doubt * field(learner, SIZE_BOUND)[k]:
        _rescore_in_order(learner, sample, k)
    cdef double margin = sample.scores[k] if positive else -sample.scores[k]
    if margin > 0 or (margin == 0 and positive and zero_is_positive):
        return
    field(learner, LOSS)[k] -= margin
    field(learner, MISTAKES)[k] += 1
    _push(moves, k, field(learner, OWN_WEIGHT)[k] * sample.weight if positive else -sample.weight)


cdef inline unsigned _unsure_units(
    const Learner* learner, const Sample* sample, Py_ssize_t first, double doubt
) noexcept nogil:
    """One bit for each unit in a vector of them that may be wrong, or is only padding."""
    cdef vec scores = load(sample.scores + first)
    scores = multiply_add(scores, splat(0), scores)  # infinity becomes NaN, which is never sure
    cdef vec margins = where(load(field(learner, POSITIVE_CLASS) + first) == splat(sample.target),
                             scores, -scores)
    return lanes_not_above(margins, splat(doubt) * load(field(learner, SIZE_BOUND) + first))


cdef inline bint is_surely_right(const Learner* learner, const Sample* sample) noexcept nogil:
    """Whether `perceptron_rule` would do nothing with these scores."""
    cdef double doubt = _doubt(learner, sample), margin
    cdef unsigned unsure
    cdef Py_ssize_t k
    if learner.n_outputs == 1:
        margin = side_of(learner, 0, sample.target) * sample.scores[0]
        return doubt * field(learner, SIZE_BOUND)[0] < margin < INFINITY
    for k from 0 <= k < learner.n_outputs by LANES:
        unsure = _unsure_units(learner, sample, k, doubt)
        if unsure:
            return k + lowest_bit(unsure) >= learner.n_outputs
    return True


cdef inline void perceptron_rule(
    const Learner* learner, const Sample* sample, bint zero_is_positive, Moves* moves
) noexcept nogil:
    cdef double doubt = _doubt(learner, sample)
    cdef Py_ssize_t k
    cdef unsigned unsure
    if learner.n_outputs == 1:
        _judge_unit(learner, sample, 0, doubt, zero_is_positive, moves)
        return
    for k from 0 <= k < learner.n_outputs by LANES:
        unsure = _unsure_units(learner, sample, k, doubt)
        unsure &= (1 << lanes_for(learner.n_outputs - k)) - 1
        while unsure:
            _judge_unit(learner, sample, k + lowest_bit(unsure), doubt, zero_is_positive, moves)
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
    const Learner* learner, const Sample* sample, Moves* moves
) noexcept nogil:
    """Unless the row's class wins outright, move it toward the row and its best rival away."""
    cdef Py_ssize_t n_classes = learner.n_outputs, own = <Py_ssize_t>sample.target, k
    cdef Py_ssize_t rival = _best_rival(sample.scores, n_classes, own), n_close = 0
    cdef const double* sizes = field(learner, SIZE_BOUND)
    cdef double doubt = _doubt(learner, sample), best = sample.scores[rival]
    for k in range(n_classes):
        n_close += fabs(sample.scores[k] - best) <= doubt * (sizes[k] + sizes[rival])
    if n_close > 1:
        for k in range(n_classes):
            _rescore_in_order(learner, sample, k)
        rival = _best_rival(sample.scores, n_classes, own)
    if not sample.scores[own] > sample.scores[rival]:
        field(learner, LOSS)[0] += sample.scores[rival] - sample.scores[own]
        field(learner, MISTAKES)[0] += 1
        _push(moves, own, sample.weight)
        _push(moves, rival, -sample.weight)


cdef inline void sigmoid_rule(const Learner* learner, Sample* sample, Moves* moves) noexcept nogil:
    cdef RowTerms terms = binary_terms(splat(sample.scores[0]), splat(sample.target))
    field(learner, LOSS)[0] += sample.weight * (terms.loss + log1p_nonnegative(terms.excess))[0]
    sample.curvature, sample.surprise = terms.curvature[0], terms.residual[0] * terms.residual[0]
    _push(moves, 0, -sample.weight * terms.residual[0])


cdef inline void softmax_rule(const Learner* learner, Sample* sample, Moves* moves) noexcept nogil:
    cdef Py_ssize_t n_classes = learner.n_outputs, k
    cdef double* residuals = <double*>memcpy(moves.steps, sample.scores, n_classes * sizeof(double))
    cdef RowTerms terms = row_residuals(residuals, n_classes, <Py_ssize_t>sample.target)
    field(learner, LOSS)[0] += sample.weight * terms.loss[0]
    sample.curvature, sample.surprise = 2 * terms.curvature[0], 0
    for k in range(n_classes):
        sample.surprise += residuals[k] * residuals[k]
        _push(moves, k, -sample.weight * residuals[k])


cdef inline void linear_rule(const Learner* learner, Sample* sample, Moves* moves) noexcept nogil:
    cdef RowTerms terms = squared_terms(splat(sample.scores[0]), splat(sample.target))
    field(learner, LOSS)[0] += sample.weight * terms.loss[0]
    sample.curvature = sample.surprise = terms.curvature[0]
    _push(moves, 0, -sample.weight * terms.residual[0])
