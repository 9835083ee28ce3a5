# The neurons' loops: score a batch of rows, ask the rule, take one step.

cdef struct Workspace:
    Sample sample
    Moves moves
    double* batch_steps  # the steps of each row in a batch, padded
    Table statistics
    double* direction


cdef inline bint _consult(
    Rule rule, const Learner* learner, Sample* sample, Moves* moves
) noexcept nogil:
    """Fill in the moves for a scored row, and say whether they are safe to take."""
    moves.count = 0
    if not are_finite(sample.scores, learner.n_outputs):
        return False
    if rule.kind == SIGMOID:
        sigmoid_rule(learner, sample, moves)
    elif rule.kind == SOFTMAX:
        softmax_rule(learner, sample, moves)
    else:
        linear_rule(learner, sample, moves)
    return is_safe(rule, learner, sample, moves[0])


cdef inline bint _textbook_batch(
    Rule rule, const Learner* learner, const Walk* walk, Py_ssize_t first, Py_ssize_t count,
    double divisor, Workspace* space,
) noexcept nogil:
    """One step along the batch's summed gradient, over `divisor`. Each row brings its penalty."""
    cdef Py_ssize_t width = learner.units.stride, i
    cdef double rate = _rate_at(rule, learner.clock.steps + 1) / divisor, weight = 0
    cdef Fetch fetch
    for i in range(count):
        fetch = look_ahead(walk, learner, first + i)
        read_sample(walk, first + i, &space.sample)
        score_sample(learner, &space.sample, fetch)
        space.moves.steps = space.batch_steps + i * width
        if not _consult(rule, learner, &space.sample, &space.moves):
            return False
        weight += space.sample.weight
    if rate * rule.l2 * weight > 2:  # the shrink itself would grow the weights
        return False
    if rule.l2:
        shrink(learner, 1 - rate * rule.l2 * weight)
    for i in range(count):
        if count > 1:
            read_sample(walk, first + i, &space.sample)
        space.moves.steps = space.batch_steps + i * width
        scale_moves(space.moves, rate)
        move_along(learner, space.sample.row, space.moves, rule.intercept_rate)
    return True


cdef bint _automatic_batch(
    Rule rule, const Learner* learner, const Walk* walk, Py_ssize_t first, Py_ssize_t count,
    Workspace* space,
) noexcept nogil:
    """One step at the automatic rates, damped so that it cannot overshoot its own rows."""
    cdef Sample* sample = &space.sample
    cdef Clock* clock = learner.clock
    cdef bint intercept = rule.intercept_rate != 0, centred = intercept and not learner.sparse
    cdef Py_ssize_t width = learner.units.stride, i
    cdef double response = 0, elapsed = 0, unit, factor, loss, evidence
    cdef double penalty = rule.l2 * min(clock.time, rule.memory)
    cdef Table statistics
    cdef Direction direction
    cdef Fetch fetch
    for i in range(count):
        fetch = look_ahead(walk, learner, first + i)
        prefetch_next_statistics(walk, learner, first + i)
        read_sample(walk, first + i, sample)
        if learner.sparse:
            catch_up(learner, sample.row, rule.l2, rule.memory)
        score_sample(learner, sample, fetch)
        space.moves.steps = space.batch_steps + i * width
        if not _consult(rule, learner, sample, &space.moves):
            return False
        # Weights count relative to their mean so far, so their own scale does not matter.
        clock.rows_seen += 1
        clock.weight_seen += sample.weight
        unit = clock.rows_seen / clock.weight_seen
        statistics = row_statistics(learner, sample.row, space.statistics)
        evidence = unit * sample.weight / learner.n_outputs * (
            sample.curvature + SURPRISE_SHARE * (sample.surprise - sample.curvature)
        )
        if observe(learner, sample.row, statistics, evidence, centred, rule.memory):
            loss = field(learner, LOSS)[0]
            score_sample(learner, sample, fetch)
            if not _consult(rule, learner, sample, &space.moves):
                return False
            field(learner, LOSS)[0] = loss
        scale_moves(space.moves, unit)
        elapsed += unit * sample.weight
        direction = precondition(learner, sample.row, statistics, penalty, intercept,
                                 space.direction)
        response += direction.leverage * unit * sample.weight * sample.curvature
    for i in range(count):
        if count > 1:
            read_sample(walk, first + i, sample)
            statistics = row_statistics(learner, sample.row, space.statistics)
            direction = precondition(learner, sample.row, statistics, penalty, intercept,
                                     space.direction)
        space.moves.steps = space.batch_steps + i * width
        factor = 1 / (1 + response)
        if rule.kind != LINEAR:  # far from zero, a score's curvature understates the risk
            factor = min(factor,
                         LARGEST_LOGIT_MOVE / (direction.leverage * largest_step(space.moves)))
        scale_moves(space.moves, factor)
        move_along(learner, direction.row, space.moves, direction.intercept_rate)
    elapsed /= 1 + response
    clock.time += elapsed
    if rule.l2 and not learner.sparse:
        shrink_dense(learner, rule.l2, rule.memory, elapsed, centred, space.direction)
    return True


cdef bint train_neuron(
    Rule rule, const Learner* learner, const Walk* walk, Py_ssize_t batch_size, double divisor,
    Workspace* space,
) noexcept nogil:
    cdef Py_ssize_t first = walk.start, count
    cdef bint safe
    while first < walk.stop:
        count = min(batch_size, walk.stop - first)
        if rule.rate == 0:
            safe = _automatic_batch(rule, learner, walk, first, count, space)
        elif count == 1:  # a constant, so that the loops over the batch compile away
            safe = _textbook_batch(rule, learner, walk, first, 1, divisor, space)
        else:
            safe = _textbook_batch(rule, learner, walk, first, count, divisor, space)
        if not safe:
            return False
        end_step(rule, learner)
        if rule.memory < INFINITY and learner.sums.data != NULL:
            forget_steps(rule, learner, count)
        first += count
    return True
