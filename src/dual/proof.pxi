# The dual point that the ascent has reached, in float64 and on X itself.
#
# An intercept needs residuals that sum to zero. So mass flows between each row's label y and each
# other class k, by q[y] q[k] (shifts[k] - shifts[y]). Two classes have one shift, and q (1 - q).

cdef inline double _read_binary(DualState state, Py_ssize_t row) noexcept nogil:
    return min(max(state.target_of(row) + state.table[row], 0), 1)


cdef inline double _read_classes(DualState state, Py_ssize_t row, double* duals) noexcept nogil:
    """Write a row's, as probabilities whatever their rounding, but return its label's apart."""
    cdef const float* residuals = state.table + row * state.width
    cdef vec mass = splat(0)
    cdef Py_ssize_t k
    for k from 0 <= k < state.n_outputs by LANES:
        store(duals + k, maximum(plus_shares(residuals, state.shares_of(row), k, state.n_outputs),
                                 splat(0)))
    duals[state.label_of(row)] = 0
    for k from 0 <= k < state.n_outputs by LANES:
        mass = mass + load(duals + k)
    cdef double others = total(mass)
    if others > 1:
        for k in range(state.n_outputs):
            duals[k] /= others
    return max(1 - others, 0)


cdef inline void _to_residuals(
    DualState state, Py_ssize_t row, double* duals, double others
) noexcept nogil:
    """Take the targets from a row's duals, which lack its label's and add up to `others`."""
    duals[state.label_of(row)] = (state.shares != NULL) - others
    if state.shares != NULL:
        add_scaled(duals, -1, state.shares_of(row), state.n_outputs)


def dual_flows(DualState state not None, Py_ssize_t start, Py_ssize_t stop):
    """Return some rows' weighted sums of the residuals, and of q[y] q[k] by y and k."""
    require_range(state.X, start, stop)
    require(state.kind != LABELS)
    cdef Py_ssize_t count = state.n_outputs, row, label, k
    imbalance, flows = np.zeros(count), np.zeros((count, count))
    cdef double* sums = writable_doubles(imbalance, 0)
    cdef double* products = writable_doubles(flows, 0)
    cdef Scratch duals = new_scratch(padded(count))
    cdef double weight, q
    with nogil:
        for row in range(start, stop):
            weight = state.weight_of(row)
            if count == 1:
                q = _read_binary(state, row)
                sums[0] += weight * (q - state.target_of(row))
                products[0] += weight * q * (1 - q)
                continue
            label, q = state.label_of(row), _read_classes(state, row, duals.data)
            add_scaled(products + label * count, weight * q, duals.data, count)
            _to_residuals(state, row, duals.data, 1 - q)
            add_scaled(sums, weight, duals.data, count)
    return imbalance, flows


cdef const double* view_shifts(DualState state, cnp.ndarray shifts) except NULL:
    require(state is not None and shifts is not None and state.kind != LABELS)
    cdef const double* values = doubles(shifts, state.n_outputs)
    require(largest_of(values, state.n_outputs) <= 0.5)  # so that the duals stay probabilities
    return values


cdef inline vec _shifted_binary(
    DualState state, Py_ssize_t row, int count, double shift
) noexcept nogil:
    cdef vec targets = load_targets(state.kind, state.targets, row, count), one = splat(1)
    cdef vec q = minimum(maximum(targets + load_first(state.table + row, count), splat(0)), one)
    return q + q * (one - q) * splat(shift)


cdef inline double _shifted_classes(
    DualState state, Py_ssize_t row, const double* shifts, double* duals
) noexcept nogil:
    """As `_read_classes`, but return the sum of those that it writes."""
    cdef vec own = splat(_read_classes(state, row, duals)), mass = splat(0), change
    cdef Py_ssize_t k
    for k from 0 <= k < state.n_outputs by LANES:
        change = load_first(shifts + k, lanes_for(state.n_outputs - k))
        change = own * (change - splat(shifts[state.label_of(row)]))
        store(duals + k, multiply_add(change, load(duals + k), load(duals + k)))
        mass = mass + load(duals + k)
    return total(mass)


cdef void place_dual_residuals(
    DualState state, const double* shifts, const Block* block
) noexcept nogil:
    """Put the weighted residuals of the shifted duals in a block's scores."""
    cdef Py_ssize_t i, row, k
    cdef int count
    cdef vec residuals
    if state.n_outputs == 1:
        for i from 0 <= i < block.count by LANES:
            row, count = block.start + i, lanes_for(block.count - i)
            residuals = (_shifted_binary(state, row, count, shifts[0])
                         - load_targets(state.kind, state.targets, row, count))
            store(block.scores.data + i, row_weights(state.weights, row, count) * residuals)
        return
    for i in range(block.count):
        row = block.start + i
        _to_residuals(state, row, block.spare, _shifted_classes(state, row, shifts, block.spare))
        for k in range(state.n_outputs):
            block.scores.data[k * block.scores.stride + i] = state.weight_of(row) * block.spare[k]


def dual_conjugate(DualState state, cnp.ndarray shifts, Py_ssize_t start, Py_ssize_t stop):
    """Return the loss's conjugate at the shifted duals, in a range of rows.

    It is minus their entropy, less their residuals' product with any offsets.
    """
    cdef const double* moves = view_shifts(state, shifts)
    require_range(state.X, start, stop)
    cdef Scratch duals = new_scratch(padded(state.n_outputs))
    cdef vec sums = splat(0), own, q
    cdef Py_ssize_t row, k
    cdef int count
    with nogil:
        for row from start <= row < stop by (LANES if state.n_outputs == 1 else 1):
            if state.n_outputs > 1:
                duals.data[state.label_of(row)] = max(
                    1 - _shifted_classes(state, row, moves, duals.data), 0
                )
                own = splat(0)
                for k from 0 <= k < state.n_outputs by LANES:
                    own = own + entropy(load(duals.data + k))
                sums = multiply_add(splat(state.weight_of(row)), own, sums)
                continue
            count = lanes_for(stop - row)
            q = _shifted_binary(state, row, count, moves[0])
            own = entropy(q) + entropy(splat(1) - q)
            if state.offsets != NULL:
                q = q - load_targets(state.kind, state.targets, row, count)
                own = multiply_add(q, load_first(state.offsets + row, count), own)
            sums = multiply_add(row_weights(state.weights, row, count), own, sums)
    return -total(sums)
