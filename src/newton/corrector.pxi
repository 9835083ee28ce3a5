# Minimise the model by an active-set method, over a factor that outlives many steps and penalties.
#
# The factor is of the Hessian in its members, which are the coefficients in use, at the rows'
# curvatures when it was begun. It is updated as members come and go.

cpdef enum:
    ENTERING = 8  # at a time, which share each read of the members' columns


cdef struct Corrector:
    Face face  # its places are among the model's entries
    Py_ssize_t capacity
    double* curvatures  # and
    double* coupling  # as in the fit, when the factor was begun
    double scale  # the model's Hessian is the factor's times this
    bint was_blocked  # the last step met a kink or a bound

    uint8_t* is_member  # per entry of the model
    # Per member.
    Limits* ends  # the stretch on which it may move, and its L1 term's slope there
    double* pull  # minus the objective's gradient

    # Of the columns that are entering.
    Py_ssize_t n_entering
    double* weighted  # a table of each times the rows' Hessians. Sparse ones find it all zeros
    double* products  # per task and member, with each of those


cdef inline Py_ssize_t corrector_workspace(const Fit* fit, Py_ssize_t capacity) noexcept nogil:
    cdef Py_ssize_t by_row = ((ENTERING + 1) * fit.n_outputs + 1) * fit.stride
    cdef Py_ssize_t by_member = capacity * (ENTERING * fit.n_tasks + 7 + (padded(capacity) | 8))
    return by_row + by_member + fit.n_outputs * fit.width // 8 + 1


cdef Corrector new_corrector(const Fit* fit, Py_ssize_t capacity, double* workspace) noexcept nogil:
    cdef Corrector own
    cdef Py_ssize_t by_row = fit.n_outputs * fit.stride, stride = padded(capacity) | 8
    own.capacity, own.face.size = capacity, 0
    own.curvatures, own.coupling = take(&workspace, by_row), take(&workspace, fit.stride)
    own.weighted = take(&workspace, ENTERING * by_row)
    clear(own.weighted, ENTERING * by_row)
    own.face.factor = Table(take(&workspace, capacity * stride), stride)
    own.products = take(&workspace, ENTERING * fit.n_tasks * capacity)
    own.face.places = <int64_t*>take(&workspace, capacity)
    own.face.workspace = take(&workspace, 2 * capacity)
    own.ends, own.pull = <Limits*>take(&workspace, 3 * capacity), take(&workspace, capacity)
    own.is_member = <uint8_t*>workspace
    return own


cdef inline Fit _as_factored(const Fit* fit, const Corrector* own) noexcept nogil:
    """View the fit with the factor's curvatures."""
    cdef Fit view = fit[0]
    view.curvatures, view.coupling = own.curvatures, own.coupling
    return view


cdef int begin_factor(Fit* fit, Corrector* own) except -1 nogil:
    """Let all the members go, and take the rows' curvatures where they were last evaluated."""
    cdef Fit view = _as_factored(fit, own)
    clear(own.coupling, fit.stride)
    take_curvatures(&view, False)
    memset(own.is_member, 0, fit.model.size)
    own.face.size, own.face.pivot, own.scale = 0, 1, 1
    return 0


cdef void _remove_member(Corrector* own, Py_ssize_t place) noexcept nogil:
    cdef Face* face = &own.face
    cdef Py_ssize_t a
    remove_from_factor(face.factor, face.size, place, face.workspace)
    own.is_member[face.places[place]] = False
    face.size -= 1
    for a in range(place, face.size):
        face.places[a] = face.places[a + 1]
        own.ends[a], own.pull[a] = own.ends[a + 1], own.pull[a + 1]


cdef void choose_entries_around(Fit* fit, Corrector* own, double near) noexcept nogil:
    """Run `choose_entries`, and find the members among the new ones. Those at rest leave."""
    cdef Face* face = &own.face
    cdef Py_ssize_t a, e
    cdef Place entry
    for a in range(face.size - 1, -1, -1):
        entry = fit.entries[face.places[a]]
        if state_of(fit.coef[index_of(fit, entry)], fit.limits[entry.column]):
            face.places[a] = index_of(fit, entry)
        else:
            _remove_member(own, a)
    choose_entries(fit, INFINITY, near)
    for e in range(fit.model.size):
        fit.step[index_of(fit, fit.entries[e])], own.is_member[e] = e, False
    for a in range(face.size):
        face.places[a] = <int64_t>fit.step[face.places[a]]
        own.is_member[face.places[a]] = True


cdef inline bint should_enter(const Fit* fit, const Corrector* own, Py_ssize_t e) noexcept nogil:
    """A column of zeros has no effect, and one that can shift has its first output held."""
    cdef Place entry = fit.entries[e]
    cdef double x = fit.model.start[e]
    if own.is_member[e] or not fit.X.sizes[entry.column]:
        return False
    if entry.output == 0 and is_shiftable(fit, entry.column):
        return False
    cdef Limits limits = fit.model.limits[e]
    return state_of(x, limits) or kkt_violation(x, fit.model.gradient[e], limits) > 0


cdef struct Entering:
    const Fit* fit
    Corrector* own


cdef inline void _weigh_entry(
    const Fit* fit, const Corrector* own, Place entry, Range rows, double factor, double* out
) noexcept nogil:
    """Set `out`, where a column has values, to a factor times it times the rows' Hessians."""
    cdef Row column = fit.X.columns[entry.column]
    cdef const double* left = own.curvatures + entry.output * fit.stride
    cdef const double* right
    cdef const double* coupling = own.coupling
    cdef double diagonal
    cdef Py_ssize_t k, i, at
    if column.columns != NULL:
        column = part_of(column, rows)
    for k in range(fit.n_outputs):
        right, diagonal = own.curvatures + k * fit.stride, k == entry.output
        if column.columns == NULL:
            for i in range(rows.start, rows.stop):
                out[i] = factor * column.values[i] * left[i] * (diagonal - coupling[i] * right[i])
        else:
            for at in range(column.count):
                i = column.columns[at]
                out[i] = factor * column.values[at] * left[i] * (diagonal - coupling[i] * right[i])
        out += fit.stride


cdef void _weigh_entering(const Fit* fit, Corrector* own, Range rows, double factor) noexcept nogil:
    cdef Py_ssize_t b
    for b in range(own.n_entering):
        _weigh_entry(fit, own, fit.entries[own.face.places[own.face.size + b]], rows, factor,
                     own.weighted + b * fit.n_outputs * fit.stride)


cdef void _add_products(const Fit* fit, Corrector* own, Range rows, double* out) noexcept nogil:
    cdef Lines lines = Lines(own.n_entering, rows.stop - rows.start, fit.n_outputs * fit.stride, 0,
                             False)
    cdef const double* weighted
    cdef Place entry
    cdef Row column
    cdef Py_ssize_t a, b
    for a in range(own.face.size + own.n_entering):
        entry = fit.entries[own.face.places[a]]
        column, weighted = fit.X.columns[entry.column], own.weighted + entry.output * fit.stride
        if column.columns == NULL and 2 * lines.count > LANES:  # a tile costs as much if not full
            add_dots(weighted + rows.start, lines, Table(<double*>column.values + rows.start, 0), 1,
                     Table(out, 0))
        else:
            for b in range(lines.count):
                out[b] += column_dot_rows(column, weighted + b * lines.stride, rows)
        out += ENTERING


cdef void _multiply_entering(void* work, Py_ssize_t task) noexcept nogil:
    cdef const Fit* fit = (<Entering*>work).fit
    cdef Corrector* own = (<Entering*>work).own
    cdef Range share = share_of(fit.n_rows, task, fit.n_tasks), rows = Range(0, share.start)
    cdef double* out = own.products + task * ENTERING * own.capacity
    clear(out, ENTERING * (own.face.size + own.n_entering))
    while next_rows(fit, &rows, share.stop):
        _weigh_entering(fit, own, rows, 1)
        _add_products(fit, own, rows, out)
        if fit.X.n_sparse:
            _weigh_entering(fit, own, rows, 0)


cdef int _append_entering(Fit* fit, Corrector* own) except -1 nogil:
    cdef Entering work = Entering(fit, own)
    cdef Face* face = &own.face
    cdef Py_ssize_t task, a, b
    share_out(fit, _multiply_entering, &work)
    for task in range(1, fit.n_tasks):
        add_scaled(own.products, 1, own.products + task * ENTERING * own.capacity,
                   ENTERING * (face.size + own.n_entering))
    for b in range(own.n_entering):
        for a in range(face.size + 1):
            face.workspace[a] = own.products[a * ENTERING + b]
        face.workspace[face.size] += fit.ridges[fit.entries[face.places[face.size]].column]
        append_to_factor(face.factor, face.size, face.workspace)
        face.size += 1
    own.n_entering = 0
    return let_signals_through(&fit.model.work, face.size * (face.size + 0.3 * fit.n_rows))


cdef int admit_members(Fit* fit, Corrector* own) except -1 nogil:
    """Add to the factor all that `should_enter`, which must fit."""
    cdef Py_ssize_t e
    own.n_entering = 0
    for e in range(fit.model.size):
        if should_enter(fit, own, e):
            own.face.places[own.face.size + own.n_entering], own.is_member[e] = e, True
            own.n_entering += 1
            if own.n_entering == ENTERING:
                _append_entering(fit, own)
    if own.n_entering:
        _append_entering(fit, own)
    return 0


cdef int step_by_corrector(Fit* fit, Corrector* own) except -1 nogil:
    """Set the model's end: head for the members' minimum, and drop each that meets an end."""
    cdef Face* face = &own.face
    cdef double* x = fit.model.end
    cdef double* step = face.workspace + own.capacity
    cdef double length, end, gradient
    cdef Py_ssize_t a, e, blocked
    for a in range(face.size):
        e = face.places[a]
        gradient = fit.model.gradient[e]
        own.ends[a] = face_of(x[e] if x[e] else -gradient, fit.model.limits[e])
        own.pull[a] = -(gradient + own.ends[a].lasso) / own.scale
    own.was_blocked = False
    while True:
        memcpy(step, own.pull, face.size * sizeof(double))
        solve_one(face.factor, face.size, step)
        length, blocked = 1, -1
        for a in range(face.size):
            e = face.places[a]
            end = bounded(x[e] + step[a], own.ends[a])
            if end != x[e] + step[a] and (end - x[e]) / step[a] < length:
                length, blocked = (end - x[e]) / step[a], a
        for a in range(face.size):
            e = face.places[a]
            x[e] = bounded(x[e] + (1 if a == blocked else length) * step[a], own.ends[a])
            own.pull[a] *= 1 - length
        if blocked < 0:
            return 0
        own.was_blocked = True
        _remove_member(own, blocked)
        let_signals_through(&fit.model.work, face.size * face.size)


cdef int find_equivalent_moves(Fit* fit, const Corrector* own, double* out) except -1 nogil:
    """Find moves that change the residuals as the model predicts, at the true curvatures.

    The model's gradient is balanced at its end, so they give a good dual point however old the
    factor is. A row whose curvature has since vanished is held to a short move.
    """
    cdef Fit view = _as_factored(fit, own)
    cdef vec move, limit = splat(SHORT_MOVE)
    cdef Py_ssize_t k, at
    clear(out, fit.n_outputs * fit.stride)
    multiply_moves(&view, out)
    take_curvatures(fit, False)
    for k from 0 <= k < fit.n_outputs * fit.stride by fit.stride:
        for at from k <= at < k + fit.n_rows by LANES:
            move = splat(own.scale) * load(out + at) / (load(fit.curvatures + at) + splat(1e-300))
            store(out + at, minimum(maximum(move, -limit), limit))
    return 0
