# How each family of rules turns its moves into a change of the weights.

# No move may be larger, so that no sum of moves overflows.
cdef double LARGEST_MOVE = 1e250
# A linear neuron has diverged when its error is this many times the largest target.
cdef double RUNAWAY_ERROR = 1e6
# An average that forgets gives its steps ever more weight. Past the first figure they are all
# scaled by the second, which is more than a step can add, and still leaves far more than steps**5.
cdef double HEAVIEST_AVERAGE = 1e80, AVERAGE_SCALING = 1e-25


@cython.final
cdef class Rule:
    """A rule and its settings."""

    cdef readonly RuleKind kind
    cdef readonly double rate  # 0 for the automatic rate
    cdef readonly double power  # the rate at step t is rate / t ** power
    cdef readonly double l2, l1, intercept_rate
    cdef readonly double average_from  # the first step in the average; infinite for none
    cdef readonly double memory  # the rows over which a weight falls by e; infinite for none
    cdef readonly Py_ssize_t batch_size  # 0 for all the rows
    cdef readonly bint is_neuron
    cdef bint zero_is_positive

    def __init__(
        self, RuleKind kind, *, double rate, double power=0, double l2=0, double l1=0,
        double intercept_rate=1, double average_from=INFINITY, Py_ssize_t batch_size=1,
        bint zero_is_positive=False, double memory=INFINITY,
    ):
        self.kind, self.rate, self.power, self.l2, self.l1 = kind, rate, power, l2, l1
        self.intercept_rate, self.average_from = intercept_rate, average_from
        self.batch_size, self.zero_is_positive = batch_size, zero_is_positive
        self.memory = memory
        self.is_neuron = kind != PERCEPTRON and kind != ARGMAX_PERCEPTRON

    cpdef double rate_at(self, double step) noexcept:
        """The textbook rate at a step, counted from 1."""
        return _rate_at(self, step)

    cpdef double average_weight_at(self, double step) noexcept:
        """A step's weight in the average."""
        return _average_weight_at(self, step)

    cpdef bint may_scale_average(self, double weight, double n_rows) noexcept:
        """Whether an average with this total weight may be rewritten within so many rows."""
        return max(weight, HEAVIEST_AVERAGE * AVERAGE_SCALING) * exp(n_rows / self.memory) > (
            HEAVIEST_AVERAGE
        )


cdef inline double _rate_at(Rule rule, double step) noexcept nogil:
    return rule.rate / pow(step, rule.power) if rule.power else rule.rate


cdef inline double _average_weight_at(Rule rule, double step) noexcept nogil:
    if step < rule.average_from:
        return 0
    # The automatic rate starts boldly, so its late steps must outweigh its early ones.
    return (step * step) * (step * step) if rule.rate == 0 else 1


cdef inline void end_step(Rule rule, const Learner* learner) noexcept nogil:
    learner.clock.steps += 1
    cdef double weight = _average_weight_at(rule, learner.clock.steps)
    learner.clock.average_weight += weight
    learner.clock.scale_sum += weight * learner.clock.scale


cdef void forget_steps(Rule rule, const Learner* learner, Py_ssize_t n_rows) noexcept nogil:
    """After `end_step`, give that step at least the share of the average that its rows should."""
    cdef double own = _average_weight_at(rule, learner.clock.steps)
    cdef double growth = min(expm1(n_rows / rule.memory), 1 / sqrt(AVERAGE_SCALING))
    cdef double more = max(0.0, growth * (learner.clock.average_weight - own) - own)
    cdef Py_ssize_t width = learner.statistics.stride, j
    learner.clock.average_weight += more
    learner.clock.scale_sum += more * learner.clock.scale
    if learner.clock.average_weight > HEAVIEST_AVERAGE:
        scale_average(learner, AVERAGE_SCALING)
        if learner.statistics.data != NULL:
            for j in range(learner.n_features):
                learner.statistics.data[
                    j * <Py_ssize_t>N_STATISTICS + <int>SHRUNK_AT_WEIGHT if learner.sparse
                    else <int>SHRUNK_AT_WEIGHT * width + j
                ] *= AVERAGE_SCALING


cdef inline void end_unpenalised_steps(
    Rule rule, const Learner* learner, Py_ssize_t n_steps
) noexcept nogil:
    """`end_step`, several times over, for a perceptron whose scale stays as it is."""
    learner.clock.steps += n_steps
    cdef double weight = learner.clock.steps + 1 - rule.average_from
    if weight > 0:
        weight = min(weight, <double>n_steps)
        learner.clock.average_weight += weight
        learner.clock.scale_sum += weight * learner.clock.scale


cdef inline void scale_moves(Moves moves, double factor) noexcept nogil:
    cdef Py_ssize_t move
    for move in range(moves.count):
        moves.steps[move] *= factor


cdef inline double largest_step(Moves moves) noexcept nogil:
    cdef double largest = 0
    cdef Py_ssize_t move
    for move in range(moves.count):
        largest = max(largest, fabs(moves.steps[move]))
    return largest


cdef inline bint is_safe(
    Rule rule, const Learner* learner, const Sample* sample, Moves moves
) noexcept nogil:
    cdef double step = largest_step(moves), target
    if rule.kind == LINEAR and rule.rate:
        target = max(learner.clock.largest_target, fabs(sample.target))
        if step > RUNAWAY_ERROR * sample.weight * max(target, 1.0):
            return False
        learner.clock.largest_target = target
    return step * (rule.rate or 1) * (1 + sample.largest) < LARGEST_MOVE


cdef inline void _tally_penalty(Rule rule, const Learner* learner) noexcept nogil:
    cdef double scale = learner.clock.scale
    cdef Py_ssize_t k
    for k from 0 <= k < learner.n_outputs by LANES:
        add_to(field(learner, LOSS) + k,
               splat(rule.l2 / 2 * scale * scale) * load(field(learner, SQUARED_NORM) + k)
               + splat(rule.l1 * scale) * load(field(learner, ABSOLUTE_NORM) + k))


cdef inline void perceptron_move(
    Rule rule, const Learner* learner, const Sample* sample, Moves moves
) noexcept nogil:
    cdef Py_ssize_t move
    scale_moves(moves, rule.rate)
    for move in range(moves.count):
        field(learner, SIZE_BOUND)[moves.outputs[move]] += (
            fabs(moves.steps[move]) * sample.largest * sample.row.count / learner.clock.scale
        )
    move_along(learner, sample.row, moves, rule.intercept_rate)


cdef inline void perceptron_step(
    Rule rule, const Learner* learner, const Sample* sample, Moves moves
) noexcept nogil:
    """Shrink, move and truncate, in scikit-learn's order."""
    cdef bint penalised = rule.l2 != 0 or rule.l1 != 0
    cdef bint recount = penalised and learner.sparse and (moves.count != 0 or rule.l1 != 0)
    if penalised:
        _tally_penalty(rule, learner)
        shrink(learner, max(0.0, 1 - rule.rate * rule.l2))
    if recount:
        count_sparse_norms(learner, sample.row, -1)
    if moves.count:
        perceptron_move(rule, learner, sample, moves)
        if penalised and not learner.sparse:
            measure_dense_norms(learner, moves)
    if rule.l1:
        truncate(learner, sample.row, rule.rate * rule.l1)
    if recount:
        count_sparse_norms(learner, sample.row, 1)
