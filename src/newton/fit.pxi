# One whole fit on a copy of X's columns, and what it knows of each row. See docs/solver.md.

cpdef enum:
    MOST_SHARES = 8  # tasks; the work between them is one thread's
    FACTORED_ROWS = 512  # in one product of terms that are each at most 2


cdef struct Place:
    int32_t output
    int32_t column


cdef struct Fit:
    Py_ssize_t n_outputs
    Py_ssize_t n_rows  # in whole vectors; the padding has no weight
    Py_ssize_t stride  # from one output's rows to the next's
    Py_ssize_t width  # the columns, of which the intercept's is the last
    Copy X
    double* ridges  # per column
    Limits* limits
    bint is_smooth
    Loss kind
    bint is_weighted  # by more than zeros and ones
    bint has_secants  # for curvatures
    bint lacks_diagonal  # in a row's Hessian; see `sum_scatter`

    # Per row.
    double* targets  # or for shares of several classes, per output and row
    double* weights
    double* offsets
    double* tangents  # a lone output's true curvatures, which come free with its residuals
    double* coupling  # the Hessian in its scores is diag(c) - coupling * outer(c, c)
    # Per output and row.
    double* scores
    double* residuals  # weighted
    double* curvatures  # c
    double* moves  # of the scores, by the step
    double* predicted  # see `predict_residuals`

    # Per output and column, on the centred columns.
    double* coef
    double* gradient  # of the loss and the ridge
    double* step

    # The working set, by outputs, and the model that a step minimises on it.
    Place* entries
    bint has_all  # in their own order, and with their own limits
    Lasso model
    double* extras  # the model's curvature beyond the loss's: the ridge, and any floor

    # The rows that an iterative solve reads.
    int32_t* kept
    Py_ssize_t n_kept

    double loss
    double penalty

    # The rows are shared out in tasks, whose sums are added in order.
    void* team
    Py_ssize_t n_tasks
    double* sums  # a table like `gradient` for each task but the first


cdef inline Py_ssize_t index_of(const Fit* fit, Place entry) noexcept nogil:
    """Its place in a table like the coefficients."""
    return entry.output * fit.width + entry.column


cdef inline vec load_early(const double* line) noexcept nogil:
    """Also ask for what follows, since the CPU cannot follow a line for each of many outputs."""
    prefetch_near(line, 2 * CACHE_LINE)
    return load(line)


cdef inline int share_out(const Fit* fit, Job job, void* work) except -1 nogil:
    return (<Team>fit.team).run(job, work, fit.n_tasks)


cdef struct Trial:
    Fit* fit
    double length
    double[MOST_SHARES] losses


cdef inline double _evaluate_one_output(
    Fit* fit, Range rows, vec length, bint is_weighted
) noexcept nogil:
    cdef LossSum running = no_loss()
    cdef vec weights, scores
    cdef RowTerms terms
    cdef Py_ssize_t i
    cdef Fit own = fit[0]  # which the stores cannot change
    for i from rows.start <= i < rows.stop by LANES:
        scores, weights = load(own.scores + i) + length * load(own.moves + i), load(own.weights + i)
        terms = row_terms(own.kind, scores, load(own.targets + i))
        store(own.residuals + i, weights * terms.residual)
        store(own.tangents + i, weights * terms.curvature)
        if is_weighted:
            add_loss(&running, terms, weights)
        else:
            add_unweighted_loss(&running, terms, weights)
    return total_loss(running)


cdef inline ClassTargets class_targets(const Fit* fit, Py_ssize_t i) noexcept nogil:
    cdef ClassTargets targets = ClassTargets(load(fit.targets + i), NULL, fit.stride)
    if fit.kind == SHARES:
        targets.shares = fit.targets + i
    return targets


cdef inline double _evaluate_classes(Fit* fit, Range rows, vec length) noexcept nogil:
    cdef Py_ssize_t stride = fit.stride, i, at
    cdef LossSum running = no_loss()
    cdef RowTerms terms
    for i from rows.start <= i < rows.stop by LANES:
        for at from i <= at < fit.n_outputs * stride by stride:
            prefetch_near(fit.residuals + at, 2 * CACHE_LINE)
            store(fit.residuals + at,
                  load_early(fit.scores + at) + length * load_early(fit.moves + at))
        terms = multinomial_residuals(fit.residuals + i, stride, fit.n_outputs,
                                      class_targets(fit, i), load(fit.weights + i))
        add_loss(&running, terms, load(fit.weights + i))
    return total_loss(running)


cdef void _evaluate_rows(void* work, Py_ssize_t task) noexcept nogil:
    cdef Fit* fit = (<Trial*>work).fit
    cdef Range rows = share_of(fit.n_rows, task, fit.n_tasks), run
    cdef vec length = splat((<Trial*>work).length)
    cdef double loss = 0
    cdef Py_ssize_t i
    if fit.n_outputs > 1:
        loss = _evaluate_classes(fit, rows, length)
    elif fit.is_weighted:
        loss = _evaluate_one_output(fit, rows, length, True)
    else:
        for i from rows.start <= i < rows.stop by FACTORED_ROWS:
            run = Range(i, min(i + FACTORED_ROWS, rows.stop))
            loss += _evaluate_one_output(fit, run, length, False)
    (<Trial*>work).losses[task] = loss


cdef double evaluate_rows(Fit* fit, double length) except? -1 nogil:
    """Return the loss at so much of the step, and set the residuals."""
    cdef Trial trial
    cdef Py_ssize_t task
    trial.fit, trial.length = fit, length
    share_out(fit, _evaluate_rows, &trial)
    for task in range(1, fit.n_tasks):
        trial.losses[0] += trial.losses[task]
    return trial.losses[0]


cdef inline vec multiply_row_moves(const Fit* fit, Py_ssize_t i, double* out) noexcept nogil:
    """Add some rows' Hessians times their moves to any `out`, and return the moves times that."""
    cdef Py_ssize_t stride = fit.stride, at
    cdef vec squares = splat(0), mean = splat(0), spread
    for at from i <= at < fit.n_outputs * stride by stride:
        mean = multiply_add(load_early(fit.curvatures + at), load_early(fit.moves + at), mean)
    mean = mean * load(fit.coupling + i)
    for at from i <= at < fit.n_outputs * stride by stride:
        spread = load(fit.moves + at) - mean
        if out != NULL:
            store(out + at, load_early(out + at) + load(fit.curvatures + at) * spread)
        squares = multiply_add(load(fit.curvatures + at) * spread, spread, squares)
    return squares


cdef double multiply_moves(const Fit* fit, double* out) noexcept nogil:
    """Do the same for all the rows."""
    cdef vec squares = splat(0)
    cdef Py_ssize_t i
    for i from 0 <= i < fit.n_rows by LANES:
        squares = squares + multiply_row_moves(fit, i, out)
    return total(squares)


cdef inline Penalty penalty_on(const Fit* fit, Py_ssize_t n_columns) noexcept nogil:
    """View that of so many of the first columns."""
    return Penalty(fit.ridges, fit.limits, 1, n_columns, fit.n_outputs, 1, fit.width)


cdef inline bint is_unpenalised(const Fit* fit, Py_ssize_t j) noexcept nogil:
    return not (fit.ridges[j] or fit.limits[j].lasso)


cdef inline bint is_shiftable(const Fit* fit, Py_ssize_t j) noexcept nogil:
    """Whether the objective ignores a column's sum over several classes."""
    return fit.n_outputs > 1 and is_unbounded(fit.limits[j]) and is_unpenalised(fit, j)
