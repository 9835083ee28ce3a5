# The entry to the per-sample loops: check the arguments, and lay out the scratch memory.

cdef Learner _view_learner(object state, const Rows* X) except *:
    cdef cnp.ndarray coef = state.coef, statistics = state.statistics
    require(coef is not None and coef.ndim == 2 and coef.shape[0] > 0)
    cdef Py_ssize_t n_outputs = coef.shape[0], width = padded(n_outputs)
    if statistics is not None and is_sparse(X):
        statistics = statistics.T
    return Learner(
        coef_table(coef, X, n_outputs, True),
        coef_table(state.sums, X, n_outputs, True),
        coef_table(state.l1_paid, X, n_outputs, True),
        Table(writable_doubles(statistics, <int>N_STATISTICS * padded(X.n_features)),
              padded(X.n_features)),
        Table(writable_doubles(<cnp.ndarray?>state.units, <int>N_UNIT_FIELDS * width), width),
        <Clock*>writable_doubles(<cnp.ndarray?>state.clock, N_CLOCK_FIELDS),
        n_outputs,
        X.n_features,
        is_sparse(X),
    )


def padded_table(Py_ssize_t n_lines, Py_ssize_t length):
    """A table of zeros whose lines may be read a whole vector at a time."""
    return np.zeros((n_lines, padded(length)))


def dense_model(state):
    """`Learner.model` in one quick call, for a learner that is arranged for dense rows."""
    cdef cnp.ndarray coef = state.coef
    require(coef is not None and coef.ndim == 2 and coef.shape[0] > 0)
    cdef Rows X = dense_shape(coef.shape[1])
    cdef Learner learner = _view_learner(state, &X)
    cdef cnp.ndarray out = cnp.PyArray_EMPTY(2, coef.shape, cnp.NPY_FLOAT64, False)
    cdef cnp.ndarray offsets = cnp.PyArray_EMPTY(1, coef.shape, cnp.NPY_FLOAT64, False)
    cdef double* intercept = writable_doubles(offsets, 0)
    cdef double* line = writable_doubles(out, 0)
    cdef double weight = 0 if learner.sums.data == NULL else learner.clock.average_weight
    cdef double scale = learner.clock.scale_sum if weight else learner.clock.scale
    cdef Py_ssize_t k, j
    for k in range(learner.n_outputs):
        intercept[k] = field(&learner, INTERCEPT)[k]
        for j in range(X.n_features):
            line[j] = scale * learner.coef.data[k * learner.coef.stride + j]
        if weight:
            intercept[k] -= field(&learner, INTERCEPT_SUM)[k] / weight
            for j in range(X.n_features):
                line[j] = (line[j] - learner.sums.data[k * learner.sums.stride + j]) / weight
        line += X.n_features
    return out, offsets


def train(
    Rule rule not None, state, Matrix X not None, cnp.ndarray targets not None,
    cnp.ndarray weights, double largest, cnp.ndarray order, Py_ssize_t start, Py_ssize_t stop,
    Sketch sketch=None, double divisor=1,
):
    """Apply the rule to the rows order[start:stop], whose values are at most `largest`.

    Each output's loss and mistakes over those rows replace those in the state's table. Return
    their totals; or None, before a step that would diverge.
    """
    cdef Learner learner = _view_learner(state, &X.rows)
    cdef Py_ssize_t n_rows = X.rows.n_rows, width = padded(learner.n_outputs), place
    require(0 <= start <= stop <= (n_rows if order is None else cnp.PyArray_SIZE(order)))
    require(X.rows.numbers == NULL)
    require(rule.l1 == 0 or learner.l1_paid.data != NULL)
    require(rule.rate != 0 or learner.statistics.data != NULL)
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
        rows_ahead(X), space.direction + row_size,
    )
    cdef Scratch coef_codes
    cdef Codes codes = Codes(NULL, 0, NULL, 0)
    if sketch is not None:
        require(sketch.X is X and rule.kind == PERCEPTRON and rule.l1 == 0)
        coef_codes = new_scratch(learner.n_outputs * sketch.coef_size // sizeof(double))
        codes = Codes(sketch.rows, sketch.row_size, <char*>coef_codes.data, sketch.coef_size)
    if order is not None:
        visited = order[start:stop]
        walk.order = row_numbers(X, visited) - start
    if rule.kind == ARGMAX_PERCEPTRON or rule.kind == SOFTMAX:
        require(learner.n_outputs > 1)
        for place in range(start, stop):
            require(0 <= walk.targets[row_at(&walk, place)] < learner.n_outputs)
    cdef double loss = 0, mistakes = 0
    cdef Py_ssize_t n_rows_read = 0
    cdef bint safe
    with nogil:
        clear(space.sample.scores, width)
        clear(field(&learner, LOSS), width)
        clear(field(&learner, MISTAKES), width)
        if rule.is_neuron:
            safe = train_neuron(rule, &learner, &walk, batch_size, divisor, &space)
        elif codes.rows == NULL:
            safe = train_perceptron(rule, learner, walk, space.sample, space.moves)
        else:
            safe = train_sketched_perceptron(
                rule, learner, walk, space.sample, space.moves, codes, &n_rows_read
            )
        for place in range(learner.n_outputs):
            loss += field(&learner, LOSS)[place]
            mistakes += field(&learner, MISTAKES)[place]
    if sketch is not None:
        sketch.n_rows_read += n_rows_read
    return (loss, <Py_ssize_t>mistakes) if safe else None
