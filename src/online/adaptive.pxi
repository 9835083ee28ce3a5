# The automatic learning rate: normalised AdaGrad (Ross, Mineiro and Langford, 2013).
# Uses: learner.pxi, columns.pxi. docs/streams.md gives the rule and its regret bound.
#
# Feature j steps along its deviation from its mean, at the rate 1 / (alpha * time + stiffness[j]).
# The stiffness is its squared scale, which removes its units, times the root of its evidence.
# When the scale jumps, the weight falls in step, so a scale that was too small does no harm.
# At that rate the L2 shrinks of the rows that skip a feature telescope into one factor.

# Fitted on the benchmark's tables and texts. The bound holds for any values.
cdef double GAIN = 6.5
cdef double SURPRISE_SHARE = 0.25  # of the evidence; the rest is its mean, which is steadier
cdef double PRIOR_EVIDENCE = 0.1
cdef double LARGEST_LOGIT_MOVE = 6
cdef double JUMP = 2  # a squared scale that grows more than this at once was wrong, not noisy


cdef inline double _gain(const Learner* learner) noexcept nogil:
    """Rates then fall like time ** -0.75, midway in the range where averaging is efficient."""
    return GAIN * sqrt(learner.n_outputs / sqrt(learner.clock.total_evidence + 1))


cdef void _rescale(
    const Learner* learner, Py_ssize_t column, double mean, double factor
) noexcept nogil:
    """Multiply a feature's weights, and their average, so that the mean row keeps its score."""
    cdef Py_ssize_t k
    cdef double* weight
    for k in range(learner.n_outputs):
        weight = entry_of(learner, learner.coef, k, column)
        field(learner, INTERCEPT)[k] += (1 - factor) * weight[0] * mean
        weight[0] *= factor
        if learner.sums.data != NULL:
            weight = entry_of(learner, learner.sums, k, column)
            field(learner, INTERCEPT_SUM)[k] += (1 - factor) * weight[0] * mean
            weight[0] *= factor


cdef bint observe(
    const Learner* learner, Row row, Table statistics, double evidence, bint centred, double memory
) noexcept nogil:
    """Update the statistics of the row's features. Say whether that has changed a weight."""
    cdef double n_centred = centred * learner.clock.rows_seen
    cdef double decay = 1 if memory == INFINITY else exp(-1 / memory)
    cdef vec zero = splat(0), inverse_gain = splat(1 / _gain(learner)), held = splat(INFINITY)
    cdef vec x, change, before, scale, jump, fewer, seen, stiffness
    cdef vec kept = splat(1 if learner.sparse else decay)  # `catch_up` ages a sparse feature
    cdef Columns old, new
    cdef Py_ssize_t j, entry
    cdef unsigned jumps, any_jumps = 0
    learner.clock.total_evidence = decay * learner.clock.total_evidence + evidence
    for j from 0 <= j < row.count by LANES:
        x = change = load_first(row.values + j, lanes_for(row.count - j))
        if row.columns == NULL:
            change = x - load(line_of(statistics, LAST_VALUE) + j)
        old = load_columns(statistics, j, centred)
        new = see_values(old, x, change, n_centred, memory)
        scale = zero if n_centred == 2 else squared_scale(new)  # two values have no middle
        stiffness = load(line_of(statistics, STIFFNESS) + j)
        before = where(stiffness < held, squared_scale(old), zero)
        seen = x - (new.mean if n_centred <= 3 else old.mean)
        seen = where(zero < scale, seen * seen / scale, zero)
        # Late in a stream, even a value far past wild moves the scale by less than a jump.
        jump = where(splat(WILD * WILD) < seen, splat(1), splat(JUMP))
        jumps = lane_bits(zero < before) & lane_bits(jump * before < scale)
        any_jumps |= jumps
        if jumps:  # after such a value, the spread rests on fewer, and moves more quickly
            fewer = minimum(new.count, maximum(splat(FEW_VALUES), new.count * before / scale))
            new.count = where(jump < splat(JUMP), where(zero < before, fewer, new.count), new.count)
        while jumps:
            entry = j + lowest_bit(jumps)
            _rescale(learner, entry if row.columns == NULL else row.columns[entry],
                     line_of(statistics, MEAN)[entry], sqrt((before / scale)[entry - j]))
            jumps &= jumps - 1
        seen = multiply_add(minimum(seen, splat(WILD)), splat(evidence),
                            kept * load(line_of(statistics, EVIDENCE) + j))
        stiffness = where(stiffness < held, zero, where(new.count < splat(FEW_VALUES), held, zero))
        store_columns(statistics, j, new, centred)
        store(line_of(statistics, LAST_VALUE) + j, x)
        store(line_of(statistics, EVIDENCE) + j, seen)
        store(line_of(statistics, STIFFNESS) + j,
              multiply_add(scale, root(seen + splat(PRIOR_EVIDENCE)) * inverse_gain, stiffness))
    keep_statistics(learner, row, statistics)
    return any_jumps != 0


cdef struct Direction:
    Row row
    double intercept_rate
    double leverage  # how far a unit step moves the row's own score


cdef Direction precondition(
    const Learner* learner, Row row, Table statistics, double penalty, bint intercept, double* out
) noexcept nogil:
    """The row's deviations, each times its feature's rate. `penalty` is alpha * time."""
    cdef bint centred = intercept and row.columns == NULL
    cdef vec zero = splat(0), leverage = zero, shift = zero, mean = zero, deviation, stiffness, step
    cdef Py_ssize_t j
    for j from 0 <= j < row.count by LANES:
        if centred:
            mean = load(line_of(statistics, MEAN) + j)
        deviation = load_first(row.values + j, lanes_for(row.count - j)) - mean
        stiffness = load(line_of(statistics, STIFFNESS) + j)
        step = where(zero < stiffness, deviation / (stiffness + splat(penalty)), zero)
        store(out + j, step)
        leverage, shift = multiply_add(step, deviation, leverage), multiply_add(step, mean, shift)
    # Beside few features, the intercept's noise would bias them; beside many, it must keep up.
    cdef double share = (learner.n_features + 1.0) / (learner.n_features + 12.0)
    cdef double rate = intercept * share * _gain(learner) / sqrt(
        learner.clock.total_evidence + PRIOR_EVIDENCE
    )
    return Direction(Row(out, row.columns, row.count), rate - total(shift), rate + total(leverage))


cdef void catch_up(const Learner* learner, Row row, double alpha, double memory) noexcept nogil:
    """Apply the shrinks and the ageing that a sparse row's features have missed."""
    cdef double now = learner.clock.time, weight = learner.clock.average_weight
    cdef double then, change, wait
    cdef double* statistics
    cdef double* coef
    cdef Py_ssize_t entry, column
    for entry in range(row.count):
        column = row.columns[entry]
        statistics = learner.statistics.data + column * <Py_ssize_t>N_STATISTICS
        coef = learner.coef.data + column * learner.coef.stride
        then = statistics[<int>SHRUNK_AT_TIME]
        if now > memory:
            statistics[<int>EVIDENCE] *= exp((max(then, memory) - now) / memory)
        if alpha and then < now:
            wait = min(now, memory) + statistics[<int>STIFFNESS] / alpha
            change = (min(then, memory) - min(now, memory)) / wait
            if now > memory:  # the rate has ceased to fall
                change += (1 + change) * expm1((max(then, memory) - now) / wait)
            # In the average, the shrinks count as made halfway through the wait.
            if learner.sums.data != NULL:
                add_scaled(learner.sums.data + column * learner.sums.stride,
                           change * (statistics[<int>SHRUNK_AT_WEIGHT] + weight) / 2, coef,
                           learner.n_outputs)
            add_scaled(coef, change, coef, learner.n_outputs)
        statistics[<int>SHRUNK_AT_TIME], statistics[<int>SHRUNK_AT_WEIGHT] = now, weight


cdef void shrink_dense(
    const Learner* learner, double alpha, double memory, double elapsed, bint centred,
    double* changes,
) noexcept nogil:
    """Shrink every feature for the time that has just elapsed."""
    cdef Table statistics = learner.statistics
    cdef Py_ssize_t n_features = learner.n_features, j, k
    cdef double now = learner.clock.time, weight = learner.clock.average_weight, shift
    cdef double* coef
    cdef vec change, shifts, penalty = splat(alpha * max(elapsed, min(now, memory)))
    cdef int count
    for j from 0 <= j < n_features by LANES:
        store(changes + j, splat(-alpha * elapsed) / maximum(
            splat(1e-300), penalty + load(line_of(statistics, STIFFNESS) + j)
        ))
        store(line_of(statistics, SHRUNK_AT_TIME) + j, splat(now))
        store(line_of(statistics, SHRUNK_AT_WEIGHT) + j, splat(weight))
    for k in range(learner.n_outputs):
        coef, shifts = learner.coef.data + k * learner.coef.stride, splat(0)
        for j from 0 <= j < n_features by LANES:
            count = lanes_for(n_features - j)
            change = load(changes + j) * load_first(coef + j, count)
            add_first(coef + j, change, count)
            shifts = multiply_add(change, load(line_of(statistics, MEAN) + j), shifts)
            if learner.sums.data != NULL:
                add_first(learner.sums.data + k * learner.sums.stride + j, splat(weight) * change,
                          count)
        shift = total(shifts) if centred else 0  # the mean row keeps its score
        field(learner, INTERCEPT)[k] -= shift
        field(learner, INTERCEPT_SUM)[k] -= shift * weight
