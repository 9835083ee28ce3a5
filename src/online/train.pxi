# The entry to the per-sample loops: check the arguments, and lay out the scratch memory.

cdef Weights _view_weights(
    const Learner* learner, double* data, Py_ssize_t n_fields, Py_ssize_t step, int n_statistics
) except *:
    """The fields of a part are `step` apart: its statistics, and then each table's outputs."""
    cdef Weights part = Weights(NULL, NULL, NULL, NULL, 0, 0)
    cdef Py_ssize_t used = n_statistics if is_automatic(learner) else 0
    if used:
        part.statistics = data
    part.coef, used = data + used * step, used + learner.n_outputs
    if learner.rule.average_from < INFINITY:
        part.sums, used = data + used * step, used + learner.n_outputs
    if learner.rule.l1:
        part.l1_paid, used = data + used * step, used + learner.n_outputs
    require(used <= n_fields)
    return part


@cython.final
cdef class Trainer:
    """A checked view of Python's `Learner`."""

    cdef Learner learner
    cdef cnp.ndarray dense, records, units, clock, places
    cdef Py_ssize_t n_terms

    def __cinit__(
        self, Rule rule, layout, cnp.ndarray dense not None, cnp.ndarray records not None,
        cnp.ndarray units not None, cnp.ndarray clock not None,
    ):
        cdef Learner* own = &self.learner
        self.dense, self.records, self.units, self.clock = dense, records, units, clock
        own.n_outputs, self.n_terms, own.n_inputs, places, _ = layout
        own.rule, self.places = rule, <cnp.ndarray?>places
        cdef Py_ssize_t n_dense = self.places.size, width = padded(own.n_outputs)
        require(own.n_outputs > 0 and self.dense.ndim == self.records.ndim == 2)
        require((own.n_outputs > 1) == (own.rule.kind in (ARGMAX_PERCEPTRON, SOFTMAX))
                or own.rule.kind == PERCEPTRON)
        require(own.rule.rate != 0 or (own.rule.kind >= SIGMOID and not own.rule.l1))
        own.dense = _view_weights(own, writable_doubles(self.dense, 0), self.dense.shape[0],
                                  self.dense.shape[1], N_DENSE_STATISTICS)
        own.dense.stride, own.dense.n_columns = self.dense.shape[1], n_dense
        own.sparse = _view_weights(own, writable_doubles(self.records, 0), self.records.shape[1], 1,
                                   N_SPARSE_STATISTICS)
        own.sparse.stride, own.sparse.n_columns = self.records.shape[1], self.records.shape[0]
        own.has_dense, own.has_sparse = n_dense > 0, own.sparse.n_columns > 0
        require(own.dense.stride == padded(n_dense))
        require(self.n_terms == (own.sparse.n_columns if own.has_sparse else n_dense))
        int32s(self.places, 0)
        require(not n_dense or 0 <= self.places.min() <= self.places.max() < self.n_terms)
        if is_automatic(own):
            require(own.sparse.stride == record_size(own.rule, own.n_outputs))
        own.units = Table(writable_doubles(self.units, <int>N_UNIT_FIELDS * width), width)
        own.clock = <Clock*>writable_doubles(self.clock, N_CLOCK_FIELDS)
        own.decay = exp(-1 / own.rule.memory)

    cdef Walk _walk(self, Matrix X) except *:
        cdef const Learner* learner = &self.learner
        cdef const Rows* dense = dense_part(&X.rows)
        cdef Walk walk
        memset(&walk, 0, sizeof(walk))
        require(is_sparse(&X.rows) == learner.has_sparse and X.rows.n_features <= self.n_terms)
        require(not learner.has_dense
                or (dense != NULL and dense.n_features == learner.dense.n_columns))
        walk.sparse, walk.dense = X.rows, dense[0] if learner.has_dense else dense_shape(0)
        walk.ahead, walk.largest = rows_ahead(X), X.rows.numbers != NULL  # a level is a one
        walk.has_numbers = learner.rule.kind == LINEAR
        walk.is_long = walk.dense.n_features >= LONG_ROW
        cdef bint is_quick = learner.n_outputs == 1 and not is_automatic(learner)
        cdef Py_ssize_t cached = CACHED_RECORDS if is_quick else <Py_ssize_t>CACHED_COEF
        walk.fetches_records = count_elements(self.records) > cached
        return walk

    cdef bint _run(self, Matrix X, Walk* walk, double divisor, Undo undo, Sketch sketch) except -1:
        """Say whether every step was safe to take."""
        cdef Learner learner = self.learner
        cdef Py_ssize_t width = learner.units.stride, length = learner.dense.stride, place
        cdef Py_ssize_t n_rows = walk.count, n_read = 0
        cdef Py_ssize_t batch_size = max(1, min(learner.rule.batch_size or n_rows, n_rows))
        cdef Py_ssize_t longest = padded(X.rows.longest_row), n_directions = 0
        if learner.rule.kind == ARGMAX_PERCEPTRON or learner.rule.kind == SOFTMAX:
            for place in range(walk.count):
                require(0 <= target_at(walk, row_at(walk, place)) < learner.n_outputs)
        if is_automatic(&learner):
            n_directions = batch_size * length + PADDING + learner.has_sparse * _most_entries(
                &learner, walk, batch_size
            )
        cdef Py_ssize_t size = (
            (batch_size + 3) * width + 6 * longest + n_directions + padded(3 * batch_size)
        )
        cdef vec[128] stack  # which spares a short row an allocation
        cdef Scratch scratch = None if size <= 128 * LANES else new_scratch(size)
        cdef double* room = <double*>stack if scratch is None else scratch.data
        cdef Sample sample
        cdef Workspace space
        cdef Moves moves = Moves(0, <Py_ssize_t*>take(&room, width), take(&room, width))
        memset(&sample, 0, sizeof(sample))
        sample.scores = space.residuals = take(&room, (batch_size + 1) * width)
        for place in range(2):
            walk.buffers[place], space.sizes[place] = take(&room, 2 * longest), take(&room, longest)
        space.reaches = <Reach*>take(&room, padded(3 * batch_size))
        space.dense_directions, space.sparse_directions = room, room + batch_size * length
        cdef Scratch coef_codes
        cdef Codes codes = Codes(NULL, 0, NULL, 0)
        if sketch is not None:
            require(sketch.X is X and walk.is_measured)
            require(learner.rule.kind == PERCEPTRON and learner.rule.l1 == 0)
            coef_codes = new_scratch(learner.n_outputs * sketch.coef_size // sizeof(double))
            codes = Codes(sketch.rows, sketch.row_size, <char*>coef_codes.data, sketch.coef_size)
        if undo is not None and undo.log.capacity:
            learner.log = &undo.log
        clear(space.residuals, (batch_size + 1) * width)
        clear(field(&learner, LOSS), width)
        clear(field(&learner, MISTAKES), width)
        cdef bint is_safe
        if n_rows == 1:  # which is over before another thread could wake
            is_safe = _train(&learner, walk, sample, moves, space, 1, divisor, codes, &n_read)
        else:
            with nogil:
                is_safe = _train(&learner, walk, sample, moves, space, batch_size, divisor, codes,
                                 &n_read)
        if sketch is not None:
            sketch.n_rows_read += n_read
        return is_safe

    cdef double _total(self, UnitField name) noexcept:
        cdef double found = 0
        cdef Py_ssize_t k
        for k in range(self.learner.n_outputs):
            found += field(&self.learner, name)[k]
        return found

    def train(
        self, Matrix X not None, cnp.ndarray targets not None, cnp.ndarray weights,
        cnp.ndarray order not None, Py_ssize_t start, Py_ssize_t stop, double largest=NAN,
        double divisor=1, Sketch sketch=None, Undo undo=None,
    ):
        """Apply the rule to the rows order[start:stop], whose values are at most `largest`.

        Each output's loss and mistakes over those rows replace those in the units' table. Return
        the mistakes in all, and a perceptron's `largest` for dense rows. Return None at a value
        that is not finite, or at a step that would diverge.
        """
        cdef Py_ssize_t n_rows = X.rows.n_rows
        require(0 <= start <= stop <= count_elements(order))
        require(undo is None or undo.trainer is self)
        cdef Walk walk = self._walk(X)
        cdef int target_type = cnp.NPY_FLOAT64 if walk.has_numbers else cnp.NPY_INT32
        walk.targets = elements(targets, target_type, n_rows, False)
        walk.weights = doubles(weights, n_rows)
        visited = order[start:stop]
        walk.order, walk.count = row_numbers(X, visited), stop - start
        if not isnan(largest):
            walk.largest, walk.is_measured = largest, True
        if not self._run(X, &walk, divisor, undo, sketch):
            return None
        return <Py_ssize_t>self._total(MISTAKES), walk.largest

    cpdef tuple weights(self, cnp.ndarray columns, bint averaged, bint is_single):
        """Return the coefficients of some columns, or if None of all, and the intercepts."""
        cdef const Learner* learner = &self.learner
        cdef const int32_t* chosen = int32s(columns, 0)
        cdef cnp.npy_intp[2] shape = [learner.n_outputs, self.n_terms]
        cdef Py_ssize_t j
        if columns is not None:
            shape[1] = count_elements(columns)
            for j in range(shape[1]):
                require(0 <= chosen[j] < self.n_terms)
        cdef int dtype = cnp.NPY_FLOAT32 if is_single else cnp.NPY_FLOAT64
        cdef cnp.ndarray coef = cnp.PyArray_EMPTY(2, shape, dtype, learner.has_sparse)
        cdef cnp.ndarray intercept = cnp.PyArray_EMPTY(1, shape, dtype, False)
        cdef const int32_t* places = <int32_t*>cnp.PyArray_DATA(self.places)
        if is_single:
            read_weights(learner, averaged, places, chosen, shape[1],
                         <float*>cnp.PyArray_DATA(coef), <float*>cnp.PyArray_DATA(intercept))
        else:
            read_weights(learner, averaged, places, chosen, shape[1],
                         <double*>cnp.PyArray_DATA(coef), <double*>cnp.PyArray_DATA(intercept))
        return coef, intercept


def padded_length(Py_ssize_t count):
    """That of a line which may be read a whole vector at a time."""
    return padded(count)


cpdef Py_ssize_t record_size(Rule rule, Py_ssize_t n_outputs) noexcept:
    """The doubles in a sparse column's record."""
    cdef Py_ssize_t size = n_outputs * (1 + (rule.average_from < INFINITY) + (rule.l1 != 0))
    if rule.rate:
        return size
    return (size + <int>N_SPARSE_STATISTICS + RECORD_UNIT - 1) // RECORD_UNIT * RECORD_UNIT


cdef Py_ssize_t _most_entries(
    const Learner* learner, const Walk* walk, Py_ssize_t batch_size
) noexcept:
    """In the sparse part of any batch."""
    cdef Py_ssize_t most = 0, count = 0, place, i
    if batch_size == 1 or not learner.has_sparse:
        return walk.sparse.longest_row
    for place in range(walk.count):
        i = row_at(walk, place)
        if place % batch_size == 0:
            count = 0
        count += row_offset(&walk.sparse, i + 1) - row_offset(&walk.sparse, i)
        most = max(most, count)
    return most


cdef bint _train(
    const Learner* learner, Walk* walk, Sample sample, Moves moves, Workspace space,
    Py_ssize_t batch_size, double divisor, Codes codes, Py_ssize_t* n_read,
) noexcept nogil:
    if is_automatic(learner):
        return train_automatic(learner, walk, sample, batch_size, space)
    if learner.rule.kind >= SIGMOID:
        return train_textbook(learner, walk, sample, batch_size, divisor, space.residuals)
    if codes.rows == NULL:
        return train_perceptron(learner, walk, sample, moves)
    return train_sketched_perceptron(learner, walk, sample, moves, codes, n_read)
