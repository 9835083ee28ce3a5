# Sparse rows, copied in slices of like length with a row to a lane.
#
# With one output, a slice's rows step at once: their loops have one length, and their sigmoids fill
# a vector. Each then counts its overlap with the others as length, so the dual still rises.

cpdef enum:
    SLICE_ROWS = 8
    OVERLAP_BUCKETS = 4096  # of columns, which stay in L1. Two that share one only add caution


cdef struct Entries:
    int32_t[SLICE_ROWS] columns
    float[SLICE_ROWS] values


cdef struct Slice:
    # Its entries follow it.
    int32_t[SLICE_ROWS] rows
    float[SLICE_ROWS] lengths  # squared
    float[SLICE_ROWS] weights
    float[SLICE_ROWS] targets
    float[SLICE_ROWS] offsets
    int32_t[SLICE_ROWS] counts  # of the entries. The last is the largest


cdef void _measure_alone(Slice* own) noexcept nogil:
    cdef const Entries* x = <Entries*>(own + 1)
    cdef Py_ssize_t j, lane
    for j in range(own.counts[SLICE_ROWS - 1]):
        for lane in range(SLICE_ROWS):
            own.lengths[lane] += x[j].values[lane] * x[j].values[lane]


cdef inline int32_t _bucket(int32_t column) noexcept nogil:
    return column & (OVERLAP_BUCKETS - 1)


cdef void _measure_together(Slice* own, float* totals) noexcept nogil:
    """Bound each row's sum in the slice's Gram matrix, as Gershgorin does. Leave `totals` zeros."""
    cdef const Entries* x = <Entries*>(own + 1)
    cdef Py_ssize_t count = own.counts[SLICE_ROWS - 1], j, lane
    cdef float[SLICE_ROWS] sums
    memset(sums, 0, sizeof(sums))
    for j in range(count):
        for lane in range(SLICE_ROWS):
            totals[_bucket(x[j].columns[lane])] += fabsf(x[j].values[lane])
    for j in range(count):
        for lane in range(SLICE_ROWS):
            sums[lane] += totals[_bucket(x[j].columns[lane])] * fabsf(x[j].values[lane])
    for j in range(count):
        for lane in range(SLICE_ROWS):
            totals[_bucket(x[j].columns[lane])] = 0
    memcpy(own.lengths, sums, sizeof(sums))


cdef inline void _add_to_column(
    float* coef, Shrinkage shrinkage, Py_ssize_t j, Py_ssize_t at, float change
) noexcept nogil:
    if shrinkage.sums != NULL and shrinkage.is_limited[j]:
        shrinkage.sums[at] += change
        coef[at] = shrunk(shrinkage, j, shrinkage.sums[at])
    else:
        coef[at] += change


cdef inline void _step_together(
    DualState state, const Slice* own, Fetch* later, Shrinkage shrinkage, float* gaps
) noexcept nogil:
    cdef const Entries* x = <Entries*>(own + 1)
    cdef float* coef = state.coef
    cdef float[SLICE_ROWS] scores, residuals, moves, changes
    cdef Py_ssize_t count = own.counts[SLICE_ROWS - 1], j, lane
    for lane in range(SLICE_ROWS):
        scores[lane], residuals[lane] = own.offsets[lane], state.table[own.rows[lane]]
    for j in range(count):
        fetch_line(later)
        for lane in range(SLICE_ROWS):
            scores[lane] += x[j].values[lane] * coef[x[j].columns[lane]]
    for lane from 0 <= lane < SLICE_ROWS by LANES:
        store(gaps + lane, step_binary(load(scores + lane), residuals + lane,
                                       load(own.targets + lane), load(own.weights + lane),
                                       load(own.lengths + lane), moves + lane))
    for lane in range(SLICE_ROWS):
        state.table[own.rows[lane]] = residuals[lane]
    for j in range(count):
        fetch_line(later)
        for lane in range(SLICE_ROWS):
            changes[lane] = moves[lane] * x[j].values[lane]
        for lane in range(SLICE_ROWS):
            _add_to_column(coef, shrinkage, x[j].columns[lane], x[j].columns[lane], changes[lane])


cdef inline double _step_labels(
    DualState state, Py_ssize_t row, const double* scores, double length, float* moves
) noexcept nogil:
    cdef double[MOST_LABELS + 8] targets, weights
    cdef vec gaps = splat(0)
    cdef Py_ssize_t k, bit
    for k in range(whole_vectors(state.n_outputs)):
        targets[k], weights[k] = 0, 0
    for k in range(state.n_outputs):
        bit = state.label_of(row) >> k & 1
        targets[k], weights[k] = bit, state.weight_of(row) * state.class_weights[2 * k + bit]
    for k from 0 <= k < state.n_outputs by LANES:
        gaps = gaps + step_binary(load(scores + k), state.table + row * state.width + k,
                                  load(targets + k), load(weights + k), splat(length), moves + k)
    return total(gaps)


cdef inline void _fetch_lane(DualState state, const Slice* own, Py_ssize_t lane) noexcept nogil:
    cdef const Entries* x = <Entries*>(own + 1)
    cdef Py_ssize_t size = state.width * sizeof(float), j, at
    for at from 0 <= at < size by CACHE_LINE:
        prefetch_near(state.table, own.rows[lane] * size + at)
        if state.shares != NULL:
            prefetch_bytes(state.shares_of(own.rows[lane]), 2 * at, 2 * CACHE_LINE)
        for j in range(own.counts[SLICE_ROWS - 1]):
            prefetch_near(state.coef, x[j].columns[lane] * size + at)


cdef inline double _step_alone(
    DualState state, const Slice* own, Py_ssize_t lane, double* workspace
) noexcept nogil:
    """Step on one row of several outputs, which take the lanes."""
    cdef const Entries* x = <Entries*>(own + 1)
    cdef Py_ssize_t width = state.width, row = own.rows[lane], count = own.counts[lane]
    cdef Py_ssize_t j, k, column
    cdef double* scores = take(&workspace, width)
    cdef float* moves = <float*>take(&workspace, width)
    cdef fvec zero = single_zeros(), sums
    cdef double gap
    for k from 0 <= k < width by 2 * LANES:
        sums = zero
        for j in range(count):
            sums = multiply_add(splat_like(zero, x[j].values[lane]),
                                load_like(zero, state.coef + x[j].columns[lane] * width + k), sums)
        store(scores + k, wide_half(sums, 0))
        store(scores + k + LANES, wide_half(sums, 1))
    if state.kind == LABELS:
        gap = _step_labels(state, row, scores, own.lengths[lane], moves)
    else:
        gap = step_classes(scores, state.table + row * width, state.n_outputs,
                           <Py_ssize_t>own.targets[lane], state.shares_of(row), own.weights[lane],
                           own.lengths[lane], moves, workspace)
    for j in range(count):
        column = x[j].columns[lane]
        if state.shrinkage.sums == NULL or not state.shrinkage.is_limited[column]:
            add_single(state.coef + column * width, x[j].values[lane], moves, width)
        else:
            for k in range(state.n_outputs):
                _add_to_column(state.coef, state.shrinkage, column, column * width + k,
                               x[j].values[lane] * moves[k])
    return gap


@cython.final
cdef class Slices:
    """Some rows, in a random order. Each slice must be filled before any is swept."""

    cdef DualState state
    cdef Scratch memory
    cdef cnp.ndarray starts  # of the slices, in bytes
    cdef readonly cnp.ndarray rows  # in whole slices. A filler's number is X's count of rows

    def __cinit__(self, DualState state not None, cnp.ndarray rows not None):
        cdef const Rows* X = &state.X.rows
        cdef const int64_t* given = row_numbers(state.X, rows)
        cdef Py_ssize_t count = rows.size, n_slices = (count + SLICE_ROWS - 1) // SLICE_ROWS
        require(not state.is_dense)
        self.state, self.starts = state, np.zeros(n_slices + 1, np.int64)
        self.rows = np.full(n_slices * SLICE_ROWS, X.n_rows, np.int64)
        cdef int64_t* numbers = <int64_t*>cnp.PyArray_DATA(self.rows)
        cdef int64_t* starts = <int64_t*>cnp.PyArray_DATA(self.starts)
        cdef int32_t[SORTED_ROWS] ranks, order
        cdef Py_ssize_t first, n_sorted, i, longest
        with nogil:
            for first from 0 <= first < count by SORTED_ROWS:
                n_sorted = min(<Py_ssize_t>SORTED_ROWS, count - first)
                for i in range(n_sorted):
                    ranks[i] = _length_rank(self._count_entries(given[first + i]))
                sort_by_length(ranks, Range(0, n_sorted), INT32_MAX, order)
                for i in range(n_sorted):
                    numbers[first + i] = given[first + order[i]]
            for first in range(n_slices):
                longest = 0
                for i in range(first * SLICE_ROWS, (first + 1) * SLICE_ROWS):
                    longest = max(longest, self._count_entries(numbers[i]))
                starts[first + 1] = starts[first] + sizeof(Slice) + longest * sizeof(Entries)
        self.memory = new_scratch(starts[n_slices] // sizeof(double))

    def __len__(self):
        return len(self.starts) - 1

    cdef inline Py_ssize_t _count_entries(self, Py_ssize_t row) noexcept nogil:
        """At most, with the constant's."""
        cdef const Rows* X = &self.state.X.rows
        if row == X.n_rows:
            return 0
        cdef Py_ssize_t n_numbers = 0 if X.numbers == NULL else X.numbers.n_features
        return row_offset(X, row + 1) - row_offset(X, row) + n_numbers + 1

    cdef inline Slice* _slice(self, Py_ssize_t number) noexcept nogil:
        return <Slice*>(<char*>self.memory.data + (<int64_t*>cnp.PyArray_DATA(self.starts))[number])

    cdef void _fill_lane(
        self, Slice* own, Py_ssize_t lane, Py_ssize_t longest, double* buffer
    ) noexcept nogil:
        cdef const Rows* X = &self.state.X.rows
        cdef const double* scales = self.state.scales
        cdef Entries* x = <Entries*>(own + 1)
        cdef Py_ssize_t i = own.rows[lane], count = 0, step = self.state.scale_step, j
        cdef Row row
        if i < X.n_rows:
            row = read_row(X, i, buffer)
            for j in range(row.count):
                x[j].columns[lane] = row.columns[j]
                x[j].values[lane] = <float>(row.values[j] * scales[row.columns[j] * step])
            count = row.count + 1
            x[row.count].columns[lane] = X.n_features
            x[row.count].values[lane] = <float>scales[X.n_features]
            own.weights[lane], own.targets[lane] = self.state.weight_of(i), self.state.target_of(i)
            own.offsets[lane] = 0 if self.state.offsets == NULL else self.state.offsets[i]
        for j in range(count, longest):
            x[j].columns[lane], x[j].values[lane] = X.n_features + 1 + lane, 0
        own.counts[lane] = longest if lane == SLICE_ROWS - 1 else count

    def fill(self, Py_ssize_t start, Py_ssize_t stop):
        """Copy a range of the slices, and return their total stiffness."""
        require(0 <= start <= stop <= len(self))
        cdef const Rows* X = &self.state.X.rows
        cdef const int64_t* numbers = int64s(self.rows, 0)
        cdef Scratch buffer = new_scratch(row_buffer_size(X))
        cdef float[OVERLAP_BUCKETS] totals
        cdef Py_ssize_t number, lane, at, longest, last = stop * SLICE_ROWS - 1
        cdef Slice* own
        cdef double stiffness = 0
        with nogil:
            memset(totals, 0, sizeof(totals))
            for number in range(start, stop):
                own = <Slice*>memset(self._slice(number), 0, sizeof(Slice))
                longest = <Entries*>self._slice(number + 1) - <Entries*>(own + 1)
                for lane in range(SLICE_ROWS):
                    at = number * SLICE_ROWS + lane
                    if numbers[min(at + SLICE_ROWS, last)] < X.n_rows:
                        fetch_row(X, numbers[min(at + SLICE_ROWS, last)],
                                  numbers[min(at + 2 * SLICE_ROWS, last)], 1)
                    own.rows[lane] = numbers[at]
                    self._fill_lane(own, lane, longest, buffer.data)
                if self.state.n_outputs == 1:
                    _measure_together(own, totals)
                else:
                    _measure_alone(own)
                for lane in range(SLICE_ROWS):
                    stiffness += own.weights[lane] * own.lengths[lane]
        return stiffness

    def sweep(self, cnp.ndarray order not None, cnp.ndarray gaps not None):
        """Step on some slices in turn. `gaps` is like `rows`, and receives their shares."""
        cdef Py_ssize_t last = order.size - 1, place, number, lane
        require(last < 0 or 0 <= order.min() <= order.max() < len(self))
        cdef const int64_t* numbers = int64s(order, 0)
        cdef float* shares = <float*>elements(gaps, cnp.NPY_FLOAT32, self.rows.size, True)
        cdef const int64_t* starts = int64s(self.starts, 0)
        cdef DualState state = self.state
        cdef Shrinkage even = Shrinkage(NULL, NULL, NULL, NULL, NULL)
        cdef Scratch workspace = new_scratch(2 * state.width + step_workspace(state.width))
        cdef const Slice* own
        cdef const Slice* coming
        cdef Fetch later
        cdef float* out
        with nogil:
            clear(workspace.data, workspace.size)
            for place in range(last + 1):
                own, out = self._slice(numbers[place]), shares + numbers[place] * SLICE_ROWS
                coming = self._slice(numbers[min(place + 1, last)])
                number = numbers[min(place + 2, last)]
                later = Fetch(<char*>self._slice(number), <char*>self._slice(number + 1), 1)
                prefetch_near(shares + number * SLICE_ROWS, 0)
                prefetch_near(starts + numbers[min(place + 4, last)], 0)
                if state.n_outputs > 1:
                    for lane in range(SLICE_ROWS):
                        _fetch_lane(state, coming if lane == SLICE_ROWS - 1 else own,
                                    (lane + 1) % SLICE_ROWS)
                        out[lane] = 0
                        if own.weights[lane]:
                            out[lane] = _step_alone(state, own, lane, workspace.data)
                else:
                    for lane in range(SLICE_ROWS):
                        prefetch_near(state.table + coming.rows[lane], 0)
                    if state.shrinkage.sums == NULL:  # a constant, so that the tests on it vanish
                        _step_together(state, own, &later, even, out)
                    else:
                        _step_together(state, own, &later, state.shrinkage, out)
                finish_fetch(&later)


cdef inline int32_t _length_rank(Py_ssize_t length) noexcept nogil:
    """Long rows are ranked to within 6%, so that `sort_by_length` can tell them all apart."""
    return length if length < 128 else 128 + <int32_t>(16 * log(length / 128.0))
