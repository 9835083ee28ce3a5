# The automatic rates of dense columns, which are centred if there is an intercept.
#
# Most values are too tame to move a statistic much. Those are only added up, and the rates, the
# shrinks and the average are brought up to date once for each block of rows.

cdef double TAME_SHARE = 1.0 / 32  # of the values so far. One of that size adds a tenth to a spread


cdef inline double* line_of(const Learner* learner, Statistic name) noexcept nogil:
    return learner.dense.statistics + <int>name * learner.dense.stride


cdef inline Columns _load_columns(const Learner* learner, Py_ssize_t j) noexcept nogil:
    cdef Columns columns
    columns.spread = load(line_of(learner, SPREAD) + j)
    columns.count = load(line_of(learner, N_NEWS) + j)
    columns.evidence = load(line_of(learner, EVIDENCE) + j)
    columns.highest = load(line_of(learner, HIGHEST) + j)
    columns.lowest = load(line_of(learner, LOWEST) + j)
    columns.mean = load(line_of(learner, MEAN) + j)
    return columns


cdef inline void _keep(
    const Learner* learner, Statistic name, Py_ssize_t j, mask is_unchanged, vec values
) noexcept nogil:
    cdef double* line = line_of(learner, name) + j
    store(line, where(is_unchanged, load(line), values))


cdef inline double _n_centred(const Learner* learner) noexcept nogil:
    return learner.clock.rows_seen if learner.rule.intercept_rate else 0


cdef inline void _rescale_dense(const Learner* learner, Py_ssize_t j, double factor) noexcept nogil:
    """Multiply a column's weights, and their average, so that the mean row keeps its score."""
    cdef double lost = (1 - factor) * line_of(learner, MEAN)[j]
    cdef Py_ssize_t k, at
    for k in range(learner.n_outputs):
        at = k * learner.dense.stride + j
        field(learner, INTERCEPT)[k] += lost * learner.dense.coef[at]
        if learner.dense.sums != NULL:
            field(learner, INTERCEPT_SUM)[k] += lost * (
                intercept_weight(learner) * learner.dense.coef[at] + learner.dense.sums[at]
            )
            learner.dense.sums[at] *= factor
        learner.dense.coef[at] *= factor


cdef inline vec _see_wild(
    const Learner* learner, Py_ssize_t j, vec x, vec change, mask is_tame, double expected
) noexcept nogil:
    """Update the other lanes at once. Return their squared deviations, as evidence counts them."""
    cdef Sighting seen = see_values(_load_columns(learner, j), x, change, _n_centred(learner),
                                    learner.rule.memory)
    cdef unsigned jumps = seen.jumps & ~lane_bits(is_tame)
    cdef int lane
    while jumps:
        lane = lowest_bit(jumps)
        _rescale_dense(learner, j + lane, sqrt(seen.old_scale[lane] / seen.scale[lane]))
        jumps &= jumps - 1
    _keep(learner, SPREAD, j, is_tame, seen.columns.spread)
    _keep(learner, N_NEWS, j, is_tame, seen.columns.count)
    _keep(learner, EVIDENCE, j, is_tame, seen.columns.evidence)
    _keep(learner, HIGHEST, j, is_tame, seen.columns.highest)
    _keep(learner, LOWEST, j, is_tame, seen.columns.lowest)
    _keep(learner, MEAN, j, is_tame, seen.columns.mean)
    cdef vec pending = where(splat(0) < seen.scale,
                             load(line_of(learner, BLOCK_EVIDENCE) + j) / seen.scale, splat(0))
    cdef vec evidence = where(seen.columns.evidence < splat(0), seen.columns.evidence,
                              seen.columns.evidence + pending + splat(expected) * seen.size)
    cdef vec rate = step_size(learner, seen.scale, evidence, present_penalty(learner))
    _keep(learner, RATE, j, is_tame, where(splat(0) < seen.scale, rate, splat(0)))
    return seen.size * seen.scale


cdef inline bint see_dense(
    const Learner* learner, Row row, double expected, double* direction, double* squares,
    Reach* reach,
) noexcept nogil:
    """Take note of a row, and write its deviations times their rates, and their squares.

    Its evidence is not yet known, so an `expected` one stands in. Fail on too large a value.
    """
    cdef vec zero = splat(0), x, change, deviation, square, news
    cdef mask is_tame
    cdef Py_ssize_t j
    for j from 0 <= j < row.count by LANES:
        x = load_first(row.values + j, min(row.count - j, <Py_ssize_t>LANES))
        change = x - load(line_of(learner, LAST_VALUE) + j)
        store(line_of(learner, LAST_VALUE) + j, x)
        deviation = x - load(line_of(learner, MEAN) + j)
        news = where(change == zero, zero, splat(1))
        square = deviation * deviation
        is_tame = square <= load(line_of(learner, TAME) + j)
        if lane_bits(is_tame) == (1 << LANES) - 1:
            add_to(line_of(learner, BLOCK_DEVIATIONS) + j, deviation)
        else:
            if lanes_not_above(splat(LARGEST_VALUE), magnitude(x)):
                return False
            square = where(is_tame, square, _see_wild(learner, j, x, change, is_tame, expected))
            add_to(line_of(learner, BLOCK_DEVIATIONS) + j, where(is_tame, deviation, zero))
            deviation, news = x - load(line_of(learner, MEAN) + j), where(is_tame, news, zero)
        add_to(line_of(learner, BLOCK_NEWS) + j, news)
        store(line_of(learner, BLOCK_SQUARES) + j,
              multiply_add(news, square, load(line_of(learner, BLOCK_SQUARES) + j)))
        store(direction + j, deviation)
        store(squares + j, square)
    cdef vec leverage = zero, shift = zero, step
    for j from 0 <= j < row.count by LANES:  # in the loop above, these sums would be spilt
        deviation = load(direction + j)
        step = deviation * load(line_of(learner, RATE) + j)
        store(direction + j, step)
        leverage = multiply_add(step, deviation, leverage)
        shift = multiply_add(step, load(line_of(learner, MEAN) + j), shift)
    reach.leverage += total(leverage)
    reach.intercept_rate -= total(shift)
    return True


cdef inline void add_dense_evidence(
    const Learner* learner, const double* squares, double evidence
) noexcept nogil:
    cdef double* sums = line_of(learner, BLOCK_EVIDENCE)
    cdef Py_ssize_t j
    for j from 0 <= j < learner.dense.n_columns by LANES:
        store(sums + j, multiply_add(splat(evidence), load(squares + j), load(sums + j)))


cdef inline vec _taken(const Learner* learner, Statistic name, Py_ssize_t j) noexcept nogil:
    cdef vec sums = load(line_of(learner, name) + j)
    store(line_of(learner, name) + j, splat(0))
    return sums


cdef void refresh_dense_rates(const Learner* learner, double* shrinks) noexcept nogil:
    """Move the statistics by a block's sums. Write the share that each weight is to lose."""
    cdef const Clock* clock = learner.clock
    cdef double memory = learner.rule.memory, n_rows = clock.rows_seen - clock.first_row
    cdef double pull = learner.rule.l2 * (clock.time - clock.first_time), share = 0
    cdef double penalty = max(pull, present_penalty(learner))
    cdef vec zero = splat(0), kept = splat(1 if memory == INFINITY else exp(-n_rows / memory))
    cdef vec news, scale, step, gained
    cdef Columns columns
    cdef Py_ssize_t j
    if _n_centred(learner) and n_rows:
        share = 1 / (n_rows - 1 + 1 / newest_share(clock.first_row, memory))
    for j from 0 <= j < learner.dense.n_columns by LANES:
        columns, news = _load_columns(learner, j), _taken(learner, BLOCK_NEWS, j)
        columns.mean = multiply_add(splat(share), _taken(learner, BLOCK_DEVIATIONS, j),
                                    columns.mean)
        columns.spread = columns.spread + (
            _taken(learner, BLOCK_SQUARES, j) - news * columns.spread
        ) / (maximum(news, splat(1)) + minimum(columns.count / splat(FORGETTING), splat(memory)))
        columns.count = columns.count + news
        scale, gained = squared_scale(columns), _taken(learner, BLOCK_EVIDENCE, j)
        gained = where(columns.evidence < zero, zero, where(zero < scale, gained / scale, zero))
        columns.evidence = released(multiply_add(kept, columns.evidence, gained), columns.count)
        step = step_size(learner, scale, columns.evidence, penalty)
        store(line_of(learner, MEAN) + j, columns.mean)
        store(line_of(learner, SPREAD) + j, columns.spread)
        store(line_of(learner, N_NEWS) + j, columns.count)
        store(line_of(learner, EVIDENCE) + j, columns.evidence)
        store(line_of(learner, RATE) + j, where(zero < scale, step, zero))
        store(line_of(learner, TAME) + j, splat(-1) if clock.rows_seen < 3 else scale * minimum(
            splat(WILD), minimum(columns.count, splat(FORGETTING * memory)) * splat(TAME_SHARE)
        ))
        store(shrinks + j, splat(pull) * step)


cdef void end_dense_block(const Learner* learner, const double* shrinks) noexcept nogil:
    """Shrink the weights so that the mean row keeps its score, and add them to the average."""
    cdef Weights dense = learner.dense
    cdef vec weight = splat(-learner.clock.scale_sum), coef, lost, shifts
    cdef Py_ssize_t k, j, at
    for k in range(learner.n_outputs):
        shifts = splat(0)
        for j from 0 <= j < dense.n_columns by LANES:
            at = k * dense.stride + j
            lost = load(shrinks + j) * load(dense.coef + at)
            coef = load(dense.coef + at) - lost
            store(dense.coef + at, coef)
            if dense.sums != NULL:
                store(dense.sums + at, multiply_add(weight, coef, load(dense.sums + at)))
            shifts = multiply_add(lost, load(line_of(learner, MEAN) + j), shifts)
        field(learner, INTERCEPT)[k] += total(shifts)
        field(learner, INTERCEPT_SUM)[k] += total(shifts) * intercept_weight(learner)
