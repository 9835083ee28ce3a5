# The perceptrons' loops: score a row, ask the rule, take the step.

cdef inline bint _judge(
    const Learner* learner, Walk* walk, const Sample* sample, Moves* moves
) noexcept nogil:
    """Fill in the moves for a scored row, and say whether they are safe to take."""
    moves.count = 0
    if not are_finite(sample.scores, learner.n_outputs):
        return False
    if learner.rule.kind == PERCEPTRON:
        perceptron_rule(learner, sample, doubt_of(learner, walk), moves)
    else:
        argmax_rule(learner, sample, doubt_of(learner, walk), moves)
    if moves.count and learner.has_sparse:
        measure_row(walk, sample.row.sparse)
    return moves.count == 0 or largest_step(moves[0]) * (1 + walk.largest) < LARGEST_MOVE


cdef inline void _read_and_score(
    const Learner* learner, Walk* walk, Py_ssize_t place, Sample* sample
) noexcept nogil:
    look_ahead(walk, learner, place, sample)
    read_sample(walk, learner, place, sample)
    score_sample(learner, walk, sample)
    if learner.has_dense:
        measure_row(walk, sample.row.dense)


cdef inline void _move(
    const Learner* learner, const Walk* walk, const Sample* sample, Moves moves
) noexcept nogil:
    cdef double rate = 1 / learner.clock.scale if learner.rule.l2 else 1
    cdef double size = walk.largest * (sample.row.dense.count + sample.row.sparse.count)
    cdef Py_ssize_t move
    for move in range(moves.count):
        field(learner, SIZE_BOUND)[moves.outputs[move]] += fabs(moves.steps[move]) * size * rate
    move_along(learner, sample.row, moves, rate, learner.rule.intercept_rate)


cdef inline bint _train_unpenalised(
    Shape shape, Learner learner, Walk* whole, Sample sample, Moves moves
) noexcept nogil:
    """Here a row that is right only moves the clock on, and that can wait."""
    cdef Walk walk = whole[0]
    cdef Py_ssize_t place = 0, counted = 0, output
    cdef double score = 0, step
    assume(shape, &learner, &walk)
    learner.rule.kind, learner.rule.l2 = PERCEPTRON, 0
    walk.has_numbers = False
    if shape != ANY_SHAPE:
        sample.scores, moves = &score, Moves(0, &output, &step)
    if learner.rule.rate == 0:
        return False
    while True:
        while place < walk.count:  # it stores nothing, so all that it needs can stay in registers
            _read_and_score(&learner, &walk, place, &sample)
            if not is_surely_right(&learner, &sample, doubt_of(&learner, &walk)):
                break
            place += 1
        if place == walk.count:
            break
        end_unpenalised_steps(&learner, place - counted)
        counted, place = place, place + 1
        if not _judge(&learner, &walk, &sample, &moves):
            return False
        if moves.count:
            if learner.has_sparse:
                log_records(&learner, sample.row.sparse)
            _move(&learner, &walk, &sample, moves)
    end_unpenalised_steps(&learner, walk.count - counted)
    whole.largest = walk.largest
    return True


cdef void _step(
    const Learner* learner, const Walk* walk, const Sample* sample, Moves moves
) noexcept nogil:
    """Shrink, move and truncate, in scikit-learn's order."""
    cdef const Rule* rule = &learner.rule
    cdef bint is_penalised = rule.l2 != 0 or rule.l1 != 0
    cdef bint changes_records = learner.has_sparse and (moves.count != 0 or rule.l1 != 0)
    if is_penalised:
        tally_penalty(learner)
        shrink(learner, max(0.0, 1 - rule.rate * rule.l2))
    if changes_records:
        log_records(learner, sample.row.sparse)
    if changes_records and is_penalised:
        count_norms(learner, sample.row.sparse, -1)
    if moves.count:
        _move(learner, walk, sample, moves)
        if is_penalised and not learner.has_sparse:
            measure_dense_norms(learner, moves)
    if rule.l1:
        truncate(learner, sample.row.sparse, rule.rate * rule.l1)
    if changes_records and is_penalised:
        count_norms(learner, sample.row.sparse, 1)
    end_step(learner, 1)


cdef bint train_perceptron(
    const Learner* learner, Walk* walk, Sample sample, Moves moves
) noexcept nogil:
    cdef Shape shape = shape_of(learner, walk)
    cdef Py_ssize_t place
    if learner.rule.kind == PERCEPTRON and not (learner.rule.l2 or learner.rule.l1):
        if shape == ONE_DENSE:
            return _train_unpenalised(ONE_DENSE, learner[0], walk, sample, moves)
        if shape == ONE_SPARSE:
            return _train_unpenalised(ONE_SPARSE, learner[0], walk, sample, moves)
        if shape == ONE_OUTPUT:
            return _train_unpenalised(ONE_OUTPUT, learner[0], walk, sample, moves)
        return _train_unpenalised(ANY_SHAPE, learner[0], walk, sample, moves)
    for place in range(walk.count):
        _read_and_score(learner, walk, place, &sample)
        if not _judge(learner, walk, &sample, &moves):
            return False
        _step(learner, walk, &sample, moves)
    return True


cdef inline bint _score_by_sketch(
    const Learner* learner, const Walk* walk, Codes codes, Py_ssize_t place, Sample* sample
) noexcept nogil:
    """Score exactly the outputs that the sketch cannot prove right. Say whether there are any."""
    cdef Py_ssize_t i = row_at(walk, place), k
    cdef bint is_read = False
    for k in range(learner.n_outputs):
        if not prove_right(learner, codes, k, i, target_at(walk, i), sample.scores + k):
            if not is_read:
                prefetch_row(&walk.dense, i)
                read_sample(walk, learner, place, sample)
                is_read = True
            sample.scores[k] = score_of(learner, k, dot(
                sample.row.dense.values, learner.dense.coef + k * learner.dense.stride,
                sample.row.dense.count,
            ))
    return is_read


cdef bint train_sketched_perceptron(
    const Learner* learner, Walk* walk, Sample sample, Moves moves, Codes codes,
    Py_ssize_t* n_rows_read,
) noexcept nogil:
    """The walk must be measured."""
    cdef Py_ssize_t place, move, coming
    code_every_coef(learner, codes)
    for place in range(walk.count):
        coming = row_at(walk, place + SKETCH_ROWS_AHEAD)
        prefetch_bytes(codes.rows, coming * codes.row_size, codes.row_size)
        fetch_target(walk, coming)
        moves.count = 0
        if _score_by_sketch(learner, walk, codes, place, &sample):
            n_rows_read[0] += 1
            if not _judge(learner, walk, &sample, &moves):
                return False
        _step(learner, walk, &sample, moves)
        for move in range(moves.count):
            code_coef(learner, codes, moves.outputs[move])
        if learner.rule.l2 and learner.clock.scale == 1:  # it has been folded into coef
            code_every_coef(learner, codes)
    return True
