# Rows in the order in which a learner visits them, fetched ahead of their turn, and their scores.

cpdef enum:
    FETCH_BYTES = 8192
    MOST_ROWS_AHEAD = 16

# With one output and a textbook rule, fetching the records ahead pays only past so many doubles.
cdef Py_ssize_t CACHED_RECORDS = 1 << 19
cdef double LARGEST_MOVE = 1e250  # so that no sum of moves overflows


cdef struct Walk:
    Rows dense
    Rows sparse
    const int64_t* order
    const void* targets
    bint has_numbers  # as its targets, in float64. Classes are int32
    const double* weights
    Py_ssize_t count
    Py_ssize_t ahead
    double* buffers[2]  # for the dense part of a row, and for the sparse
    double largest  # |value| in the rows so far, if the rule needs it
    bint is_long  # the dense part is fetched during the dots
    bint fetches_records
    bint is_measured  # that is already known of all the rows


cdef struct Sample:
    Features row
    double target  # a class's index, or a number
    double weight
    double* scores  # padded with zeros
    Fetch later  # a dense row, to fetch bit by bit during this one's dots
    Fetch coming  # the columns of a sparse one, likewise


cdef enum Shape:
    # The shorter a loop, the more rows the CPU keeps in flight. So each is compiled for these.
    ONE_DENSE  # one output, and short rows of float64 in C order, with no weights
    ONE_SPARSE  # the same in CSR, with int32 indices
    ONE_OUTPUT
    ANY_SHAPE


cdef inline Shape shape_of(const Learner* learner, const Walk* walk) noexcept nogil:
    if learner.n_outputs > 1:
        return ANY_SHAPE
    cdef const Rows* X = &walk.sparse if learner.has_sparse else &walk.dense
    if X.storage != FLOAT64 or X.numbers != NULL or X.wide or walk.is_long or walk.weights != NULL:
        return ONE_OUTPUT
    return ONE_DENSE if X.layout == ROW_MAJOR else ONE_SPARSE if X.layout == CSR else ONE_OUTPUT


cdef inline void assume(Shape shape, Learner* learner, Walk* walk) noexcept nogil:
    """Restate a shape, so that the compiler can prune what it rules out."""
    walk.sparse.layout = CSR
    if shape != ANY_SHAPE:
        learner.n_outputs = 1
    if shape == ONE_DENSE or shape == ONE_SPARSE:
        learner.has_dense, learner.has_sparse = shape == ONE_DENSE, shape == ONE_SPARSE
        walk.dense.layout, walk.dense.storage, walk.sparse.storage = ROW_MAJOR, FLOAT64, FLOAT64
        walk.is_long = walk.sparse.wide = False
        walk.sparse.numbers = NULL
        walk.weights = NULL


cdef inline Py_ssize_t rows_ahead(Matrix X) noexcept:
    if X.rows.n_rows == 1:  # divisions would show in its cost
        return 0
    cdef Py_ssize_t row_bytes = 8 * X.n_entries // X.rows.n_rows
    return min(1 + FETCH_BYTES // (row_bytes + 1), <Py_ssize_t>MOST_ROWS_AHEAD)


cdef inline Py_ssize_t row_at(const Walk* walk, Py_ssize_t place) noexcept nogil:
    return walk.order[min(place, walk.count - 1)]


cdef inline double target_at(const Walk* walk, Py_ssize_t i) noexcept nogil:
    if walk.has_numbers:
        return (<const double*>walk.targets)[i]
    return (<const int32_t*>walk.targets)[i]


cdef inline void fetch_target(const Walk* walk, Py_ssize_t i) noexcept nogil:
    prefetch_scattered(walk.targets, i * (sizeof(double) if walk.has_numbers else sizeof(int32_t)))


cdef inline void _fetch_dense(const Rows* X, Py_ssize_t i) noexcept nogil:
    """A masked load waits for every line that its vector spans, in use or not."""
    cdef const char* row = <const char*>X.values + i * X.stride * item_size(X)
    cdef Py_ssize_t size = ((X.n_features + LANES - 1) & -LANES) * item_size(X), at
    for at from 0 <= at < size by CACHE_LINE:
        prefetch_scattered(row, at)
    prefetch_scattered(row, size - 1)


cdef inline void _fetch_sparse(const Rows* X, Py_ssize_t i) noexcept nogil:
    """Take sixteen entries at a time, so that the CPU can guess the loop's length."""
    cdef Py_ssize_t first = row_offset(X, i), last = row_offset(X, i + 1) - 1, entry
    cdef Py_ssize_t index_size = 8 if X.wide else 4, size = 0 if X.numbers != NULL else item_size(X)
    for entry from first <= entry < last by 16:
        prefetch_scattered(X.columns, entry * index_size)
        prefetch_scattered(X.values, entry * size)
        prefetch_scattered(X.values, min(entry + 8, last) * size)
        if X.wide:
            prefetch_scattered(X.columns, min(entry + 8, last) * index_size)
    prefetch_scattered(X.columns, last * index_size)
    prefetch_scattered(X.values, last * size)


cdef inline void look_ahead(
    const Walk* walk, const Learner* learner, Py_ssize_t place, Sample* sample
) noexcept nogil:
    """Fetch a coming row, or leave that to the sample's dots."""
    cdef Py_ssize_t i = row_at(walk, place + walk.ahead), other
    cdef const Rows* X = &walk.sparse
    sample.later = sample.coming = Fetch(NULL, NULL, 0)
    fetch_target(walk, i)
    if walk.weights != NULL:
        prefetch_scattered(walk.weights, i * sizeof(double))
    if learner.has_dense and walk.is_long:
        sample.later = fetch_row(&walk.dense, i, i, learner.n_outputs)
    elif learner.has_dense and walk.dense.layout == ROW_MAJOR:
        _fetch_dense(&walk.dense, i)
        if learner.rule.kind >= SIGMOID and not place & 1:
            # A neuron's step is too long for two rows' walks of the page table to overlap unaided.
            for other in range(2):
                i = row_at(walk, place + 2 * walk.ahead + other)
                fetch_target(walk, i)
                prefetch_scattered(walk.dense.values,
                                   i * walk.dense.stride * item_size(&walk.dense))
    if learner.has_sparse:
        # A row is found through its offset, which must come earlier still.
        prefetch_scattered(X.offsets, row_at(walk, place + 2 * walk.ahead) * (8 if X.wide else 4))
        _fetch_sparse(X, i)
        if walk.fetches_records:
            i = row_at(walk, place + 2)
            sample.coming = columns_fetch(X, row_offset(X, i), row_offset(X, i + 1))


cdef inline void read_sample(
    const Walk* walk, const Learner* learner, Py_ssize_t place, Sample* sample
) noexcept nogil:
    cdef Py_ssize_t i = walk.order[place]
    if learner.has_dense:
        sample.row.dense = Row(dense_values(&walk.dense, i, walk.buffers[0]), NULL,
                               walk.dense.n_features)
    if learner.has_sparse:
        sample.row.sparse = read_sparse_part(&walk.sparse, i, walk.buffers[1])
    sample.target = target_at(walk, i)
    sample.weight = 1 if walk.weights == NULL else walk.weights[i]


cdef inline void measure_row(Walk* walk, Row row) noexcept nogil:
    """Raise the walk's largest value to the row's. A NaN shows in the scores instead."""
    cdef Py_ssize_t j, last = (row.count - 1) & -LANES
    if walk.is_measured or not row.count:
        return
    cdef vec sizes = magnitude(load_first(row.values + last, row.count - last))
    for j from 0 <= j < last by LANES:
        sizes = maximum(sizes, magnitude(load(row.values + j)))
    if lane_bits(splat(walk.largest) < sizes):
        for j in range(LANES):
            walk.largest = max(walk.largest, sizes[j])


cdef inline double _short_dot(Row row, const double* coef) noexcept nogil:
    """The coefficients are padded, so their loads need no mask, and follow a store at once."""
    cdef Py_ssize_t j = 0, last = (row.count - 1) & -LANES
    cdef vec even = splat(0)
    cdef vec odd = load_first(row.values + last, row.count - last) * load(coef + last)
    while j + LANES < last:
        even = multiply_add(load(row.values + j), load(coef + j), even)
        odd = multiply_add(load(row.values + j + LANES), load(coef + j + LANES), odd)
        j += 2 * LANES
    if j < last:
        even = multiply_add(load(row.values + j), load(coef + j), even)
    return total(even + odd)


cdef inline double score_of(const Learner* learner, Py_ssize_t k, double product) noexcept nogil:
    if not is_automatic(learner):
        product *= learner.clock.scale
    return product + field(learner, INTERCEPT)[k]


cdef inline double _lone_product(
    const Learner* learner, const Walk* walk, const Sample* sample
) noexcept nogil:
    cdef Row row = sample.row.dense, sparse = sample.row.sparse
    cdef Table coef = Table(learner.sparse.coef, learner.sparse.stride)
    cdef Fetch later = sample.later
    cdef double of_dense = 0, of_sparse = 0
    if learner.has_sparse:
        if coef.stride == 1 and not walk.fetches_records:  # constants, which halve the loop
            of_sparse = sparse_dot(sparse.values, sparse.columns, sparse.count, Table(coef.data, 1),
                                   Fetch(NULL, NULL, 0))
        else:
            of_sparse = sparse_dot(sparse.values, sparse.columns, sparse.count, coef, sample.coming)
        if not learner.has_dense:
            return of_sparse
    if not walk.is_long:
        of_dense = _short_dot(row, learner.dense.coef)
    else:
        of_dense = fetching_dot(row.values, learner.dense.coef, row.count, &later)
        finish_fetch(&later)
    return of_dense + of_sparse if learner.has_sparse else of_dense


cdef inline void score_sample(
    const Learner* learner, const Walk* walk, Sample* sample
) noexcept nogil:
    """Fill in the scores. They need room for twice the padded outputs."""
    cdef Py_ssize_t n_outputs = learner.n_outputs, k
    if n_outputs == 1:
        sample.scores[0] = score_of(learner, 0, _lone_product(learner, walk, sample))
        return
    cdef double* scores = sample.scores
    cdef double* of_sparse = scores + padded(n_outputs) if learner.has_dense else scores
    if learner.has_dense:
        row_dots(sample.row.dense, Table(learner.dense.coef, learner.dense.stride), n_outputs,
                 scores, sample.later)
    if learner.has_sparse:
        sparse_dots(sample.row.sparse.values, sample.row.sparse.columns, sample.row.sparse.count,
                    Table(learner.sparse.coef, learner.sparse.stride), n_outputs, of_sparse,
                    sample.coming)
        if learner.has_dense:
            add_scaled(scores, 1, of_sparse, n_outputs)
    for k from 0 <= k < n_outputs by LANES:
        store(scores + k, load(scores + k) * splat(learner.clock.scale)
              + load(field(learner, INTERCEPT) + k))


cdef inline bint are_finite(const double* scores, Py_ssize_t count) noexcept nogil:
    """NaN or infinity in a row reaches its scores, so this is the check of X too."""
    cdef vec values, poison = splat(0)
    cdef Py_ssize_t k
    if count == 1:
        return fabs(scores[0]) < INFINITY
    for k from 0 <= k < count by LANES:
        values = load(scores + k)
        poison = poison + (values - values)
    return total(poison) == 0


cdef inline double largest_step(Moves moves) noexcept nogil:
    cdef double largest = fabs(moves.steps[0])
    cdef Py_ssize_t move
    for move in range(1, moves.count):
        largest = max(largest, fabs(moves.steps[move]))
    return largest


cdef inline bint is_safe(const Learner* learner, const Walk* walk, Moves moves) noexcept nogil:
    """Whether no weight can overflow by a textbook step along a row that has been measured."""
    return largest_step(moves) * learner.rule.rate * (1 + walk.largest) < LARGEST_MOVE
