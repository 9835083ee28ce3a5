# One row's step: its duals move toward its probabilities, by a share that must raise the dual.
#
# A row's stiffness is its weight times its squared length. A step returns about the row's share of
# the duality gap. The model follows the residuals as they are stored, so rounding cannot part them.

# A step is over-relaxed by counting this share of its stiffness. Any above a half still ascends.
cdef double CAUTION = 0.55
cdef double LEAST_DUAL = 1e-20  # the products of a smaller one could be subnormal, and slow


cdef inline void _move_residuals(
    float* residuals, vec change, vec weights, float* moves
) noexcept nogil:
    """Also write the factors by which the rows are to be added to the model."""
    cdef vec old = load(residuals), new = old + change
    store(residuals, where(magnitude(new) < splat(LEAST_DUAL), splat(0), new))
    store(moves, weights * (old - load(residuals)))


cdef inline vec step_binary(
    vec scores, float* residuals, vec targets, vec weights, vec lengths, float* moves
) noexcept nogil:
    """Take a vector of two-class steps: on several rows, or on one row's several labels."""
    cdef vec p = sigmoid(scores), q = targets + load(residuals)
    cdef vec change = p - q, curvature = binary_conjugate_curvature(p, q)
    cdef vec share = curvature / multiply_add(splat(CAUTION) * weights, lengths, curvature)
    _move_residuals(residuals, share * change, weights, moves)
    return splat(0.5) * weights * change * change * curvature


cdef inline Py_ssize_t step_workspace(Py_ssize_t n_classes) noexcept nogil:
    return 2 * padded(n_classes)


cdef inline double step_classes(
    double* scores, float* residuals, Py_ssize_t count, Py_ssize_t label, const double* targets,
    double weight, double length, float* moves, double* workspace,
) noexcept nogil:
    """Share anew the duals of some of a row's classes, which include its label. Lines are padded.

    `targets` are their shares, or NULL. Each class takes its own part of the way, so unlikely ones
    arrive at once. Then the rises or the falls are cut back until the two balance.
    """
    cdef double* duals = workspace
    cdef double* shares = workspace + padded(count)
    cdef vec stiffness = splat(CAUTION * weight * length), mass = splat(0), gaps = mass
    cdef vec rises = mass, falls = mass, p, q, flatness, damping, inverse
    cdef Py_ssize_t k
    for k from 0 <= k < count by LANES:
        q = plus_shares(residuals, targets, k, count)
        store(duals + k, q)
        mass = mass + q
    if targets == NULL:
        duals[label] = max(duals[label] + 1, 0)
    mass = splat(total(mass) + (targets == NULL))
    row_probabilities(scores, count)
    for k from 0 <= k < count by LANES:
        p, q = mass * load(scores + k), load(duals + k)
        flatness = conjugate_flatness(p, q)
        damping = multiply_add(stiffness, flatness, splat(1))
        inverse = splat(1) / (flatness * damping)  # one division serves both
        store(shares + k, inverse * flatness)
        gaps = multiply_add((p - q) * (p - q), inverse * damping, gaps)
        rises = multiply_add(p, inverse * flatness, rises)
        falls = multiply_add(q, inverse * flatness, falls)
    cdef double rise = total(rises), fall = total(falls), larger = max(rise, fall, LEAST_DUAL)
    rises, falls = mass * splat(fall / larger), splat(rise / larger)
    for k from 0 <= k < count by LANES:
        _move_residuals(residuals + k,
                        load(shares + k) * (rises * load(scores + k) - falls * load(duals + k)),
                        splat(weight), moves + k)
    return weight * total(gaps) / 2
