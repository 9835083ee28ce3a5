# The automatic learning rate: normalised AdaGrad (Ross, Mineiro and Langford, 2013).
# docs/streams.md gives the rule and its regret bound.
#
# Column j steps along its deviation from its mean, at the rate 1 / (alpha * time + stiffness[j]).
# The stiffness is its squared scale, which removes its units, times the root of its evidence.
# When the scale jumps, the weight falls in step, so a scale that was too small does no harm.

# Fitted on the benchmark's tables and texts. The bound holds for any values.
cdef double GAIN = 6.5
cdef double SURPRISE_SHARE = 0.25  # of the evidence; the rest is its mean, which is steadier
cdef double LARGEST_LOGIT_MOVE = 6
# A block is at most so many rows, and this share of those that are remembered.
cdef double LONGEST_BLOCK = 64, BLOCK_SHARE = 1.0 / 256


cdef inline double _expected_evidence(const Learner* learner) noexcept nogil:
    """About that of any row whose error is large, and so whose step matters."""
    if learner.n_outputs > 1:
        return 0.5 / learner.n_outputs
    return 1 if learner.rule.kind == LINEAR else 0.25


cdef void _begin_block(Learner learner, double* spare) noexcept nogil:
    cdef Clock* clock = learner.clock
    cdef double remembered = min(clock.rows_seen, learner.rule.memory)
    # Rates then fall like time ** -0.75, midway in the range where averaging is efficient.
    cdef double gain = GAIN * sqrt(learner.n_outputs / sqrt(clock.total_evidence + 1))
    # Beside few columns, the intercept's noise would bias them; beside many, it must keep up.
    cdef double share = (learner.n_inputs + 1.0) / (learner.n_inputs + 12.0)
    clock.inverse_gain = 1 / gain
    clock.intercept_rate = learner.rule.intercept_rate * share * gain / sqrt(
        clock.total_evidence + _expected_evidence(&learner) + PRIOR_EVIDENCE
    )
    if learner.has_dense:
        refresh_dense_rates(&learner, spare)
        end_dense_block(&learner, spare)
    clock.scale_sum, clock.first_row, clock.first_time = 0, clock.rows_seen, clock.time
    clock.end_row = clock.rows_seen + min(LONGEST_BLOCK, BLOCK_SHARE * remembered)


cdef inline bint _automatic_batch(
    const Learner* learner, const Walk* walk, Sample* sample, Py_ssize_t first, Py_ssize_t count,
    Workspace space, LossSum* loss,
) noexcept nogil:
    """One step at the automatic rates, damped so that it cannot overshoot its own rows."""
    cdef Clock* clock = learner.clock
    cdef Py_ssize_t width = learner.units.stride, length = learner.dense.stride, i
    cdef double response = 0, elapsed = 0, expected, evidence, damping, factor
    cdef double* sparse_direction = space.sparse_directions
    cdef Moves moves = Moves(learner.n_outputs, NULL, space.residuals)
    cdef Features direction
    cdef Errors errors
    cdef Reach* reach
    for i in range(count):
        if clock.rows_seen >= clock.end_row:
            _begin_block(learner[0], space.sizes[0])
        look_ahead(walk, learner, first + i, sample)
        read_sample(walk, learner, first + i, sample)
        # Weights count relative to their mean so far, so their own scale does not matter.
        clock.rows_seen += 1
        clock.weight_seen += sample.weight
        reach, sample.scores = space.reaches + i, space.residuals + i * width
        reach[0] = Reach(clock.intercept_rate, clock.intercept_rate,
                         clock.rows_seen / clock.weight_seen)
        expected = reach.unit * sample.weight * _expected_evidence(learner)
        if learner.has_dense and not see_dense(
            learner, sample.row.dense, expected, space.dense_directions + i * length,
            space.sizes[0], reach,
        ):
            return False
        if learner.has_sparse:
            if not see_sparse(learner, sample.row.sparse, sample.coming, expected,
                              sparse_direction, space.sizes[1], reach):
                return False
            sparse_direction += sample.row.sparse.count
            sample.coming.at = NULL
        score_sample(learner, walk, sample)
        if not are_finite(sample.scores, learner.n_outputs):
            return False
        errors = neuron_rule(learner, sample, loss)
        evidence = reach.unit * sample.weight / learner.n_outputs * (
            errors.curvature + SURPRISE_SHARE * (errors.surprise - errors.curvature)
        )
        clock.total_evidence = learner.decay * clock.total_evidence + evidence
        if learner.has_dense:
            add_dense_evidence(learner, space.sizes[0], evidence)
        if learner.has_sparse:
            add_sparse_evidence(learner, sample.row.sparse, space.sizes[1], evidence)
        elapsed += reach.unit * sample.weight
        response += reach.leverage * reach.unit * sample.weight * errors.curvature
    direction.dense.count = whole_vectors(walk.dense.n_features)
    sparse_direction = space.sparse_directions
    for i in range(count):
        reach, moves.steps = space.reaches + i, space.residuals + i * width
        direction.dense.values = space.dense_directions + i * length
        if learner.has_sparse:
            if count > 1:
                read_sample(walk, learner, first + i, sample)
            direction.sparse = Row(sparse_direction, sample.row.sparse.columns,
                                   sample.row.sparse.count)
            sparse_direction += direction.sparse.count
        damping, factor = 1 + response, reach.unit * largest_step(moves)
        if not factor < LARGEST_VALUE:
            return False
        if learner.rule.kind != LINEAR:  # far from zero, a score's curvature understates the risk
            damping = max(damping, reach.leverage * (1 / LARGEST_LOGIT_MOVE) * factor)
        factor = -reach.unit / damping
        move_along(learner, direction, moves, factor, factor * reach.intercept_rate)
    clock.time += elapsed / (1 + response)
    return True


cdef inline bint _train_automatic(
    Shape shape, Learner learner, Walk walk, Sample sample, Py_ssize_t batch_size, Workspace space
) noexcept nogil:
    cdef LossSum loss = no_loss()
    cdef Py_ssize_t first = 0, count
    cdef double residual
    cdef Reach reach
    assume(shape, &learner, &walk)
    learner.rule.rate = 0
    if shape != ANY_SHAPE:
        space.residuals, space.reaches, learner.sparse.stride = &residual, &reach, RECORD_UNIT
    while first < walk.count:
        count = min(batch_size, walk.count - first) if shape == ANY_SHAPE else 1
        if not _automatic_batch(&learner, &walk, &sample, first, count, space, &loss):
            return False
        end_step(&learner, count)
        first += count
    field(&learner, LOSS)[0] = total_loss(loss) / LANES
    return True


cdef bint train_automatic(
    const Learner* learner, const Walk* walk, Sample sample, Py_ssize_t batch_size, Workspace space
) noexcept nogil:
    cdef Shape shape = shape_of(learner, walk) if batch_size == 1 else ANY_SHAPE
    if shape == ONE_DENSE:
        return _train_automatic(ONE_DENSE, learner[0], walk[0], sample, 1, space)
    if shape == ONE_SPARSE:
        return _train_automatic(ONE_SPARSE, learner[0], walk[0], sample, 1, space)
    if shape == ONE_OUTPUT:
        return _train_automatic(ONE_OUTPUT, learner[0], walk[0], sample, 1, space)
    return _train_automatic(ANY_SHAPE, learner[0], walk[0], sample, batch_size, space)
