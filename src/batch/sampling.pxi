# Draw the rows from which a Hessian is estimated, and find their probabilities.

cdef inline double ticket(uint64_t position) noexcept nogil:
    """A number in [0, 1). Multiples of the golden ratio are evenly spread and have no period."""
    return <int64_t>((position * <uint64_t>0x9E3779B97F4A7C15ULL) >> 11) * (1.0 / (1LL << 53))


def sample_rows(
    cnp.ndarray curvature not None, cnp.ndarray leverages not None, double floor, double size
):
    """Draw at most about `size` rows, each in proportion to (curvature + floor) * leverage.

    Return their numbers, and the inverse of each one's chance.
    """
    cdef Py_ssize_t n_rows = cnp.PyArray_SIZE(curvature), i, n_kept = 0
    cdef const float* h = <const float*>elements(curvature, cnp.NPY_FLOAT32, n_rows, False)
    cdef const float* leverage = <const float*>elements(leverages, cnp.NPY_FLOAT32, n_rows, False)
    cdef Py_ssize_t capacity = <Py_ssize_t>min(n_rows, 2 * size + 64)
    rows, boosts = np.empty(capacity, np.int64), np.empty(capacity)
    cdef int64_t* kept = <int64_t*>elements(rows, cnp.NPY_INT64, 0, True)
    cdef double* boost = writable_doubles(boosts, 0)
    cdef vec importance = splat(0), curvatures, tickets, stride
    cdef double[LANES] chances
    cdef double rate
    cdef unsigned drawn
    cdef int count
    with nogil:
        for i from 0 <= i < n_rows by LANES:
            count = lanes_for(n_rows - i)
            importance = multiply_add(load_first(h + i, count) + splat(floor),
                                      load_first(leverage + i, count), importance)
        rate = size / total(importance)
        for i in range(LANES):
            chances[i] = ticket(i)
        tickets, stride = load(chances), splat(ticket(LANES))
        for i from 0 <= i < n_rows by LANES:
            count = lanes_for(n_rows - i)
            curvatures = load_first(h + i, count)
            importance = (curvatures + splat(floor)) * load_first(leverage + i, count) * splat(rate)
            drawn = lane_bits(tickets < importance) & lane_bits(splat(0) < curvatures)
            store(chances, importance)
            while drawn and n_kept < capacity:
                kept[n_kept], boost[n_kept] = i + lowest_bit(drawn), chances[lowest_bit(drawn)]
                n_kept += 1
                drawn &= drawn - 1
            tickets = tickets + stride
            tickets = where(tickets < splat(1), tickets, tickets - splat(1))
        for i in range(n_kept):
            boost[i] = 1 / min(1.0, boost[i])
    return rows[:n_kept], boosts[:n_kept]


cdef inline void _fill_factors(
    double* table, Py_ssize_t stride, Py_ssize_t n_classes, int count, Table tile, vec damping
) noexcept nogil:
    cdef Py_ssize_t k
    cdef vec p
    for k in range(n_classes):
        store(tile.data + k * tile.stride, load_first(table + k * stride, count))
    if damping[0]:
        damp_scores(tile.data, tile.stride, n_classes, damping)
    to_probabilities(tile.data, tile.stride, n_classes, False)
    cdef vec unlikely = unlikely_mass(tile.data, tile.stride, n_classes)
    for k in range(n_classes):
        p = load(tile.data + k * tile.stride)
        store_first(table + k * stride, p, count)
        store_first(table + (n_classes + k) * stride, complement(p, unlikely), count)


def sampled_softmax(
    Matrix X not None, cnp.ndarray rows not None, cnp.ndarray weights, tuple at,
    cnp.ndarray out not None, Py_ssize_t start, Py_ssize_t stop,
):
    """For rows[start:stop], write each class's p, and under those its 1 - p, to `out`.

    `weights` has one for each of `rows`, or is None; it divides the damping.
    """
    cdef Model model = view_model(at, &X.rows, False)
    cdef Py_ssize_t n_sampled = cnp.PyArray_SIZE(rows), n_classes = model.n_outputs, i, k
    require(0 <= start <= stop <= n_sampled and n_classes > 1)
    cdef const double* s = doubles(weights, stop)
    cdef vec damping = splat(model.damping)
    model.damping = 0  # until the scores of both ways are side by side
    cdef const int64_t* numbers = row_numbers(X, rows[start:stop])
    cdef double* table = writable_doubles(out, 2 * n_classes * n_sampled) + start
    cdef Blocks blocks = new_blocks(X, n_classes, 0, X.rows.n_rows)
    cdef Block* block = &blocks.block
    blocks.attach(&model)
    cdef Table scores = block.scores
    cdef Scratch buffer = new_scratch(row_buffer_size(&X.rows))
    cdef Py_ssize_t first = 0, count, n_rows = stop - start
    with nogil:
        while first < n_rows:
            block.start, count = numbers[first], 1
            while first + count < n_rows and (
                numbers[first + count - 1] < numbers[first + count] < block.start + blocks.size
            ):
                count += 1
            block.count = numbers[first + count - 1] - block.start + 1
            if count >= LANES and count * picking_cost(&X.rows) >= block.count:
                place_block(&X.rows, block, block.start, block.count)
                compute_scores(&X.rows, &model, block, FETCH_ALL)
                for k in range(n_classes):
                    for i in range(count):
                        table[k * n_sampled + first + i] = (
                            scores.data[k * scores.stride + numbers[first + i] - block.start]
                        )
            else:
                for i in range(first, first + count):
                    prefetch_row(&X.rows, numbers[min(i + 4, n_rows - 1)])
                    row_dots(read_row(&X.rows, numbers[i], buffer.data), model.coef, n_classes,
                             block.spare, Fetch(NULL, NULL, 0))
                    for k in range(n_classes):
                        table[k * n_sampled + i] = block.spare[k] + model.intercept[k]
            first += count
        for i from 0 <= i < n_rows by LANES:
            count = lanes_for(n_rows - i)
            _fill_factors(table + i, n_sampled, n_classes, count, scores,
                          damping / row_weights(s, start + i, count))
