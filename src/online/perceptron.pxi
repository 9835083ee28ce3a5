# The perceptrons' loops: score a row, ask the rule, take the step.

cdef inline bint _judge(
    RuleKind kind, Rule rule, const Learner* learner, const Sample* sample, Moves* moves
) noexcept nogil:
    """Fill in the moves for a scored row, and say whether they are safe to take."""
    moves.count = 0
    if not are_finite(sample.scores, learner.n_outputs):
        return False
    if kind == PERCEPTRON:
        perceptron_rule(learner, sample, rule.zero_is_positive, moves)
    else:
        argmax_rule(learner, sample, moves)
    return moves.count == 0 or is_safe(rule, learner, sample, moves[0])


cdef inline bint _train_unpenalised(
    Layout layout, Py_ssize_t n_outputs, Rule rule, Learner learner, Walk walk, Sample sample,
    Moves moves,
) noexcept nogil:
    """Here a row that is right only moves the clock on, and that can wait."""
    cdef Rows X = walk.X[0]
    cdef Py_ssize_t place, n_steps = 0
    cdef Fetch fetch
    X.layout, learner.n_outputs, walk.X = layout, n_outputs, &X
    for place in range(walk.start, walk.stop):
        fetch = look_ahead(&walk, &learner, place)
        read_sample(&walk, place, &sample)
        score_sample(&learner, &sample, fetch)
        if not is_surely_right(&learner, &sample):
            end_unpenalised_steps(rule, &learner, n_steps)
            n_steps = 0
            if not _judge(PERCEPTRON, rule, &learner, &sample, &moves):
                return False
            perceptron_move(rule, &learner, &sample, moves)
        n_steps += 1
    end_unpenalised_steps(rule, &learner, n_steps)
    return True


cdef bint train_perceptron(
    Rule rule, Learner learner, Walk walk, Sample sample, Moves moves
) noexcept nogil:
    cdef Layout layout = walk.X.layout
    if rule.kind != PERCEPTRON or rule.l2 or rule.l1:
        return _train_any(rule, learner, walk, sample, moves)
    # The shorter the loop, the more rows the CPU keeps in flight. Constants prune each copy.
    if learner.n_outputs == 1 and layout == ROW_MAJOR:
        return _train_unpenalised(ROW_MAJOR, 1, rule, learner, walk, sample, moves)
    if learner.n_outputs == 1 and layout == CSR:
        return _train_unpenalised(CSR, 1, rule, learner, walk, sample, moves)
    if layout == CSR:
        return _train_unpenalised(CSR, learner.n_outputs, rule, learner, walk, sample, moves)
    return _train_unpenalised(layout, learner.n_outputs, rule, learner, walk, sample, moves)


cdef bint _train_any(
    Rule rule, Learner learner, Walk walk, Sample sample, Moves moves
) noexcept nogil:
    cdef Py_ssize_t place
    cdef Fetch fetch
    for place in range(walk.start, walk.stop):
        fetch = look_ahead(&walk, &learner, place)
        read_sample(&walk, place, &sample)
        score_sample(&learner, &sample, fetch)
        if not _judge(rule.kind, rule, &learner, &sample, &moves):
            return False
        perceptron_step(rule, &learner, &sample, moves)
        end_step(rule, &learner)
    return True


cdef inline bint _score_by_sketch(
    const Learner* learner, const Walk* walk, Codes codes, Py_ssize_t place, Sample* sample
) noexcept nogil:
    """Score exactly the outputs that the sketch cannot prove right. Say whether there are any."""
    cdef Py_ssize_t i = row_at(walk, place), k
    cdef bint is_read = False
    for k in range(learner.n_outputs):
        if not prove_right(learner, codes, k, i, walk.targets[i], sample.scores + k):
            if not is_read:
                prefetch_row(walk.X, i)
                read_sample(walk, place, sample)
                is_read = True
            sample.scores[k] = score_of(learner, k, dot(
                sample.row.values, learner.coef.data + k * learner.coef.stride, sample.row.count
            ))
    return is_read


cdef bint train_sketched_perceptron(
    Rule rule, Learner learner, Walk walk, Sample sample, Moves moves, Codes codes,
    Py_ssize_t* n_rows_read,
) noexcept nogil:
    cdef Py_ssize_t place, move, coming
    code_every_coef(&learner, codes)
    for place in range(walk.start, walk.stop):
        coming = row_at(&walk, place + SKETCH_ROWS_AHEAD)
        prefetch_bytes(codes.rows, coming * codes.row_size, codes.row_size)
        prefetch(walk.targets, coming * sizeof(double))
        moves.count = 0
        if _score_by_sketch(&learner, &walk, codes, place, &sample):
            n_rows_read[0] += 1
            if not _judge(PERCEPTRON, rule, &learner, &sample, &moves):
                return False
        perceptron_step(rule, &learner, &sample, moves)
        end_step(rule, &learner)
        for move in range(moves.count):
            code_coef(&learner, codes, moves.outputs[move])
        if rule.l2 and learner.clock.scale == 1:  # it has been folded into coef
            code_every_coef(&learner, codes)
    return True
