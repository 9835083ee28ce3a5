# Weighted Gram matrices of sampled rows: the Hessian, or its blocks.

cpdef enum:
    PANEL_ROWS = 96  # one strip of a panel, a tile wide, takes half of L1
    SCATTER_FROM = 10  # columns per non-zero at which single products beat the dense kernel


cdef struct Panel:
    void* data
    Py_ssize_t count
    Py_ssize_t stride


cdef inline void _pack(
    item* out, Row row, const double* centre, Py_ssize_t n_features, double scale
) noexcept nogil:
    """out = scale * [row - centre, 1]. `centre` is padded with zeros."""
    cdef Py_ssize_t j
    for j from 0 <= j < n_features by LANES:
        store(out + j, splat(scale) * (
            load_first(row.values + j, lanes_for(n_features - j)) - load(centre + j)
        ))
    out[n_features] = <item>scale


cdef struct Picked:
    # Some rows, with the roots of their weights, and some columns.
    const int64_t* rows
    const double* scales
    Py_ssize_t count
    const int32_t* columns
    const int32_t* slots  # as in `_select`
    Py_ssize_t n_features
    const double* centre


cdef inline Py_ssize_t _slot_of(Picked picked, Py_ssize_t column) noexcept nogil:
    cdef Py_ssize_t slot = picked.slots[column] if column >= 0 else picked.n_features
    return slot if slot < picked.n_features and picked.columns[slot] == column else -1


cdef void _pack_by_columns(
    factor* out, Py_ssize_t stride, const Rows* X, const item* x, Picked picked, double* buffer
) noexcept nogil:
    """`_pack` for rows in Fortran order, which one at a time would miss the cache."""
    cdef const Rows* part = dense_part(X)
    cdef Py_ssize_t j, k, slot
    cdef Row levels
    for k in range(picked.count):
        out[k * stride + picked.n_features] = <factor>picked.scales[k]
        if X.numbers != NULL:
            for slot in range(picked.n_features):
                out[k * stride + slot] = <factor>(-picked.scales[k] * picked.centre[slot])
            levels = read_sparse_part(X, picked.rows[k], buffer)
            for j in range(levels.count):
                slot = _slot_of(picked, levels.columns[j])
                if slot >= 0:
                    out[k * stride + slot] += <factor>picked.scales[k]
    for j in range(part.n_features):
        slot = _slot_of(picked, column_of_number(X, j))
        if slot >= 0:
            for k in range(picked.count):
                prefetch(x + picked.rows[k], 2 * part.stride * sizeof(item))
                out[k * stride + slot] = <factor>(
                    picked.scales[k] * (x[picked.rows[k]] - picked.centre[slot])
                )
        x += part.stride


cdef inline void _pack_panel(
    factor* out, Py_ssize_t stride, const Rows* X, Picked picked, double* buffer
) noexcept nogil:
    if item_size(dense_part(X)) == sizeof(float):
        _pack_by_columns(out, stride, X, <float*>dense_part(X).values, picked, buffer)
    else:
        _pack_by_columns(out, stride, X, <double*>dense_part(X).values, picked, buffer)


cdef void _add_panel(
    Panel panel, bint single, Py_ssize_t size, Table gram, double part, double n_parts
) noexcept nogil:
    """The upper triangle of gram += panel.T @ panel, one strip of columns at a time.

    It adds only to one of some parts, which are whole strips of about equal area.
    """
    cdef Py_ssize_t width = TILE_VECTORS * LANES * (2 if single else 1)
    cdef Py_ssize_t n_strips = (size + width - 1) // width
    cdef Py_ssize_t j = width * <Py_ssize_t>(n_strips * sqrt(part / n_parts) + 0.5)
    cdef Py_ssize_t stop = width * <Py_ssize_t>(n_strips * sqrt((part + 1) / n_parts) + 0.5)
    cdef Lines strip = Lines(panel.count, 0, panel.stride, 0, False)
    cdef Strides columns = Strides(1, panel.stride)
    cdef Table out
    while j < stop:
        strip.length = min(width, padded(size) - j)
        out = Table(gram.data + j, gram.stride)
        if single:
            add_single_combinations(<float*>panel.data + j, strip, <float*>panel.data, columns,
                                    min(size, j + width), out, Fetch(<char*>panel.data, NULL, 0))
        else:
            add_combinations(<double*>panel.data + j, strip, <double*>panel.data, columns,
                             min(size, j + width), out)
        j += width


cdef struct Scatter:
    # Room for the non-zeros of a sparse [row - centre, 1]. The columns whose centre is not zero
    # come first, in every row.
    Py_ssize_t n_shifted
    const double* centre
    int32_t* slots  # each shifted column's place
    int32_t* columns
    double* values


cdef Scatter _new_scatter(const double* centre, Py_ssize_t size, double* memory) noexcept nogil:
    cdef int32_t* integers = <int32_t*>(memory + size)
    cdef Scatter scatter = Scatter(0, centre, integers, integers + size, memory)
    cdef Py_ssize_t j
    for j in range(size):
        if centre[j]:
            scatter.slots[j], scatter.columns[scatter.n_shifted] = scatter.n_shifted, j
            scatter.n_shifted += 1
    return scatter


cdef void _scatter_row(
    Scatter scatter, Row row, Py_ssize_t n_features, double weight, Table gram
) noexcept nogil:
    """Add one sparse row to the upper triangle, one product at a time."""
    cdef int32_t* columns = scatter.columns
    cdef double* values = scatter.values
    cdef Py_ssize_t count = scatter.n_shifted, a, b, low, high
    cdef double scaled
    for a in range(count):
        values[a] = -scatter.centre[columns[a]]
    for a in range(row.count):
        if scatter.centre[row.columns[a]]:
            values[scatter.slots[row.columns[a]]] += row.values[a]
        else:
            columns[count], values[count] = row.columns[a], row.values[a]
            count += 1
    columns[count], values[count] = n_features, 1
    for a in range(count + 1):
        scaled = weight * values[a]
        gram.data[columns[a] * (gram.stride + 1)] += scaled * values[a]
        for b in range(a):
            low, high = min(columns[a], columns[b]), max(columns[a], columns[b])
            # A column that is stored twice meets itself on both sides of the diagonal.
            gram.data[low * gram.stride + high] += scaled * values[b] * (2 if low == high else 1)


cdef inline Row _select(
    Row row, const int32_t* columns, const int32_t* slots, Py_ssize_t count, double* out
) noexcept nogil:
    """Keep `count` columns, renumbered. `slots` has their new numbers, and any for the rest."""
    cdef int32_t* kept = <int32_t*>(out + row.count)
    cdef Py_ssize_t n_kept = 0, j
    if row.columns == NULL:
        for j in range(count):
            out[j] = row.values[columns[j]]
        return Row(out, NULL, count)
    for j in range(row.count):
        out[n_kept], kept[n_kept] = row.values[j], slots[row.columns[j]]
        n_kept += kept[n_kept] < count and columns[kept[n_kept]] == row.columns[j]
    return Row(out, kept, n_kept)


cpdef bint packs_by_columns(Matrix X) except -1:
    """Whether `add_grams` reads Fortran order with the grain. It does not where levels abound."""
    require(X is not None)
    return has_float_columns(&X.rows) and 2 * dense_part(&X.rows).n_features > X.rows.n_features


def gram_shape(n_features):
    """The shape of a padded Gram matrix with the intercept, for one count or an array of them."""
    return n_features + 1, (n_features + PADDING) // PADDING * PADDING


def add_grams(
    Matrix X not None, cnp.ndarray centre not None, sample, cnp.ndarray places, bint single,
    cnp.ndarray grams not None, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t part=0,
    Py_ssize_t n_parts=1,
):
    """Add rows[start:stop], as [x - centre, 1], to the upper triangle of each of `grams`.

    In the matrix whose pair is (a, b), the i-th row weighs weights[i] * factors[a, i] *
    factors[b, i]. If that weight times priorities[i] is under the matrix's threshold, the row
    is kept only by chance, and weighs more to make up. Given `places`, each matrix has only its
    `pair_columns`, and follows the last with no gap.
    Dense rows may be added to one part of each matrix at a time, which changes no bit.
    """
    require(not any([each is None for each in sample]))
    require(0 <= part < n_parts and (n_parts == 1 or not is_sparse(&X.rows)))
    cdef cnp.ndarray rows, weights, priorities, factors, pairs, thresholds
    rows, weights, priorities, factors, pairs, thresholds = sample
    cdef const Rows* matrix = &X.rows
    cdef Py_ssize_t n_features = matrix.n_features, size = n_features + 1
    cdef Py_ssize_t n_sampled = cnp.PyArray_SIZE(rows), n_grams = cnp.PyArray_SIZE(thresholds)
    require(0 <= start <= stop <= n_sampled and factors.ndim == 2)
    cdef const int64_t* numbers = row_numbers(X, rows)
    cdef const double* base = doubles(weights, n_sampled)
    cdef const double* priority = doubles(priorities, n_sampled)
    cdef const double* table = doubles(factors, factors.shape[0] * n_sampled)
    cdef const int64_t* pair = int64s(pairs, 2 * n_grams)
    cdef const double* threshold = doubles(thresholds, n_grams)
    cdef Table gram = Table(writable_doubles(grams, 0), 0)
    cdef const double* end = gram.data + cnp.PyArray_SIZE(grams)
    cdef Py_ssize_t width = size, g, i, k, n_kept
    for i in range(2 * n_grams):
        require(0 <= pair[i] < factors.shape[0] and (places is None or pair[i] < len(places)))
    cdef const int64_t* place = int64s(places, 0)
    require(places is None or places.size == len(places) * width)

    cdef Py_ssize_t widest = min(width, <Py_ssize_t>sqrt(end - gram.data) + 1)
    # An odd number of cache lines per row spreads a strip over the cache's sets.
    cdef Panel panel = Panel(NULL, 0, padded(widest) | 16 if single else padded(widest) + 8)
    cdef Scratch panel_memory = new_scratch(PANEL_ROWS * panel.stride)
    cdef Scratch buffer = new_scratch(4 * padded(widest) + 2 * row_buffer_size(matrix) + width)
    cdef double* middle = buffer.data
    cdef double* dense = middle + padded(widest)
    cdef double* stored = dense + 3 * padded(widest)
    cdef double* selected = stored + row_buffer_size(matrix)
    cdef int32_t* columns = <int32_t*>(selected + row_buffer_size(matrix))
    cdef int32_t* slots = columns + width
    cdef const double* whole_centre = doubles(centre, width - 1)
    panel.data = panel_memory.data
    clear(panel_memory.data, PANEL_ROWS * panel.stride // (2 if single else 1))
    for i in range(width):
        columns[i], slots[i] = i, 0
    cdef bint is_by_columns = packs_by_columns(X)
    cdef Picked picked
    cdef Scatter scatter
    cdef int64_t[PANEL_ROWS] kept
    cdef double[PANEL_ROWS] kept_weight
    cdef const double* left
    cdef const double* right
    cdef double weight
    cdef Row row
    with nogil:
        for g in range(n_grams):
            if place != NULL:
                size = pair_columns(place + pair[2 * g] * width, place + pair[2 * g + 1] * width,
                                    width - 1, columns)
            n_features, gram.stride = size - 1, padded(size)
            if gram.data + size * gram.stride > end:
                with gil:
                    require(False)
            clear(middle, padded(size))
            for i in range(n_features):
                middle[i], slots[columns[i]] = whole_centre[columns[i]], i
            scatter = _new_scatter(middle, size, dense + padded(widest))
            left, right = table + pair[2 * g] * n_sampled, table + pair[2 * g + 1] * n_sampled
            i = start
            while i < stop:
                n_kept = 0
                while i < stop and n_kept < PANEL_ROWS:
                    kept[n_kept] = i
                    weight = kept_weight[n_kept] = base[i] * left[i] * right[i]
                    n_kept += (
                        ticket(i + 7919 * (pair[2 * g] + pair[2 * g + 1])) * threshold[g]
                        < weight * priority[i]
                    )
                    i += 1
                for k in range(n_kept):
                    kept_weight[k] = max(kept_weight[k], threshold[g] / priority[kept[k]])
                    kept[k] = numbers[kept[k]]
                panel.count = n_kept if is_by_columns else 0
                for k in range(panel.count):
                    kept_weight[k] = sqrt(kept_weight[k])
                picked = Picked(&kept[0], &kept_weight[0], panel.count, columns, slots, n_features,
                                middle)
                if panel.count and single:
                    _pack_panel(<float*>panel.data, panel.stride, matrix, picked, stored)
                elif panel.count:
                    _pack_panel(<double*>panel.data, panel.stride, matrix, picked, stored)
                for k in range(panel.count, n_kept):
                    if k + 4 < n_kept:
                        prefetch_row(matrix, kept[k + 4])
                    row, weight = read_row(matrix, kept[k], stored), kept_weight[k]
                    if size < width:
                        row = _select(row, columns, slots, n_features, selected)
                    if SCATTER_FROM * (row.count + scatter.n_shifted + 1) <= size:
                        _scatter_row(scatter, row, n_features, weight, gram)
                        continue
                    row, weight = densified(row, n_features, dense), sqrt(weight)
                    if single:
                        _pack(<float*>panel.data + panel.count * panel.stride, row, middle,
                              n_features, weight)
                    else:
                        _pack(<double*>panel.data + panel.count * panel.stride, row, middle,
                              n_features, weight)
                    panel.count += 1
                if panel.count:
                    _add_panel(panel, single, size, gram, part, n_parts)
            gram.data += size * gram.stride
