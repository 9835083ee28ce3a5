# Minimise a quadratic plus an L1 term within bounds, however ill-conditioned the quadratic is.
#
# Coordinate descent finds which signs and bounds to try, and Newton's method settles the values.

cpdef enum:
    LASSO_ROUNDS = 30
    LASSO_SWEEPS = 4  # in a round
    FORESEEN = 24  # pins whose solves are made at once, which takes about as long as three alone


cdef struct Lasso:
    # Its value at `end` is gradient @ d + d @ H @ d / 2 + lasso @ |end|, where d = end - start.
    Py_ssize_t size
    double* gradient
    double* start
    Limits* limits
    double* end
    double work  # see `let_signals_through`


cdef double linear_fall(const Lasso* lasso, const double* end) noexcept nogil:
    """How far all but the quadratic term fall."""
    cdef double fall = 0
    cdef Py_ssize_t j
    for j in range(lasso.size):
        fall -= (lasso.gradient[j] * (end[j] - lasso.start[j])
                 + lasso_change(lasso.start[j], end[j], lasso.limits[j]))
    return fall


cdef struct Face:
    # The coordinates that are not resting, and the factor of their Hessian.
    Py_ssize_t size
    int64_t* places
    Table factor
    double* workspace
    double pivot  # the smallest


cdef inline Py_ssize_t lasso_workspace(Py_ssize_t size) noexcept nogil:
    return size * (2 * size + FORESEEN + 12)


cdef inline Face new_face(Py_ssize_t size, double* workspace) noexcept nogil:
    """It owns the workspace, of `lasso_workspace`."""
    cdef Table factor = Table(workspace + size, 0)
    return Face(0, <int64_t*>workspace, factor, factor.data + size * size, 1)


cdef int factor_face(Face* face, Lasso* lasso, const double* hessian) except -1 nogil:
    """Take the face of `lasso.end`. Only the Hessian's upper triangle is read."""
    cdef Py_ssize_t size = 0, a, b
    for a in range(lasso.size):
        face.places[size] = a
        size += state_of(lasso.end[a], lasso.limits[a]) != 0
    face.size, face.factor.stride, face.pivot = size, size, 1
    for a in range(size):
        clear(face.factor.data + a * size, a)
        for b in range(a, size):
            face.factor.data[a * size + b] = hessian[face.places[a] * lasso.size + face.places[b]]
    for a from 0 <= a < size by CHOLESKY_DEPTH:
        face.pivot = min(face.pivot,
                         factor_rows(face.factor, size, a, min(a + CHOLESKY_DEPTH, size)))
        let_signals_through(&lasso.work, 0.1 * CHOLESKY_DEPTH * a * (size - a))
    return 0


cdef int _descend(
    Lasso* lasso, const Face* face, const double* gradient, double* end, double* workspace
) except -1 nogil:
    """Head for the face's minimum, pinning each coordinate that reaches an end of it.

    A pin changes that minimum by a multiple of one solve, so one factorisation serves them all.
    """
    cdef Py_ssize_t size = face.size, n_foreseen = 0, count, pinned, slot, a
    cdef Table U = face.factor
    cdef double* x = workspace
    cdef double* target = x + size
    cdef double* lengths = target + size
    cdef Limits* ends = <Limits*>(lengths + size)
    cdef double* foreseen = <double*>(ends + size)  # rows of the inverse
    cdef double* pins = foreseen + FORESEEN * size  # their outer products are what it has lost
    cdef Py_ssize_t[FORESEEN] owners
    cdef double* pin
    cdef double length, force, scale
    for a in range(size):
        x[a] = end[face.places[a]]
        ends[a] = face_of(x[a], lasso.limits[face.places[a]])
        target[a] = -(gradient[face.places[a]] + ends[a].lasso)
    solve_one(U, size, target)
    add_scaled(target, 1, x, size)
    for count in range(size):
        for a in range(size):
            length = bounded(target[a], ends[a])
            lengths[a] = 1 if length == target[a] else (length - x[a]) / (target[a] - x[a])
        pinned = min_element(lengths, lengths + size) - lengths
        length = lengths[pinned]
        for a in range(size):
            x[a] = bounded(x[a] + length * (target[a] - x[a]), ends[a])
        if not length < 1:
            break
        x[pinned] = ends[pinned].lower = ends[pinned].upper = bounded(target[pinned], ends[pinned])
        slot = 0
        while slot < n_foreseen and owners[slot] != pinned:
            slot += 1
        if slot == n_foreseen:
            slot, n_foreseen, a = 0, 0, pinned
            while n_foreseen < FORESEEN and lengths[a] < 1:
                clear(foreseen + n_foreseen * size, size)
                owners[n_foreseen], foreseen[n_foreseen * size + a], lengths[a] = a, 1, 1
                n_foreseen, a = n_foreseen + 1, min_element(lengths, lengths + size) - lengths
            solve_many(U, size, foreseen, n_foreseen)
            let_signals_through(&lasso.work, (1 + 0.1 * n_foreseen) * size * size)
        pin = <double*>memcpy(pins + count * size, foreseen + slot * size, size * sizeof(double))
        for a in range(count):
            add_scaled(pin, -pins[a * size + pinned], pins + a * size, size)
        if not pin[pinned] > 0:
            break
        force, scale = (target[pinned] - x[pinned]) / pin[pinned], 1 / sqrt(pin[pinned])
        for a in range(size):
            target[a] = x[a] if ends[a].lower == ends[a].upper else target[a] - force * pin[a]
            pin[a] *= scale
    for a in range(size):
        end[face.places[a]] = x[a]
    return 0


cdef double _fall(
    const Lasso* lasso, const double* hessian, const double* end, double* gradient
) noexcept nogil:
    """Return how far the value falls, and find the quadratic's gradient there."""
    cdef Py_ssize_t size = lasso.size, j
    cdef double fall = linear_fall(lasso, end)
    clear(gradient, size)
    for j in range(size):
        if end[j] != lasso.start[j]:
            add_scaled(gradient, end[j] - lasso.start[j], hessian + j * size, size)
    for j in range(size):
        fall -= gradient[j] * (end[j] - lasso.start[j]) / 2
        gradient[j] += lasso.gradient[j]
    return fall


cdef int solve_lasso(
    Lasso* lasso, const double* hessian, Face* face, double enough
) except -1 nogil:
    """Set `end`. Stop when a round adds less than the share `enough` to the fall."""
    cdef Py_ssize_t size = lasso.size, j, n_rounds, _sweep
    cdef double* end = <double*>memcpy(lasso.end, lasso.start, size * sizeof(double))
    cdef double* gradient = face.workspace
    cdef double* settled = gradient + size
    cdef double* settled_gradient = settled + size
    cdef double fallen = _fall(lasso, hessian, end, gradient), earlier, new
    cdef bint is_same
    cdef int state
    for n_rounds in range(LASSO_ROUNDS):
        for _sweep in range(LASSO_SWEEPS):
            for j in range(size):
                new = coordinate_minimum(end[j], gradient[j], hessian[j * size + j],
                                         lasso.limits[j])
                if new != end[j]:
                    add_scaled(gradient, new - end[j], hessian + j * size, size)
                    end[j] = new
        is_same = n_rounds > 0
        for j in range(size):
            if not is_same:
                break
            state = state_of(end[j], lasso.limits[j])
            is_same = state * state_of(settled[j], lasso.limits[j]) > 0 or end[j] == settled[j]
        if is_same:  # that face's minimum is the lowest
            break
        earlier, fallen = fallen, _fall(lasso, hessian, end, gradient)
        factor_face(face, lasso, hessian)
        memcpy(settled, end, size * sizeof(double))
        _descend(lasso, face, gradient, settled, settled_gradient + size)
        new = _fall(lasso, hessian, settled, settled_gradient)
        if new >= fallen:  # rounding can spoil a descent
            fallen = new
            memcpy(end, settled, size * sizeof(double))
            memcpy(gradient, settled_gradient, size * sizeof(double))
        if not fallen - earlier > enough * fallen:
            break
    return 0


cdef double lowest_along(
    Lasso* lasso, const double* step, double decrement, double* workspace
) noexcept nogil:
    """Move `end` to the lowest point on Newton's step for its face, and return the length.

    The workspace has two places for each coordinate.
    """
    cdef double* x = lasso.end
    # Where each kink is, and the slope's jump there.
    cdef pair[double, double]* kinks = <pair[double, double]*>workspace
    cdef double length = 1, lowest = 1, end
    cdef Py_ssize_t n_kinks = 0, j
    for j in range(lasso.size):
        end = bounded(x[j] + step[j], lasso.limits[j])
        if end != x[j] + step[j]:
            length = min(length, (end - x[j]) / step[j])
        if x[j] * end < 0 < lasso.limits[j].lasso:
            kinks[n_kinks].first = -x[j] / step[j]
            kinks[n_kinks].second = 2 * lasso.limits[j].lasso * fabs(step[j])
            n_kinks += 1
    sort(kinks, kinks + n_kinks)
    for j in range(n_kinks):  # past each kink the slope is steeper, so the lowest point is nearer
        lowest -= kinks[j].second / decrement
        length = min(length, max(kinks[j].first, lowest))
    for j in range(lasso.size):
        if -x[j] / step[j] == length:
            x[j] = 0
        else:
            x[j] = bounded(x[j] + length * step[j], lasso.limits[j])
    return length


def lasso_minimum(
    cnp.ndarray hessian not None, cnp.ndarray gradient not None, cnp.ndarray start not None,
    cnp.ndarray limits not None, double enough,
):
    """Return the end that `solve_lasso` finds. `limits` has a row per coordinate."""
    end = np.empty(start.size)
    cdef Py_ssize_t size = start.size
    cdef Lasso lasso = Lasso(size, <double*>doubles(gradient, size), <double*>doubles(start, 0),
                             <Limits*>doubles(limits, 3 * size), writable_doubles(end, 0), 0)
    cdef const double* H = doubles(hessian, size * size)
    cdef Scratch workspace = new_scratch(lasso_workspace(size))
    cdef Face face = new_face(size, workspace.data)
    with nogil:
        solve_lasso(&lasso, H, &face, enough)
    return end


def follow_line(
    cnp.ndarray end not None, cnp.ndarray step not None, cnp.ndarray limits not None,
    double decrement,
):
    """Run `lowest_along`."""
    cdef Py_ssize_t size = end.size
    cdef Lasso lasso = Lasso(size, NULL, NULL, <Limits*>doubles(limits, 3 * size),
                             writable_doubles(end, 0), 0)
    cdef Scratch workspace = new_scratch(2 * size)
    lowest_along(&lasso, doubles(step, size), decrement, workspace.data)
