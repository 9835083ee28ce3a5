# The automatic rates of sparse columns, which are not centred, so that X stays sparse.
#
# With one output, a column's record is one cache line. At the automatic rate, the L2 shrinks of the
# rows that lack a column telescope into one factor, which waits until the column is next seen.

cpdef enum:
    RECORD_UNIT = 8  # doubles. A record is a multiple of this, with its statistics in the first


cdef struct Records:  # a vector of them
    double* starts[LANES]
    vec fields[RECORD_UNIT]


cdef inline void load_records(
    const Learner* learner, const int32_t* columns, Py_ssize_t count, Records* records
) noexcept nogil:
    """Lanes past `count` repeat the last column."""
    cdef int lane, first
    for lane in range(LANES):
        records.starts[lane] = learner.sparse.statistics + (
            columns[min(<Py_ssize_t>lane, count - 1)] * learner.sparse.stride
        )
    for first from 0 <= first < RECORD_UNIT by LANES:
        for lane in range(LANES):
            records.fields[first + lane] = load(records.starts[lane] + first)
        transpose_lanes(&records.fields[first])


cdef inline void _store_records(Records* records) noexcept nogil:
    """Go from the last lane to the first, so that a column overwrites its repeats."""
    cdef int lane, first
    for first from 0 <= first < RECORD_UNIT by LANES:
        transpose_lanes(&records.fields[first])
        for lane in range(LANES - 1, -1, -1):
            store(records.starts[lane] + first, records.fields[first + lane])


cdef inline Columns aged_columns(const Learner* learner, const Records* records) noexcept nogil:
    """Return their statistics, with the evidence less what has been forgotten since."""
    cdef double now = learner.clock.time, memory = learner.rule.memory
    cdef Columns columns
    columns.spread, columns.count = records.fields[<int>SPREAD], records.fields[<int>N_NEWS]
    columns.evidence, columns.highest = records.fields[<int>EVIDENCE], records.fields[<int>HIGHEST]
    columns.lowest, columns.mean = -columns.highest, splat(0)
    if now > memory:
        columns.evidence = columns.evidence * exp_nonpositive(
            (maximum(records.fields[<int>SHRUNK_AT_TIME], splat(memory)) - splat(now))
            * splat(1 / memory)
        )
    return columns


cdef struct Shrinks:
    # What some columns have missed, as shares of their coefficients.
    vec of_coef
    vec of_sums


cdef inline Shrinks missed_shrinks(
    const Learner* learner, const Records* records, vec step
) noexcept nogil:
    """`step` is their `step_size`."""
    cdef double now = learner.clock.time, memory = learner.rule.memory
    cdef vec then = records.fields[<int>SHRUNK_AT_TIME], pull = splat(learner.rule.l2) * step
    cdef Shrinks shrinks
    shrinks.of_coef = pull * (minimum(then, splat(memory)) - splat(min(now, memory)))
    if now > memory:
        shrinks.of_coef = (splat(1) + shrinks.of_coef) * exp_nonpositive(
            pull * (maximum(then, splat(memory)) - splat(now))
        ) - splat(1)
    # In the average, they count as made halfway through the wait.
    shrinks.of_sums = shrinks.of_coef * splat(0.5) * (
        records.fields[<int>SHRUNK_AT_WEIGHT] + splat(learner.clock.average_weight)
    )
    return shrinks


cdef inline void _apply_shrinks(
    const Learner* learner, Records* records, Shrinks shrinks, int count
) noexcept nogil:
    """Store the records too. One output's weights are among the fields at hand."""
    cdef Py_ssize_t n_outputs = learner.n_outputs
    cdef double* coef
    cdef int lane
    if n_outputs == 1:
        records.fields[<int>N_SPARSE_STATISTICS + 1] = multiply_add(
            shrinks.of_sums, records.fields[<int>N_SPARSE_STATISTICS],
            records.fields[<int>N_SPARSE_STATISTICS + 1],
        )
        records.fields[<int>N_SPARSE_STATISTICS] = multiply_add(
            shrinks.of_coef, records.fields[<int>N_SPARSE_STATISTICS],
            records.fields[<int>N_SPARSE_STATISTICS],
        )
    _store_records(records)
    if n_outputs > 1 and learner.rule.l2:
        for lane in range(count):
            coef = records.starts[lane] + <int>N_SPARSE_STATISTICS
            if learner.sparse.sums != NULL:
                add_scaled(coef + n_outputs, shrinks.of_sums[lane], coef, n_outputs)
            add_scaled(coef, shrinks.of_coef[lane], coef, n_outputs)


cdef inline void _log_untouched(
    const Learner* learner, const int32_t* columns, int count, const Records* records
) noexcept nogil:
    """A record that this batch has already changed bears a later time than the batch's start."""
    cdef unsigned lanes = lanes_not_above(records.fields[<int>SHRUNK_AT_TIME],
                                          splat(learner.log.start_time)) & ((1 << count) - 1)
    while lanes:
        log_records(learner, Row(NULL, columns + lowest_bit(lanes), 1))
        lanes &= lanes - 1


cdef inline bint see_sparse(
    const Learner* learner, Row row, Fetch coming, double expected, double* direction,
    double* sizes, Reach* reach,
) noexcept nogil:
    """As `see_dense`, but with the `size` of each `Sighting`. Apply the shrinks that are due."""
    cdef double penalty = present_penalty(learner), factor
    cdef Py_ssize_t n_weights = learner.n_outputs * (1 + (learner.sparse.sums != NULL)), j, k
    cdef vec leverage = splat(0), x, step
    cdef Records records
    cdef Sighting seen
    cdef Shrinks shrinks
    cdef double* weights
    cdef int count, lane
    for j from 0 <= j < row.count by LANES:
        for lane in range(LANES):
            fetch_coef(&coming, Table(learner.sparse.statistics, learner.sparse.stride),
                       learner.sparse.stride)
        count = min(row.count - j, <Py_ssize_t>LANES)
        x = load_first(row.values + j, count)
        if lanes_not_above(splat(LARGEST_VALUE), magnitude(x)):
            return False
        load_records(learner, row.columns + j, count, &records)
        if learner.log != NULL:
            _log_untouched(learner, row.columns + j, count, &records)
        seen = see_values(aged_columns(learner, &records), magnitude(x), x, 0, learner.rule.memory)
        step = step_size(learner, seen.scale,
                         multiply_add(splat(expected), seen.size, seen.columns.evidence), penalty)
        shrinks = missed_shrinks(learner, &records, step)
        records.fields[<int>SPREAD] = seen.columns.spread
        records.fields[<int>N_NEWS] = seen.columns.count
        records.fields[<int>EVIDENCE] = seen.columns.evidence
        records.fields[<int>HIGHEST] = seen.columns.highest
        records.fields[<int>SHRUNK_AT_TIME] = splat(learner.clock.time)
        records.fields[<int>SHRUNK_AT_WEIGHT] = splat(learner.clock.average_weight)
        _apply_shrinks(learner, &records, shrinks, count)
        while seen.jumps:
            lane = lowest_bit(seen.jumps)
            factor = sqrt(seen.old_scale[lane] / seen.scale[lane])
            weights = learner.sparse.coef + row.columns[j + lane] * learner.sparse.stride
            for k in range(n_weights):
                weights[k] *= factor
            seen.jumps &= seen.jumps - 1
        step = where(splat(0) < seen.scale, x * step, splat(0))
        store(direction + j, step)
        store(sizes + j, seen.size)
        leverage = multiply_add(step, x, leverage)
    reach.leverage += total(leverage)
    return True


cdef inline void add_sparse_evidence(
    const Learner* learner, Row row, const double* sizes, double evidence
) noexcept nogil:
    cdef double* sums = learner.sparse.statistics + <int>EVIDENCE
    cdef Py_ssize_t entry
    for entry in range(row.count):
        sums[row.columns[entry] * learner.sparse.stride] += evidence * sizes[entry]
