# The loop that every per-sample rule shares: score a row, ask the rule, shrink, move.

cdef enum:
    FETCH_BYTES = 8192  # how far ahead of a shuffled walk to ask for rows
    MOST_ROWS_AHEAD = 16

# No move may be larger, so that no sum of moves overflows.
cdef double LARGEST_MOVE = 1e250


@cython.final
cdef class Rule:
    """A rule and its settings."""

    cdef readonly RuleKind kind
    cdef readonly double rate, l2, l1
    cdef double power  # the rate at step t is rate / t ** power
    cdef double intercept_rate
    cdef double average_from  # the first step in the average; infinite for none
    cdef bint zero_is_positive
    cdef readonly bint weighs_loss

    def __init__(
        self, RuleKind kind, *, double rate, double power=0, double l2=0, double l1=0,
        double intercept_rate=1, double average_from=INFINITY, bint zero_is_positive=False,
    ):
        self.kind, self.rate, self.power, self.l2, self.l1 = kind, rate, power, l2, l1
        self.intercept_rate, self.average_from = intercept_rate, average_from
        self.zero_is_positive = zero_is_positive
        self.weighs_loss = kind != PERCEPTRON and kind != ARGMAX_PERCEPTRON


cdef struct Walk:
    # Rows in the order in which they are visited.
    const Rows* X
    const int64_t* order  # NULL for the stored order
    const double* targets
    const double* weights
    Py_ssize_t stop
    Py_ssize_t ahead
    const int16_t* sketch  # or NULL
    double* buffer


cdef inline Py_ssize_t _row_at(const Walk* walk, Py_ssize_t place) noexcept nogil:
    place = min(place, walk.stop - 1)
    return place if walk.order == NULL else walk.order[place]


cdef inline void _look_ahead(
    const Walk* walk, const Learner* learner, Py_ssize_t place
) noexcept nogil:
    cdef const Rows* X = walk.X
    cdef Py_ssize_t i = _row_at(walk, place + walk.ahead), entry
    if walk.sketch == NULL:
        prefetch_row(X, i)
    else:
        prefetch_bytes(sketched_row(walk.sketch, X, i), 0, sketch_width(X) * sizeof(int16_t))
    prefetch(walk.targets, i * sizeof(double))
    if walk.weights != NULL:
        prefetch(walk.weights, i * sizeof(double))
    if X.layout != CSR:
        return
    # A sparse row is three loads deep: its offset, its columns, and their coefficients.
    prefetch(X.offsets, _row_at(walk, place + 2 * walk.ahead) * (8 if X.wide else 4))
    if learner.n_outputs >= 4:
        i = _row_at(walk, place + 1)
        for entry in range(row_offset(X, i), row_offset(X, i + 1)):
            prefetch_bytes(learner.coef.data,
                           column_at(X, entry) * learner.coef.stride * sizeof(double),
                           learner.n_outputs * sizeof(double))


cdef inline void _read_sample(const Walk* walk, Py_ssize_t i, Sample* sample) noexcept nogil:
    sample.row = read_row(walk.X, i, walk.buffer)
    sample.target = walk.targets[i]
    sample.weight = 1 if walk.weights == NULL else walk.weights[i]


cdef inline bint _score(const Learner* learner, const Sample* sample) noexcept nogil:
    """Fill in the sample's scores, and say whether they are finite."""
    cdef const double* intercept = field(learner, INTERCEPT)
    cdef double scale = learner.clock[<int>SCALE]
    cdef vec scores, poison = splat(0)
    cdef Py_ssize_t k
    row_dots(sample.row, learner.coef, learner.n_outputs, sample.scores)
    if learner.n_outputs == 1:
        sample.scores[0] = sample.scores[0] * scale + intercept[0]
        return fabs(sample.scores[0]) < INFINITY
    for k from 0 <= k < learner.n_outputs by LANES:
        scores = load_first(sample.scores + k, lanes_for(learner.n_outputs - k))
        scores = scores * splat(scale) + load(intercept + k)
        store(sample.scores + k, scores)
        poison = poison + (scores - scores)
    return total(poison) == 0


cdef inline void _consult(
    Rule rule, const Learner* learner, const Sample* sample, Moves* moves
) noexcept nogil:
    moves.count = 0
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


cdef inline bint _scale_moves(Moves moves, double rate, double largest) noexcept nogil:
    """Multiply the steps by `rate`, and say whether they are safe to take."""
    cdef bint safe = True
    cdef Py_ssize_t move
    for move in range(moves.count):
        moves.steps[move] *= rate
        safe &= fabs(moves.steps[move]) * (1 + largest) < LARGEST_MOVE
    return safe


cdef inline void _tally_penalty(Rule rule, const Learner* learner) noexcept nogil:
    cdef double scale = learner.clock[<int>SCALE]
    cdef Py_ssize_t k
    for k from 0 <= k < learner.n_outputs by LANES:
        add_to(field(learner, LOSS) + k,
               splat(rule.l2 / 2 * scale * scale) * load(field(learner, SQUARED_NORM) + k)
               + splat(rule.l1 * scale) * load(field(learner, ABSOLUTE_NORM) + k))


cdef inline void _perceptron_step(
    Rule rule, const Learner* learner, const Sample* sample, Moves moves, bint sketched
) noexcept nogil:
    cdef bint penalised = rule.l2 != 0 or rule.l1 != 0
    cdef bint recount = penalised and learner.sparse and (moves.count != 0 or rule.l1 != 0)
    cdef Py_ssize_t move
    if penalised:
        _tally_penalty(rule, learner)
        shrink(learner, max(0.0, 1 - rule.rate * rule.l2))
    if recount:
        count_sparse_norms(learner, sample.row, -1)
    if moves.count:
        for move in range(moves.count):
            field(learner, SIZE_BOUND)[moves.outputs[move]] += (
                fabs(moves.steps[move]) * sample.largest * sample.row.count
                / learner.clock[<int>SCALE]
            )
        move_along(learner, sample.row, moves, rule.intercept_rate)
        if sketched or (penalised and not learner.sparse):
            measure_dense_norms(learner, moves)
    if rule.l1:
        truncate(learner, sample.row, rule.rate * rule.l1)
    if recount:
        count_sparse_norms(learner, sample.row, 1)


cdef bint _train_rows(
    Rule rule, const Learner* learner, const Walk* walk, Py_ssize_t start, Sample* sample,
    Moves moves,
) noexcept nogil:
    cdef Py_ssize_t place, i
    for place in range(start, walk.stop):
        _look_ahead(walk, learner, place)
        i = _row_at(walk, place)
        if walk.sketch != NULL and is_surely_right(
            learner, sketched_row(walk.sketch, walk.X, i), walk.targets[i]
        ):
            sample.row, moves.count = Row(NULL, NULL, learner.n_features), 0
        else:
            if walk.sketch != NULL:
                prefetch_row(walk.X, i)
            _read_sample(walk, i, sample)
            if not _score(learner, sample):
                return False
            _consult(rule, learner, sample, &moves)
            if not _scale_moves(moves, rule.rate, sample.largest):
                return False
        _perceptron_step(rule, learner, sample, moves, walk.sketch != NULL)
        end_step(learner, learner.clock[<int>STEPS] + 1 >= rule.average_from)
    return True


cdef Learner _view_learner(object state, const Rows* X) except *:
    cdef cnp.ndarray coef = state.coef
    require(coef is not None and coef.ndim == 2 and coef.shape[0] > 0)
    cdef Py_ssize_t n_outputs = coef.shape[0], width = padded(n_outputs)
    return Learner(
        coef_table(coef, X, n_outputs, True),
        coef_table(state.sums, X, n_outputs, True),
        coef_table(state.l1_paid, X, n_outputs, True),
        Table(writable_doubles(<cnp.ndarray?>state.units, <int>N_UNIT_FIELDS * width), width),
        writable_doubles(<cnp.ndarray?>state.clock, N_CLOCK_FIELDS),
        n_outputs,
        X.n_features,
        X.layout == CSR,
    )


def unit_table(Py_ssize_t n_outputs):
    """A table of zeros with a row for each UnitField."""
    return np.zeros((N_UNIT_FIELDS, padded(n_outputs)))


def train(
    Rule rule not None, state, Matrix X not None, cnp.ndarray targets not None,
    cnp.ndarray weights, double largest, cnp.ndarray order, Py_ssize_t start, Py_ssize_t stop,
    cnp.ndarray sketch=None,
):
    """Apply the rule to the rows order[start:stop], whose values are at most `largest`.

    Each output's loss and mistakes over those rows replace those in the state's table. Return
    their totals; or None, before the step that would overflow.
    """
    cdef Learner learner = _view_learner(state, &X.rows)
    cdef Py_ssize_t n_rows = X.rows.n_rows, width = padded(learner.n_outputs), place
    require(0 <= start <= stop <= (n_rows if order is None else cnp.PyArray_SIZE(order)))
    require(rule.l1 == 0 or learner.l1_paid.data != NULL)
    cdef Scratch scratch = new_scratch(3 * width + row_buffer_size(&X.rows))
    cdef Walk walk = Walk(
        &X.rows, NULL, doubles(targets, n_rows), doubles(weights, n_rows), stop,
        min(1 + FETCH_BYTES * n_rows // (8 * X.n_entries + 1), <Py_ssize_t>MOST_ROWS_AHEAD),
        <int16_t*>elements(sketch, cnp.NPY_INT16, n_rows * sketch_width(&X.rows), False),
        scratch.data + 3 * width,
    )
    if sketch is not None:
        require(rule.kind == PERCEPTRON and learner.n_outputs == 1 and not learner.sparse)
        walk.ahead = min(4 * walk.ahead, <Py_ssize_t>MOST_ROWS_AHEAD)
    if order is not None:
        walk.order = row_numbers(X, order[start:stop]) - start
    if rule.kind == ARGMAX_PERCEPTRON or rule.kind == SOFTMAX:
        require(learner.n_outputs > 1)
        for place in range(start, stop):
            require(0 <= walk.targets[_row_at(&walk, place)] < learner.n_outputs)
    cdef Sample sample
    sample.scores, sample.largest = scratch.data, largest
    cdef Moves moves = Moves(0, <Py_ssize_t*>(scratch.data + width), scratch.data + 2 * width)
    cdef double loss = 0, mistakes = 0
    cdef bint finite
    with nogil:
        clear(field(&learner, LOSS), width)
        clear(field(&learner, MISTAKES), width)
        finite = _train_rows(rule, &learner, &walk, start, &sample, moves)
        for place in range(learner.n_outputs):
            loss += field(&learner, LOSS)[place]
            mistakes += field(&learner, MISTAKES)[place]
    return (loss, <Py_ssize_t>mistakes) if finite else None
