# The neurons' rule, and their loop at a textbook rate: score a batch of rows, and take one step.

# A linear neuron has diverged when its error is this many times the largest target.
cdef double RUNAWAY_ERROR = 1e6
cdef double LARGEST_PRODUCT = 1e300  # of the rows' 1 + excess, which one more can at most double


cdef struct Errors:
    # Of one row.
    double curvature  # of its loss in the scores
    double surprise  # its squared gradient, whose mean is the curvature; 1 where y has units


cdef inline Errors neuron_rule(
    const Learner* learner, const Sample* sample, LossSum* loss
) noexcept nogil:
    """Replace a row's scores by its weighted residuals, and add to the loss in every lane."""
    cdef double* scores = sample.scores
    cdef RowTerms terms
    cdef Errors errors
    cdef Py_ssize_t k
    if learner.n_outputs > 1:
        terms = row_residuals(scores, learner.n_outputs, <Py_ssize_t>sample.target)
        errors = Errors(2 * terms.curvature[0], dot(scores, scores, learner.n_outputs))
        for k from 0 <= k < learner.n_outputs by LANES:
            store(scores + k, splat(sample.weight) * load(scores + k))
        loss.loss = multiply_add(splat(sample.weight), terms.loss, loss.loss)
        return errors
    if learner.rule.kind == LINEAR:
        terms, errors = squared_terms(splat(scores[0]), splat(sample.target)), Errors(1, 1)
        loss.loss = multiply_add(splat(sample.weight), terms.loss, loss.loss)
    else:
        terms = binary_terms(splat(scores[0]), splat(sample.target))
        errors = Errors(terms.curvature[0], terms.residual[0] * terms.residual[0])
        if sample.weight != 1:
            add_loss(loss, terms, splat(sample.weight))
        else:
            add_unweighted_loss(loss, terms, splat(1))
            if loss.excess[0] > LARGEST_PRODUCT:
                loss.loss, loss.excess = loss.loss + log1p_nonnegative(loss.excess), splat(0)
    scores[0] = terms.residual[0] if sample.weight == 1 else sample.weight * terms.residual[0]
    return errors


cdef inline bint _has_run_away(const Learner* learner, const Sample* sample) noexcept nogil:
    if learner.rule.kind != LINEAR:
        return False
    cdef double target = max(learner.clock.largest_target, fabs(sample.target))
    if fabs(sample.scores[0]) > RUNAWAY_ERROR * sample.weight * max(target, 1.0):
        return True
    learner.clock.largest_target = target
    return False


cdef struct Workspace:
    # Room for each row of a batch.
    double* residuals  # padded, and then as many again
    double* dense_directions
    double* sparse_directions
    Reach* reaches
    double* sizes[2]  # for one row: of its dense values, and of its sparse ones


cdef inline bint _textbook_batch(
    const Learner* learner, Walk* walk, Sample* sample, Py_ssize_t first, Py_ssize_t count,
    double divisor, double* residuals, LossSum* loss,
) noexcept nogil:
    """One step along the batch's summed gradient, over `divisor`. Each row brings its penalty."""
    cdef double rate = _rate_at(&learner.rule, learner.clock.steps + 1) / divisor, weight = 0
    cdef Py_ssize_t width = learner.units.stride, i
    cdef Moves moves = Moves(learner.n_outputs, NULL, residuals)
    for i in range(count):
        sample.scores = moves.steps = residuals + i * width
        look_ahead(walk, learner, first + i, sample)
        read_sample(walk, learner, first + i, sample)
        score_sample(learner, walk, sample)
        if not are_finite(sample.scores, learner.n_outputs):
            return False
        neuron_rule(learner, sample, loss)
        if learner.has_dense:
            measure_row(walk, sample.row.dense)
        if learner.has_sparse:
            measure_row(walk, sample.row.sparse)
        if not is_safe(learner, walk, moves) or _has_run_away(learner, sample):
            return False
        weight += sample.weight
    if rate * learner.rule.l2 * weight > 2:  # the shrink itself would grow the weights
        return False
    cdef double scale = shrink(learner, 1 - rate * learner.rule.l2 * weight)
    for i in range(count):
        if count > 1:
            read_sample(walk, learner, first + i, sample)
        if learner.has_sparse:
            log_records(learner, sample.row.sparse)
        moves.steps = residuals + i * width
        move_along(learner, sample.row, moves, -rate / scale, -rate * learner.rule.intercept_rate)
    return True


cdef inline bint _train_textbook(
    Shape shape, Learner learner, Walk walk, Sample sample, Py_ssize_t batch_size, double divisor,
    double* residuals,
) noexcept nogil:
    cdef LossSum loss = no_loss()
    cdef Py_ssize_t first = 0, count
    cdef double residual
    assume(shape, &learner, &walk)
    if learner.rule.rate == 0:
        return False
    if shape != ANY_SHAPE:
        residuals = &residual
    while first < walk.count:
        count = min(batch_size, walk.count - first) if shape == ANY_SHAPE else 1
        if not _textbook_batch(&learner, &walk, &sample, first, count, divisor, residuals, &loss):
            return False
        end_step(&learner, count)
        first += count
    field(&learner, LOSS)[0] = total_loss(loss) / LANES
    return True


cdef bint train_textbook(
    const Learner* learner, const Walk* walk, Sample sample, Py_ssize_t batch_size, double divisor,
    double* residuals,
) noexcept nogil:
    cdef Shape shape = shape_of(learner, walk) if batch_size == divisor == 1 else ANY_SHAPE
    if shape == ONE_DENSE:
        return _train_textbook(ONE_DENSE, learner[0], walk[0], sample, 1, 1, residuals)
    if shape == ONE_SPARSE:
        return _train_textbook(ONE_SPARSE, learner[0], walk[0], sample, 1, 1, residuals)
    if shape == ONE_OUTPUT:
        return _train_textbook(ONE_OUTPUT, learner[0], walk[0], sample, 1, 1, residuals)
    return _train_textbook(ANY_SHAPE, learner[0], walk[0], sample, batch_size, divisor, residuals)
