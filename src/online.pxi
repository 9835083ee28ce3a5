# The loops of the per-sample rules: score a row, ask the rule, take the step.

cdef struct Workspace:
    Sample sample
    Moves moves
    double* batch_steps  # the steps of each row in a batch, padded
    Table statistics
    double* direction


cdef inline bint _score(const Learner* learner, const Sample* sample) noexcept nogil:
    """Fill in the sample's scores, and say whether they are finite."""
    cdef const double* intercept = field(learner, INTERCEPT)
    cdef double scale = learner.clock[<int>SCALE]
    cdef vec scores, poison = splat(0)
    cdef Py_ssize_t k
    cdef Fetch fetch = sample.fetch
    if fetch.at == NULL:
        row_dots(sample.row, learner.coef, learner.n_outputs, sample.scores)
    else:
        for k in range(learner.n_outputs):
            sample.scores[k] = fetching_dot(
                sample.row.values, learner.coef.data + k * learner.coef.stride, sample.row.count,
                &fetch,
            )
        finish_fetch(&fetch)
    if learner.n_outputs == 1:
        sample.scores[0] = sample.scores[0] * scale + intercept[0]
        return fabs(sample.scores[0]) < INFINITY
    for k from 0 <= k < learner.n_outputs by LANES:
        scores = load_first(sample.scores + k, lanes_for(learner.n_outputs - k))
        scores = scores * splat(scale) + load(intercept + k)
        store(sample.scores + k, scores)
        poison = poison + (scores - scores)
    return total(poison) == 0


cdef inline bint _consult(
    Rule rule, const Learner* learner, Sample* sample, Moves* moves
) noexcept nogil:
    """Fill in the moves for a row, and say whether they are safe to take."""
    moves.count = 0
    if not _score(learner, sample):
        return False
    if rule.kind == PERCEPTRON:
        perceptron_rule(learner, sample, rule.zero_is_positive, moves)
    elif rule.kind == ARGMAX_PERCEPTRON:
        argmax_rule(learner, sample, moves)
    elif rule.kind == SIGMOID:
        sigmoid_rule(learner, sample, moves)
    elif rule.kind == SOFTMAX:
        softmax_rule(learner, sample, moves)
    else:
        linear_rule(learner, sample, moves)
    return moves.count == 0 or is_safe(rule, learner, sample, moves[0])


cdef bint _train_perceptron(
    Rule rule, const Learner* learner, const Walk* walk, Sample sample, Moves moves
) noexcept nogil:
    cdef Py_ssize_t place, i
    for place in range(walk.start, walk.stop):
        sample.fetch = look_ahead(walk, learner, place)
        i = row_at(walk, place)
        if walk.sketch != NULL and is_surely_right(
            learner, sketched_row(walk.sketch, walk.X, i), walk.targets[i], sample.fetch
        ):
            sample.row, moves.count = Row(NULL, NULL, learner.n_features), 0
        else:
            if walk.sketch != NULL:
                sample.fetch = Fetch(NULL, NULL, 0)
                prefetch_row(walk.X, i)
            read_sample(walk, place, &sample)
            if not _consult(rule, learner, &sample, &moves):
                return False
        perceptron_step(rule, learner, &sample, moves, walk.sketch != NULL)
        end_step(rule, learner)
    return True


cdef inline bint _textbook_batch(
    Rule rule, const Learner* learner, const Walk* walk, Py_ssize_t first, Py_ssize_t count,
    double divisor, Workspace* space,
) noexcept nogil:
    """One step along the batch's summed gradient, over `divisor`. Each row brings its penalty."""
    cdef Py_ssize_t width = learner.units.stride, i
    cdef double rate = _rate_at(rule, learner.clock[<int>STEPS] + 1) / divisor, weight = 0
    for i in range(count):
        space.sample.fetch = look_ahead(walk, learner, first + i)
        read_sample(walk, first + i, &space.sample)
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
    cdef double* clock = learner.clock
    cdef bint intercept = rule.intercept_rate != 0, centred = intercept and not learner.sparse
    cdef Py_ssize_t width = learner.units.stride, i
    cdef double response = 0, elapsed = 0, unit, factor
    cdef Table statistics
    cdef Direction direction
    for i in range(count):
        sample.fetch = look_ahead(walk, learner, first + i)
        read_sample(walk, first + i, sample)
        if learner.sparse and rule.l2:
            shrink_sparse(learner, sample.row, rule.l2)
        space.moves.steps = space.batch_steps + i * width
        if not _consult(rule, learner, sample, &space.moves):
            return False
        # Weights count relative to their mean so far, so their own scale does not matter.
        clock[<int>ROWS_SEEN] += 1
        clock[<int>WEIGHT_SEEN] += sample.weight
        unit = clock[<int>ROWS_SEEN] / clock[<int>WEIGHT_SEEN]
        scale_moves(space.moves, unit)
        elapsed += unit * sample.weight
        sample.curvature *= unit * sample.weight
        statistics = row_statistics(learner, sample.row, space.statistics)
        observe(learner, sample.row, statistics, sample.curvature / learner.n_outputs, centred)
        direction = precondition(learner, sample.row, statistics, rule.l2, intercept,
                                 space.direction)
        response += direction.reach * sample.curvature
    for i in range(count):
        if count > 1:
            read_sample(walk, first + i, sample)
            statistics = row_statistics(learner, sample.row, space.statistics)
            direction = precondition(learner, sample.row, statistics, rule.l2, intercept,
                                     space.direction)
        space.moves.steps = space.batch_steps + i * width
        factor = 1 / (1 + response)
        if rule.kind != LINEAR:  # far from zero, a score's curvature understates the risk
            factor = min(factor, LARGEST_LOGIT_MOVE / (direction.reach * largest_step(space.moves)))
        scale_moves(space.moves, factor)
        move_along(learner, direction.row, space.moves, direction.intercept_rate)
    elapsed /= 1 + response
    clock[<int>TIME] += elapsed
    if rule.l2 and not learner.sparse:
        shrink_dense(learner, rule.l2, elapsed, centred, space.direction)
    return True


cdef bint _train_neuron(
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
        first += count
    return True


cdef Learner _view_learner(object state, const Rows* X) except *:
    cdef cnp.ndarray coef = state.coef, statistics = state.statistics
    require(coef is not None and coef.ndim == 2 and coef.shape[0] > 0)
    cdef Py_ssize_t n_outputs = coef.shape[0], width = padded(n_outputs)
    if statistics is not None and X.layout == CSR:
        statistics = statistics.T
    return Learner(
        coef_table(coef, X, n_outputs, True),
        coef_table(state.sums, X, n_outputs, True),
        coef_table(state.l1_paid, X, n_outputs, True),
        Table(writable_doubles(statistics, <int>N_STATISTICS * padded(X.n_features)),
              padded(X.n_features)),
        Table(writable_doubles(<cnp.ndarray?>state.units, <int>N_UNIT_FIELDS * width), width),
        writable_doubles(<cnp.ndarray?>state.clock, N_CLOCK_FIELDS),
        n_outputs,
        X.n_features,
        X.layout == CSR,
    )


def padded_table(Py_ssize_t n_lines, Py_ssize_t length):
    """A table of zeros whose lines may be read a whole vector at a time."""
    return np.zeros((n_lines, padded(length)))


def train(
    Rule rule not None, state, Matrix X not None, cnp.ndarray targets not None,
    cnp.ndarray weights, double largest, cnp.ndarray order, Py_ssize_t start, Py_ssize_t stop,
    cnp.ndarray sketch=None, double divisor=1,
):
    """Apply the rule to the rows order[start:stop], whose values are at most `largest`.

    Each output's loss and mistakes over those rows replace those in the state's table. Return
    their totals; or None, before a step that would diverge.
    """
    cdef Learner learner = _view_learner(state, &X.rows)
    cdef Py_ssize_t n_rows = X.rows.n_rows, width = padded(learner.n_outputs), place
    require(0 <= start <= stop <= (n_rows if order is None else cnp.PyArray_SIZE(order)))
    require(rule.l1 == 0 or learner.l1_paid.data != NULL)
    require(rule.rate != 0 or learner.statistics.data != NULL)
    require(sketch is None or (learner.n_outputs == 1 and not learner.sparse))
    cdef Py_ssize_t batch_size = max(1, min(rule.batch_size or stop, stop - start))
    cdef Py_ssize_t length = padded(X.rows.longest_row + 1) if rule.rate == 0 else 0
    cdef Py_ssize_t row_size = (<int>N_STATISTICS * learner.sparse + 1) * length
    cdef Scratch scratch = new_scratch(
        (2 + batch_size) * width + row_size + row_buffer_size(&X.rows)
    )
    cdef Workspace space
    space.sample.scores, space.sample.largest = scratch.data, largest
    space.batch_steps = scratch.data + 2 * width
    space.moves = Moves(0, <Py_ssize_t*>(scratch.data + width), space.batch_steps)
    space.direction = space.batch_steps + batch_size * width
    space.statistics = Table(space.direction + length, length)
    cdef Walk walk = Walk(
        &X.rows, NULL, doubles(targets, n_rows), doubles(weights, n_rows), start, stop,
        rows_ahead(X, sketch is not None),
        <int16_t*>elements(sketch, cnp.NPY_INT16, n_rows * sketch_width(&X.rows), False),
        space.direction + row_size,
    )
    if order is not None:
        visited = order[start:stop]
        walk.order = row_numbers(X, visited) - start
    if rule.kind == ARGMAX_PERCEPTRON or rule.kind == SOFTMAX:
        require(learner.n_outputs > 1)
        for place in range(start, stop):
            require(0 <= walk.targets[row_at(&walk, place)] < learner.n_outputs)
    cdef double loss = 0, mistakes = 0
    cdef bint safe
    with nogil:
        clear(field(&learner, LOSS), width)
        clear(field(&learner, MISTAKES), width)
        if rule.is_neuron:
            safe = _train_neuron(rule, &learner, &walk, batch_size, divisor, &space)
        else:
            safe = _train_perceptron(rule, &learner, &walk, space.sample, space.moves)
        for place in range(learner.n_outputs):
            loss += field(&learner, LOSS)[place]
            mistakes += field(&learner, MISTAKES)[place]
    return (loss, <Py_ssize_t>mistakes) if safe else None
