# Dense rows of many classes, copied less their centre.
#
# A whole sweep takes the rows in fixed batches, so that its work is two matrix products. A batch's
# Gram matrix corrects each row's scores for the steps before it, so the steps are as if in turn.
# Threads share out the classes, and their number changes no bit.

cpdef enum:
    BATCH_ROWS = 32
    CLASS_GROUP = 24  # whole tiles of both products, whose coefficients stay in cache between them


cdef struct Head:
    # What a step needs of a row, in half a cache line.
    int32_t row
    int32_t label
    double weight
    double length  # squared
    uint64_t runs  # a bit for each run of classes that may hold a likely one


cdef struct Products:
    SingleTable coef
    Shrinkage shrinkage
    Py_ssize_t n_classes
    Py_ssize_t n_columns
    Py_ssize_t n_tasks
    const float* stepped  # the batch whose moves are yet to be added, or NULL
    const float* coming  # the batch to be scored, or NULL
    SingleTable moves  # a line for each row of a batch
    Table scores


cdef inline float* _sums_of(const Products* work, Py_ssize_t k) noexcept nogil:
    cdef float* sums = work.coef.data if work.shrinkage.sums == NULL else work.shrinkage.sums
    return sums + k * work.coef.stride


cdef inline void _shrink(const Products* work, Py_ssize_t k) noexcept nogil:
    """Bring a class's coefficients up to date with its sums."""
    cdef Shrinkage shrinkage = work.shrinkage
    cdef float* coef = work.coef.data + k * work.coef.stride
    cdef const float* sums = _sums_of(work, k)
    cdef Py_ssize_t j
    if sums != coef:
        for j in range(work.n_columns):
            coef[j] = shrunk(shrinkage, j, sums[j])


cdef void _multiply_batches(void* shared, Py_ssize_t task) noexcept nogil:
    cdef const Products* work = <Products*>shared
    cdef Py_ssize_t stride = work.coef.stride, length = padded(work.n_columns), first, count, k
    cdef Py_ssize_t start = whole_vectors(work.n_classes * task // work.n_tasks)
    cdef Py_ssize_t stop = min(whole_vectors(work.n_classes * (task + 1) // work.n_tasks),
                               work.n_classes)
    # The coming batch is fetched from memory during the first products.
    cdef Fetch fetch = Fetch(<const char*>work.coming, NULL, 0 if work.coming == NULL else 16)
    for first from start <= first < stop by CLASS_GROUP:
        count = min(<Py_ssize_t>CLASS_GROUP, stop - first)
        if work.stepped != NULL:
            add_single_combinations(work.stepped, Lines(BATCH_ROWS, length, stride, 0, False),
                                    work.moves.data + first, Strides(1, work.moves.stride), count,
                                    SingleTable(_sums_of(work, first), stride), fetch)
            for k in range(first, first + count):
                _shrink(work, k)
        fetch.pace = 0
        if work.coming != NULL:
            for k in range(BATCH_ROWS):
                clear(work.scores.data + k * work.scores.stride + first, count)
            add_single_dots(work.coef.data + first * stride, Lines(count, length, stride, 0, False),
                            work.coming, stride, BATCH_ROWS,
                            Table(work.scores.data + first, work.scores.stride), fetch)


@cython.final
cdef class DenseRows:
    """Some rows, in a random order. Each batch must be filled before any is swept."""

    cdef DualState state
    cdef cnp.ndarray kept_centre
    cdef Scratch memory
    cdef Head* heads
    cdef Py_ssize_t run  # of classes, in whole cache lines
    cdef const float* centre
    cdef Py_ssize_t n_rows
    cdef float* values  # in whole batches
    cdef float* grams  # each row's products with the rows of its batch

    def __cinit__(self, DualState state not None, cnp.ndarray rows not None, cnp.ndarray centre):
        require(state.is_dense and centre is not None)
        cdef const int64_t* numbers = row_numbers(state.X, rows)
        cdef Py_ssize_t i, row
        self.state, self.kept_centre, self.n_rows = state, centre, rows.size
        self.centre = <float*>elements(centre, cnp.NPY_FLOAT32, state.X.rows.n_features, False)
        self.run = padded((state.n_outputs + 63) // 64)
        cdef Py_ssize_t count = len(self) * BATCH_ROWS
        self.memory = new_scratch(count * (4 * (state.stride + BATCH_ROWS) + sizeof(Head)) // 8)
        self.values = <float*>self.memory.data
        self.grams = self.values + count * state.stride
        self.heads = <Head*>(self.grams + count * BATCH_ROWS)
        for i in range(self.n_rows):
            row = numbers[i]
            self.heads[i] = Head(row, state.label_of(row), state.weight_of(row), 0, 0)

    def __len__(self):
        return (self.n_rows + BATCH_ROWS - 1) // BATCH_ROWS

    cdef void _fill_row(self, Py_ssize_t place, double* buffer) noexcept nogil:
        cdef const Rows* X = &self.state.X.rows
        cdef const double* scales = self.state.scales
        cdef float* x = self.values + place * self.state.stride
        cdef Py_ssize_t j
        memset(x, 0, self.state.stride * sizeof(float))
        if place < self.n_rows:
            prefetch_row(X, self.heads[min(place + 2, self.n_rows - 1)].row)
            read_float32_row(X, self.heads[place].row, self.centre, x, buffer)
            x[X.n_features] = 1
            for j in range(X.n_features + 1):
                x[j] = <float>(x[j] * scales[j])

    def fill(self, Py_ssize_t start, Py_ssize_t stop):
        """Copy a range of the batches, and return their total stiffness."""
        require(0 <= start <= stop <= len(self))
        cdef Py_ssize_t stride = self.state.stride, first, i
        cdef Lines lines = Lines(BATCH_ROWS, self.state.X.rows.n_features + 1, stride, 0, False)
        cdef double[BATCH_ROWS * BATCH_ROWS] gram
        cdef Scratch buffer = new_scratch(row_buffer_size(&self.state.X.rows) + stride)
        cdef const float* x
        cdef double stiffness = 0
        with nogil:
            for first from start * BATCH_ROWS <= first < stop * BATCH_ROWS by BATCH_ROWS:
                for i in range(first, first + BATCH_ROWS):
                    self._fill_row(i, buffer.data)
                clear(gram, BATCH_ROWS * BATCH_ROWS)
                x = self.values + first * stride
                add_single_dots(x, lines, x, stride, BATCH_ROWS, Table(&gram[0], BATCH_ROWS),
                                Fetch(<const char*>x, NULL, 0))
                for i in range(BATCH_ROWS * BATCH_ROWS):
                    self.grams[first * BATCH_ROWS + i] = <float>gram[i]
                for i in range(min(<Py_ssize_t>BATCH_ROWS, self.n_rows - first)):
                    self.heads[first + i].length = gram[i * (BATCH_ROWS + 1)]
                    stiffness += self.heads[first + i].weight * self.heads[first + i].length
        return stiffness

    cdef Products _products(self, double* workspace) noexcept nogil:
        cdef Py_ssize_t stride = padded(self.state.n_outputs) | PADDING
        cdef Products work
        clear(workspace, self._workspace())
        work.coef = SingleTable(self.state.coef, self.state.stride)
        work.shrinkage = self.state.shrinkage
        work.n_classes, work.n_columns = self.state.n_outputs, self.state.X.rows.n_features + 1
        work.moves = SingleTable(<float*>take(&workspace, BATCH_ROWS * stride // 2), stride)
        work.scores = Table(workspace, stride)
        work.stepped = NULL
        return work

    cdef inline Py_ssize_t _workspace(self) noexcept nogil:
        """The moves, the scores, and then a step's own."""
        cdef Py_ssize_t stride = padded(self.state.n_outputs) | PADDING
        return 3 * BATCH_ROWS * stride // 2 + step_workspace(stride)

    cdef double _step_batch(self, const Products* work, Py_ssize_t first) noexcept nogil:
        cdef Py_ssize_t count = min(<Py_ssize_t>BATCH_ROWS, self.n_rows - first), i
        cdef Py_ssize_t width = self.state.width
        cdef Lines earlier = Lines(0, work.n_classes, work.moves.stride, 0, False)
        cdef Head* heads = self.heads + first
        cdef const float* gram
        cdef double* scores
        cdef double gap = 0
        for i in range(count):
            prefetch_bytes(self.state.table + heads[min(i + 2, count - 1)].row * width, 0,
                           width * sizeof(float))
            if self.state.shares != NULL:
                prefetch_bytes(self.state.shares_of(heads[min(i + 2, count - 1)].row), 0,
                               work.n_classes * sizeof(double))
            gram, earlier.count = self.grams + (first + i) * BATCH_ROWS, i
            scores, heads[i].runs = work.scores.data + i * work.scores.stride, ~<uint64_t>0
            add_single_combinations(work.moves.data, earlier, gram, Strides(0, 1), 1,
                                    Table(scores, 0), Fetch(<const char*>gram, NULL, 0))
            gap += step_classes(scores, self.state.table + heads[i].row * width, work.n_classes,
                                heads[i].label, self.state.shares_of(heads[i].row), heads[i].weight,
                                heads[i].length, work.moves.data + i * work.moves.stride,
                                work.scores.data + BATCH_ROWS * work.scores.stride)
        return gap

    def sweep(self, cnp.ndarray order not None, Team team not None, Py_ssize_t n_tasks):
        """Step on all the classes of some batches in turn, and return about their gap."""
        cdef Py_ssize_t count = order.size, place
        require(count > 0 and n_tasks > 0 and 0 <= order.min() <= order.max() < len(self))
        cdef const int64_t* numbers = int64s(order, 0)
        cdef Scratch workspace = new_scratch(self._workspace())
        cdef Products work = self._products(workspace.data)
        cdef double gap = 0
        work.n_tasks = n_tasks
        try:
            with nogil:
                for place in range(count):
                    work.coming = self.values + numbers[place] * BATCH_ROWS * self.state.stride
                    prefetch_bytes(self.heads + numbers[place] * BATCH_ROWS, 0,
                                   BATCH_ROWS * sizeof(Head))
                    prefetch_bytes(self.grams + numbers[place] * BATCH_ROWS * BATCH_ROWS, 0,
                                   BATCH_ROWS * BATCH_ROWS * sizeof(float))
                    team.run(_multiply_batches, &work, n_tasks)
                    gap += self._step_batch(&work, numbers[place] * BATCH_ROWS)
                    work.stepped = work.coming
                work.coming = NULL
                team.run(_multiply_batches, &work, n_tasks)
        finally:
            team.dismiss()
        return gap

    cdef inline void _fetch_duals(self, const Head* head) noexcept nogil:
        cdef const float* residuals = self.state.table + head.row * self.state.width
        cdef Py_ssize_t k
        prefetch_near(residuals + head.label, 0)
        cdef uint64_t runs = head.runs
        while runs and lowest_bit(runs) * self.run < self.state.n_outputs:
            for k from 0 <= k < self.run by PADDING:
                prefetch_near(residuals, (lowest_bit(runs) * self.run + k) * sizeof(float))
            runs &= runs - 1

    cdef Py_ssize_t _list_likely(self, Head* head, double stiffness, int32_t* out) noexcept nogil:
        """List a row's label, and then its classes whose duals are at least so stiff.

        The others stay as they are until the next sweep, so their runs need no further look.
        """
        cdef const float* residuals = self.state.table + head.row * self.state.width
        cdef const double* shares = self.state.shares_of(head.row)
        cdef vec least = splat(stiffness / (head.weight * head.length))
        cdef Py_ssize_t n_classes = self.state.n_outputs, count = 1, first, k
        cdef uint64_t runs = head.runs, lanes
        out[0], head.runs = head.label, 0
        while runs and lowest_bit(runs) * self.run < n_classes:
            first = lowest_bit(runs) * self.run
            for k from first <= k < min(first + self.run, n_classes) by LANES:
                lanes = lane_bits(least < plus_shares(residuals, shares, k, n_classes))
                head.runs |= <uint64_t>(lanes != 0) << lowest_bit(runs)
                while lanes:
                    out[count] = k + lowest_bit(lanes)
                    count, lanes = count + (out[count] != head.label), lanes & lanes - 1
            runs &= runs - 1
        return count

    cdef double _step_likely(
        self, const Products* work, Py_ssize_t place, const int32_t* classes, Py_ssize_t count,
        Fetch* coming,
    ) noexcept nogil:
        cdef Head head = self.heads[place]
        cdef Py_ssize_t length = padded(work.n_columns), a
        cdef const float* x = self.values + place * work.coef.stride
        cdef float* residuals = self.state.table + head.row * self.state.width
        cdef float* moves = work.moves.data
        cdef float* chosen = moves + work.moves.stride
        cdef double* shares = NULL
        if self.state.shares != NULL:
            shares = work.scores.data + 6 * work.scores.stride
            for a in range(count):
                shares[a] = self.state.shares_of(head.row)[classes[a]]
        store(chosen + (count - 1) // LANES * LANES, splat(0))
        for a in range(count):
            chosen[a] = residuals[classes[a]]
            fetch_lines(coming, coming.pace)
            work.scores.data[a] = single_dot(x, work.coef.data + classes[a] * work.coef.stride,
                                             length)
        cdef double gap = step_classes(work.scores.data, chosen, count, 0, shares, head.weight,
                                       head.length, moves, work.scores.data + work.scores.stride)
        for a in range(count):
            residuals[classes[a]] = chosen[a]
            fetch_lines(coming, coming.pace)
            add_single(_sums_of(work, classes[a]), moves[a], x, length)
            _shrink(work, classes[a])
        finish_fetch(coming)
        return gap

    def revisit(self, cnp.ndarray order not None, double stiffness):
        """Step on the likely classes of the rows at some places.

        A dual is slow to settle in proportion to itself times its row's stiffness. Those over
        `stiffness` by that measure take part. Return about each row's gap in those classes.
        """
        cdef Py_ssize_t last = order.size - 1, size = self.state.stride * sizeof(float), at
        require(last < 0 or 0 <= order.min() <= order.max() < self.n_rows)
        require(stiffness > 0)
        cdef const int64_t* places = int64s(order, 0)
        gaps = np.zeros(last + 1)
        cdef double* out = writable_doubles(gaps, 0)
        cdef Scratch workspace = new_scratch(self._workspace())
        cdef Products work = self._products(workspace.data)
        cdef int32_t* classes = <int32_t*>(work.scores.data + 4 * work.scores.stride)
        cdef Py_ssize_t count
        cdef const char* row
        cdef Fetch coming
        with nogil:
            for at in range(last + 1):
                prefetch_near(self.heads + places[min(at + 4, last)], 0)
                self._fetch_duals(self.heads + places[min(at + 2, last)])
                count = self._list_likely(self.heads + places[at], stiffness, classes)
                if count > 1:
                    row = <const char*>self.values + places[min(at + 1, last)] * size
                    coming = Fetch(row, row + size, 1 + size // (2 * CACHE_LINE * count))
                    out[at] = self._step_likely(&work, places[at], classes, count, &coming)
        return gaps
