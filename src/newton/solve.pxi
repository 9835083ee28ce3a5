# Damped proximal Newton, from the start to the proof, without the GIL.

cpdef enum:
    MOST_NEWTON_STEPS = 100  # the weakest penalties take half as many
    MOST_SETBACKS = 4  # proofs that fail, and steps near the end that do not halve the decrement
    FEWEST_SWEEPS = 10  # that a step is expected to take
    MOST_SWEEPS = 300
    LARGEST_HESSIAN = 3000  # entries; its room is then 200 MB

cdef double SAFE_MOVE = 0.1  # of any score, which changes its curvature by under a quarter
cdef double FLATTENING = 0.6  # of its decrement, a step gains 0.5 on a parabola and 0.63 on exp(-z)
cdef double SPARE_COST = 30e3  # a tenth of a small call, spent on more digits than were asked for
cdef double SPARE_GAP = 1e-14  # ... until this. The last step then leaves nine
cdef double WIDEST_RANGE = 1e100  # of a column's size either way, so that no square is lost
cdef double FIRST_RADIUS = 3  # see `choose_entries`; 2.5 to 4 were as quick on texts and levels


cdef int _spread(double* out, Py_ssize_t step, Py_ssize_t count, values, double last) except -1:
    """Write one number, or each of an array's, and then `last`."""
    cdef const double* each = doubles(values, count) if isinstance(values, np.ndarray) else NULL
    cdef double value = values if each == NULL else 0
    cdef Py_ssize_t j
    for j in range(count):
        out[j * step] = value if each == NULL else each[j]
    out[count * step] = last
    return 0


cdef inline double _penalty_of(double x, double ridge, double lasso) noexcept nogil:
    return ridge / 2 * x * x + lasso * fabs(x)


@cython.final
cdef class Newton:
    """One fit. `response` is (kind of loss, targets, weights, offsets) on all the rows of X, and
    `penalty` is (ridge, lasso, lower bound, upper bound), each a number or one per column.

    It seeks an estimated `gap` within `goal` and a proven `bound` within `allowed`, as shares of
    `value` + `floor`.
    """

    cdef readonly double gap, bound
    cdef readonly bint is_proven
    cdef bint is_beaten  # the general solver must go on from here
    cdef readonly Py_ssize_t n_steps
    cdef Fit fit
    cdef Face face
    cdef Transpose X
    cdef Scratch memory, room
    cdef Py_ssize_t room_size, n_sweeps, n_setbacks
    cdef double* offsets
    cdef double goal, allowed, floor, decrement, largest_move, radius
    cdef double trial_loss, trial_penalty, spare
    cdef bint is_factored  # the room holds the last step's Hessian
    cdef double drift  # of any score, since the curvatures were taken
    cdef double travel  # a bound on all that has been added to any score

    def __cinit__(
        self, Transpose X not None, tuple response not None, Py_ssize_t n_outputs,
        tuple penalty not None, bint fit_intercept, double goal, double allowed, double floor,
    ):
        require(n_outputs > 0 and X.lines != NULL)
        cdef Fit* fit = &self.fit
        cdef Py_ssize_t stride = X.stride, width = X.width, size = n_outputs * width, j
        self.X, self.goal, self.allowed, self.floor = X, goal, allowed, floor
        fit.n_outputs, fit.width, fit.stride = n_outputs, width, stride
        fit.n_rows = whole_vectors(X.n_rows)
        fit.columns, fit.centre, fit.sizes = X.lines, X.centre, X.sizes
        self.memory = new_scratch((5 + 4 * n_outputs) * stride + 4 * width + 10 * size)
        cdef double* room = self.memory.data
        clear(room, (5 + 4 * n_outputs) * stride)
        fit.targets, fit.weights = take(&room, stride), take(&room, stride)
        fit.coupling, fit.mean_moves = take(&room, stride), take(&room, stride)
        self.offsets, stride = take(&room, stride), n_outputs * stride
        fit.scores, fit.residuals = take(&room, stride), take(&room, stride)
        fit.curvatures, fit.moves = take(&room, stride), take(&room, stride)
        fit.ridges, fit.limits = take(&room, width), <Limits*>take(&room, 3 * width)
        fit.coef, fit.slopes, fit.extras = take(&room, size), take(&room, size), take(&room, size)
        fit.model.gradient, fit.model.start = take(&room, size), take(&room, size)
        fit.model.end, fit.model.limits = take(&room, size), <Limits*>take(&room, 3 * size)
        fit.entries = <Place*>room
        cdef double reach = INFINITY if fit_intercept else 0
        _spread(fit.ridges, 1, width - 1, penalty[0], 0)
        _spread(&fit.limits.lasso, 3, width - 1, penalty[1], 0)
        _spread(&fit.limits.lower, 3, width - 1, penalty[2], -reach)
        _spread(&fit.limits.upper, 3, width - 1, penalty[3], reach)
        fit.is_smooth = True
        for j in range(width - 1):
            fit.is_smooth &= not fit.limits[j].lasso and fit.limits[j].lower == -INFINITY
            fit.is_smooth &= fit.limits[j].upper == INFINITY
            if fit.sizes[j] and not 1 / WIDEST_RANGE < fit.sizes[j] < WIDEST_RANGE:
                self.is_beaten = True
        self._read_rows(response[0], response[1], response[2], response[3])

    cdef int _read_rows(
        self, Loss kind, cnp.ndarray targets, cnp.ndarray weights, cnp.ndarray offsets
    ) except -1:
        cdef Fit* fit = &self.fit
        fit.has_shares = kind == BINOMIAL
        require(targets is not None and (kind == CROSS_ENTROPY or fit.has_shares))
        cdef Py_ssize_t count = cnp.PyArray_SIZE(targets), n_kept = 0, i
        cdef void* y = elements(targets, cnp.NPY_FLOAT64 if fit.has_shares else cnp.NPY_INT32, 0, 0)
        cdef const double* s = doubles(weights, count)
        cdef const double* known = doubles(offsets, count)
        for i in range(count):
            if s == NULL or s[i]:
                require(n_kept < self.X.n_rows)
                fit.targets[n_kept] = (<double*>y)[i] if fit.has_shares else (<int32_t*>y)[i]
                fit.weights[n_kept] = 1 if s == NULL else s[i]
                fit.coupling[n_kept] = 1 / fit.weights[n_kept] if fit.n_outputs > 1 else 0
                self.offsets[n_kept] = 0 if known == NULL else known[i]
                n_kept += 1
        return 0

    @property
    def value(self):
        """The objective."""
        return self.fit.loss + self.fit.penalty

    def begin(self, cnp.ndarray start not None, bint is_centred):
        """Go to some parameters, whose intercepts may be those of the centred columns."""
        cdef Fit* fit = &self.fit
        cdef Py_ssize_t count = fit.n_outputs, last = fit.width - 1, k, j
        cdef const double* given = doubles(start, count * fit.width)
        cdef double* coef
        with nogil:
            clear(fit.scores, count * fit.stride)
            memcpy(fit.scores, self.offsets, fit.stride * sizeof(double))
            self.travel = fit.penalty = 0
            for k in range(count):
                coef = fit.coef + k * fit.width
                for j in range(fit.width):
                    coef[j] = bounded(given[j * count + k], fit.limits[j])
                coef[last] += 0 if is_centred else dot(coef, fit.centre, last)
                for j in range(fit.width):
                    add_column(fit.scores + k * fit.stride, coef[j], fit.columns[j])
                    fit.penalty += _penalty_of(coef[j], fit.ridges[j], fit.limits[j].lasso)
                    self.travel += fit.sizes[j] * fabs(coef[j])
            fit.loss = evaluate_rows(fit, 0)
        self.gap = self.bound = self.decrement = self.drift = INFINITY
        self.radius, self.spare = FIRST_RADIUS, SPARE_COST

    def parameters(self):
        """Return them for the columns as they were given."""
        cdef const Fit* fit = &self.fit
        cdef Py_ssize_t count = fit.n_outputs, last = fit.width - 1, k, j
        table = np.empty((fit.width, count))
        cdef double* out = writable_doubles(table, 0)
        for k in range(count):
            for j in range(fit.width):
                out[j * count + k] = fit.coef[k * fit.width + j]
            out[last * count + k] -= dot(fit.coef + k * fit.width, fit.centre, last)
        for j in range(fit.width):
            if is_shiftable(fit, j):
                _subtract_mean(out + j * count, count)
        return table

    def hessian(self):
        """Return a smooth fit's last Hessian of the loss, as the fields of `Full`, or None."""
        cdef const Fit* fit = &self.fit
        if not (fit.is_smooth and self.is_factored):
            return None
        cdef Py_ssize_t size = fit.model.size, e
        triangle, centre = np.empty(size * (size + 1) // 2), np.empty(fit.width - 1)
        cdef double* out = writable_doubles(triangle, 0)
        cdef double curvature = 0
        for e in range(size):
            memcpy(out, self.room.data + e * (size + 1), (size - e) * sizeof(double))
            out[0] = self.room.data[size * size + e]
            curvature += out[0] if fit.entries[e].column == fit.width - 1 else 0
            out += size - e
        memcpy(writable_doubles(centre, 0), fit.centre, (fit.width - 1) * sizeof(double))
        return triangle, centre, curvature / min(fit.n_outputs, 2)

    def advance(self, Py_ssize_t n_steps):
        """Take steps until so many have been taken in all, or it is proven or beaten."""
        with nogil:
            if self.gap == INFINITY and not self.is_beaten:
                self._propose()
            while not (self.is_proven or self.is_beaten) and self.n_steps < n_steps:
                if self.n_steps == MOST_NEWTON_STEPS or not self._search():
                    self.is_beaten = True
                else:
                    self.n_steps += 1
                    self._propose()

    cdef int _make_room(self, Py_ssize_t size) except -1 nogil:
        if size > self.room_size:
            with gil:
                self.room = None
                self.room, self.room_size = new_scratch(size), size
        return 0

    cdef int _solve_model(self) except -1 nogil:
        """Rent sweeps until the Hessian would be cheaper."""
        cdef Fit* fit = &self.fit
        cdef double value = fit.loss + fit.penalty, price = hessian_cost(fit) / sweep_cost(fit)
        cdef bint is_fresh = not (fit.is_smooth and self.is_factored and self.drift <= SAFE_MOVE)
        if is_fresh:
            take_curvatures(fit)
            self.drift = 0
        price = price if fit.model.size <= LARGEST_HESSIAN else INFINITY
        self.is_factored = price <= max(self.n_sweeps, FEWEST_SWEEPS)
        if self.is_factored:
            self._make_room(hessian_room(fit.model.size))
            return step_by_hessian(fit, self.room.data, &self.face, is_fresh,
                                   1e-2 if self.decrement > 1e-4 * value else 1e-4)
        self._make_room(descent_room(fit))
        self.face.pivot, price = 0, min(price + 1, MOST_SWEEPS)
        self.n_sweeps = step_by_descent(
            fit, self.room.data, <Py_ssize_t>price, self.goal, self.allowed / 2
        )
        return 0

    cdef int _propose(self) except -1 nogil:
        """Find the next step. If it proves the optimum, take it too, since it costs little more."""
        cdef Fit* fit = &self.fit
        cdef double value = fit.loss + fit.penalty, last = self.decrement
        find_slopes(fit)
        cdef double steepest = largest_of(fit.slopes, fit.n_outputs * fit.width)
        if not 0 < value + steepest + self.travel < INFINITY:
            self.gap, self.is_beaten = 1, True
            return 0
        choose_entries(fit, self.radius)
        self._solve_model()
        self.largest_move, self.decrement = find_moves(fit), linear_fall(&fit.model, fit.model.end)
        self.gap = min(value, fabs(self.decrement) / 2) / (value + self.floor)
        cdef double enough = self.allowed * (value + self.floor), gap
        if self.gap <= self.goal and self.largest_move <= SHORT_MOVE and self.drift <= SAFE_MOVE:
            self.spare -= sweep_cost(fit) + (0 if fit.is_smooth else hessian_cost(fit))
            if self.spare > 0 and self.gap > SPARE_GAP and 0 < self.decrement < last / 2:
                return 0
            gap = duality_gap(fit, self.drift, &self.face, enough) + self._rounding_error()
            if gap <= enough:
                self._search()
                self.bound, self.is_proven = gap / (fit.loss + fit.penalty + self.floor), True
                return 0
            self.n_setbacks += 1
        elif self.gap <= 1e-8 and not self.decrement < last / 2:
            self.n_setbacks += 1
        if self.n_setbacks == MOST_SETBACKS or not self.decrement + self.largest_move < INFINITY:
            self.is_beaten = True
        elif fit.is_smooth and self.is_factored and not self.face.pivot > PIVOT_FLOOR:
            self.is_beaten = True
        return 0

    cdef double _rounding_error(self) noexcept nogil:
        """Bound what the objective loses to rounding in the scores, and in `parameters`."""
        cdef const Fit* fit = &self.fit
        cdef double shift = 0
        cdef Py_ssize_t k, j
        for k in range(fit.n_outputs):
            for j in range(fit.width):
                shift += 4 * EPSILON * fabs(fit.centre[j] * fit.coef[k * fit.width + j])
        return fit.loss * (EPSILON * self.travel + shift * shift)

    cdef double _fall_at(self, double length) noexcept nogil:
        cdef Fit* fit = &self.fit
        cdef double penalty = 0, x, ridge, lasso
        cdef Py_ssize_t e
        for e in range(fit.model.size):
            x, ridge = fit.model.start[e], fit.ridges[fit.entries[e].column]
            lasso = fit.model.limits[e].lasso
            penalty += _penalty_of(x, ridge, lasso)
            penalty -= _penalty_of(x + length * (fit.model.end[e] - x), ridge, lasso)
        self.trial_loss, self.trial_penalty = evaluate_rows(fit, length), fit.penalty - penalty
        return fit.loss - self.trial_loss + penalty

    cdef bint _search(self) noexcept nogil:
        """Move by Armijo's rule, and say whether any length lowers the objective."""
        cdef Fit* fit = &self.fit
        cdef double value = fit.loss + fit.penalty, decrement = self.decrement
        cdef double length = min(1, 10 * value / decrement), fall, further, x
        cdef Py_ssize_t e
        if not decrement > 0:
            return False
        fall = self._fall_at(length)
        # So short a step is sure to descend, even where rounding hides that.
        if self.largest_move > SAFE_MOVE or fall < -1e-13 * value:
            while not fall >= 1e-4 * length * decrement:
                if length * decrement < 1e-13 * value:
                    return False
                length *= max(0.1, min(0.5, length * decrement / 2 / (length * decrement - fall)))
                fall = self._fall_at(length)
            # On a row's exponential tail, Newton's step gains more than a parabola's, and crawls.
            if fit.is_smooth and length == 1 and fall > FLATTENING * decrement:
                further = self._fall_at(2)
                while further > fall and length < 64:
                    length, fall, further = 2 * length, further, self._fall_at(4 * length)
                self._fall_at(length)
        fit.loss, fit.penalty = self.trial_loss, self.trial_penalty
        add_scaled(fit.scores, length, fit.moves, fit.n_outputs * fit.stride)
        for e in range(fit.model.size):
            x = fit.model.end[e] - fit.model.start[e]
            self.travel += length * fabs(x) * fit.sizes[fit.entries[e].column]
            x = fit.model.end[e] if length == 1 else fit.model.start[e] + length * x
            fit.coef[fit.entries[e].output * fit.width + fit.entries[e].column] = bounded(
                x, fit.model.limits[e]
            )
        self.drift += length * self.largest_move
        if length < 1:
            self.radius = max(length * self.radius, 1)
        elif fall > FLATTENING * decrement:
            self.radius *= 2
        return True
