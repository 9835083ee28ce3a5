# Damped proximal Newton, from the start to the proof, without the GIL.

cpdef enum:
    MOST_NEWTON_STEPS = 100  # the weakest penalties take half as many
    MOST_SETBACKS = 4  # proofs that fail, and steps near the end that do not halve the decrement
    FEWEST_SWEEPS = 10  # that a step is expected to take
    MOST_SWEEPS = 300
    STEP_PRODUCTS = 10  # a small step's slopes, moves and exponentials take about as long
    SPARE_PRODUCTS = 30  # that the spare digits take

cdef double SAFE_MOVE = 0.1  # of any score, which changes its curvature by under a quarter
cdef double LONG_MOVE = 1  # after a shorter one, secants are close to tangents
cdef double FLATTENING = 0.6  # of its decrement, a step gains 0.5 on a parabola and 0.63 on exp(-z)
cdef double SPARE_COST = 30e3  # a tenth of a small call, spent on more digits than were asked for
cdef double SPARE_GAP = 1e-14  # ... until this. The last step then leaves nine
cdef double WIDEST_RANGE = 1e100  # of a column's size either way, so that no square is lost
cdef double FIRST_NEGLECT = 0.1  # see `keep_rows`; such rows hold about 1% of the curvature
cdef double FIRST_RADIUS = 3  # see `choose_entries`; 2.5 to 4 were as quick on texts and levels


cdef enum Method:
    BY_DESCENT
    BY_HESSIAN
    BY_GRADIENTS


cdef int _spread(double* out, Py_ssize_t step, const Copy* X, values, double last) except -1:
    """Write one number, or each of an array's, for the columns of X, and then `last`."""
    cdef Py_ssize_t count = X.width - 1, j
    cdef const double* each = doubles(values, count) if isinstance(values, np.ndarray) else NULL
    cdef double value = values if each == NULL else 0
    for j in range(count):
        out[j * step] = value if each == NULL else each[X.column_numbers[j]]
    out[count * step] = last
    return 0


cdef inline double _penalty_of(double x, double ridge, double lasso) noexcept nogil:
    return ridge / 2 * x * x + lasso * fabs(x)


cdef inline Py_ssize_t _number_of(const Fit* fit, Place entry) noexcept nogil:
    return entry.output * fit.width + fit.X.column_numbers[entry.column]


@cython.final
cdef class Newton:
    """One fit. `response` is (kind of loss, targets, weights, offsets) on all the rows of X, and
    `penalty` is (ridge, lasso, lower bound, upper bound), each a number or one per column.

    It seeks an estimated `gap` within `goal` and a proven `bound` within `allowed`, as shares of
    `value` + `floor`. Conjugate gradients may cost `budget` in all, shared among the `team`.
    """

    cdef readonly double gap
    cdef double excess  # over the optimum, at most
    cdef readonly bint is_proven
    cdef bint is_beaten  # the general solver must go on from here
    cdef readonly Py_ssize_t n_steps
    cdef Fit fit
    cdef Face face
    cdef Curved curved
    cdef Transpose X
    cdef Team team
    cdef Scratch memory, room, balance
    cdef Py_ssize_t room_size, n_sweeps, n_setbacks
    cdef double* offsets
    cdef double goal, allowed, floor, decrement, largest_move, radius
    cdef double trial_loss, trial_penalty, spare, budget, neglect
    cdef double left_over  # the share of the value that the last iterative solve may leave
    cdef Method method  # of the last step, whose work the room holds
    cdef double drift  # of any score, since the curvatures were taken
    cdef double travel  # a bound on all that has been added to any score

    def __cinit__(
        self, Transpose X not None, tuple response not None, Py_ssize_t n_outputs,
        tuple penalty not None, bint fit_intercept, Team team not None, double goal, double allowed,
        double floor, double budget,
    ):
        require(n_outputs > 0 and X.X.columns != NULL)
        cdef Fit* fit = &self.fit
        cdef Py_ssize_t stride = X.X.stride, width = X.X.width, size = n_outputs * width, j
        self.X, self.goal, self.allowed, self.floor = X, goal, allowed, floor
        self.team, self.budget = team, budget
        if not budget:
            X.fill_columns()
        fit.X, fit.n_outputs, fit.width, fit.stride = X.X, n_outputs, width, stride
        fit.n_rows, fit.team, fit.n_tasks = whole_vectors(X.X.n_rows), <void*>team, 1
        self.neglect, self.left_over = FIRST_NEGLECT, 0.8 * allowed
        if budget and SPARE_PRODUCTS * product_cost(fit) < SPARE_COST:  # as a Hessian would solve
            self.neglect, self.left_over = 0, min(self.left_over, 1e-10 * SPARE_GAP)
        while budget and fit.n_tasks < MOST_SHARES and is_worth_sharing(fit, 2 * fit.n_tasks):
            fit.n_tasks *= 2
        self.memory = new_scratch(
            (6 + 5 * n_outputs) * stride + 4 * width + (10 + fit.n_tasks) * size
        )
        cdef double* room = self.memory.data
        clear(room, (6 + 5 * n_outputs) * stride)
        fit.targets, fit.weights = take(&room, stride), take(&room, stride)
        fit.coupling, fit.kept = take(&room, stride), <int32_t*>take(&room, stride)
        fit.aims = take(&room, (n_outputs + 1) * stride)
        self.offsets, stride = take(&room, stride), n_outputs * stride
        fit.scores, fit.residuals = take(&room, stride), take(&room, stride)
        fit.curvatures, fit.moves = take(&room, stride), take(&room, stride)
        fit.ridges, fit.limits = take(&room, width), <Limits*>take(&room, 3 * width)
        fit.coef, fit.slopes, fit.extras = take(&room, size), take(&room, size), take(&room, size)
        fit.model.gradient, fit.model.start = take(&room, size), take(&room, size)
        fit.model.end, fit.model.limits = take(&room, size), <Limits*>take(&room, 3 * size)
        fit.step, fit.sums = take(&room, size), take(&room, (fit.n_tasks - 1) * size)
        fit.entries = <Place*>room
        cdef double reach = INFINITY if fit_intercept else 0
        _spread(fit.ridges, 1, &fit.X, penalty[0], 0)
        _spread(&fit.limits.lasso, 3, &fit.X, penalty[1], 0)
        _spread(&fit.limits.lower, 3, &fit.X, penalty[2], -reach)
        _spread(&fit.limits.upper, 3, &fit.X, penalty[3], reach)
        fit.is_smooth = True
        for j in range(width - 1):
            fit.is_smooth &= not fit.limits[j].lasso and is_unbounded(fit.limits[j])
            if fit.X.sizes[j] and not 1 / WIDEST_RANGE < fit.X.sizes[j] < WIDEST_RANGE:
                self.is_beaten = True
        self._read_rows(response[0], response[1], response[2], response[3])

    cdef int _read_rows(
        self, Loss kind, cnp.ndarray targets, cnp.ndarray weights, cnp.ndarray offsets
    ) except -1:
        cdef Fit* fit = &self.fit
        fit.has_shares = kind == BINOMIAL
        require(targets is not None and (kind == CROSS_ENTROPY or fit.has_shares))
        cdef Py_ssize_t count = self.X.n_given, place, i
        cdef int dtype = cnp.NPY_FLOAT64 if fit.has_shares else cnp.NPY_INT32
        cdef void* y = elements(targets, dtype, count, False)
        cdef const double* s = doubles(weights, count)
        cdef const double* known = doubles(offsets, count)
        for place in range(fit.X.n_rows):
            i = fit.X.row_numbers[place]
            fit.targets[place] = (<double*>y)[i] if fit.has_shares else (<int32_t*>y)[i]
            fit.weights[place] = 1 if s == NULL else s[i]
            self.offsets[place] = 0 if known == NULL else known[i]
        return 0

    @property
    def value(self):
        """The objective."""
        return self.fit.loss + self.fit.penalty

    @property
    def bound(self):
        """What is proven."""
        return self.excess / (self.value + self.floor) if self.is_proven else INFINITY

    def begin(self, cnp.ndarray start not None, bint is_centred):
        """Go to some parameters, whose intercepts may be those of the centred columns."""
        cdef Fit* fit = &self.fit
        cdef Py_ssize_t count = fit.n_outputs, last = fit.width - 1, k, j
        cdef const double* given = doubles(start, count * fit.width)
        cdef double* coef
        with nogil:
            self.travel = fit.penalty = 0
            for k in range(count):
                coef = fit.coef + k * fit.width
                for j in range(fit.width):
                    coef[j] = bounded(given[fit.X.column_numbers[j] * count + k], fit.limits[j])
                coef[last] += 0 if is_centred else dot(coef, fit.X.centre, last)
                for j in range(fit.width):
                    fit.penalty += _penalty_of(coef[j], fit.ridges[j], fit.limits[j].lasso)
                    self.travel += fit.X.sizes[j] * fabs(coef[j])
            memcpy(fit.step, fit.coef, count * fit.width * sizeof(double))
            score_step(fit)
            memcpy(fit.scores, fit.moves, count * fit.stride * sizeof(double))
            add_scaled(fit.scores, 1, self.offsets, fit.stride)
            fit.loss = evaluate_rows(fit, 0)
        self.gap = self.excess = self.decrement = self.drift = INFINITY
        self.radius, self.spare, self.largest_move = FIRST_RADIUS, SPARE_COST, 0

    def parameters(self):
        """Return them for the columns as they were given."""
        cdef const Fit* fit = &self.fit
        cdef Py_ssize_t count = fit.n_outputs, last = fit.width - 1, k, j
        table = np.empty((fit.width, count))
        cdef double* out = writable_doubles(table, 0)
        for k in range(count):
            for j in range(fit.width):
                out[fit.X.column_numbers[j] * count + k] = fit.coef[k * fit.width + j]
            out[last * count + k] -= dot(fit.coef + k * fit.width, fit.X.centre, last)
        for j in range(fit.width):
            if is_shiftable(fit, j):
                _subtract_mean(out + fit.X.column_numbers[j] * count, count)
        return table

    def hessian(self):
        """End a smooth fit with the loss's last Hessian, as the fields of `Full`."""
        cdef Fit* fit = &self.fit
        cdef Py_ssize_t size = fit.model.size, e, other, a, b
        require(fit.is_smooth and self.is_proven)
        if self.method != BY_HESSIAN:
            self.method = BY_HESSIAN
            self._make_room_for_hessian()
            sum_hessian(fit, self.room.data)
        triangle = np.empty(size * (size + 1) // 2)
        cdef double* out = writable_doubles(triangle, 0)
        cdef const double* hessian = self.room.data
        cdef double curvature = 0
        for e in range(size):
            for other in range(e, size):
                a, b = _number_of(fit, fit.entries[e]), _number_of(fit, fit.entries[other])
                a, b = min(a, b), max(a, b)
                out[a * size - a * (a + 1) // 2 + b] = hessian[
                    e * size + other if a != b else size * size + e
                ]
            curvature += hessian[size * size + e] if fit.entries[e].column == fit.width - 1 else 0
        return triangle, self._by_column(fit.X.centre, 1)[:, 0], curvature / min(fit.n_outputs, 2)

    def moments(self):
        """End a fit with the loss's last centred diagonal, as the fields of `Moments`."""
        cdef Fit* fit = &self.fit
        cdef Py_ssize_t count = fit.n_outputs, k
        require(self.is_proven)
        if self.method != BY_GRADIENTS:
            self.method = BY_GRADIENTS
            self._make_room(curved_room(fit))
            lay_out_curved(&self.curved, fit, self.room.data)
            keep_rows(fit, 0, 0)
        if self.curved.age > SHORT_MOVE:
            take_curved_rows(&self.curved, True)
            self.team.dismiss()
        totals = [self.curved.scatters[(k + 1) * fit.width - 1] for k in range(count)]
        means = self._by_column(self.curved.means, count) + self._by_column(fit.X.centre, 1)
        return np.array(totals), means, self._by_column(self.curved.scatters, count)

    cdef _by_column(self, const double* values, Py_ssize_t count):
        """Return so many lines as a table with a row per column of X."""
        cdef Py_ssize_t width = self.fit.width, k, j
        table = np.empty((width - 1, count))
        cdef double* out = writable_doubles(table, 0)
        for k in range(count):
            for j in range(width - 1):
                out[self.fit.X.column_numbers[j] * count + k] = values[k * width + j]
        return table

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
            self.team.dismiss()

    cdef int _make_room(self, Py_ssize_t size) except -1 nogil:
        if size > self.room_size:
            with gil:
                self.room = None
                self.room, self.room_size = new_scratch(size), size
        return 0

    cdef int _make_room_for_hessian(self) except -1 nogil:
        if not self.fit.X.has_columns:
            with gil:
                self.X.fill_columns()
            self.fit.X = self.X.X
        return self._make_room(hessian_room(self.fit.model.size))

    cdef double _choose_method(self) noexcept nogil:
        """Rent sweeps until the Hessian would be cheaper. Return its price in them."""
        cdef Fit* fit = &self.fit
        cdef double price = hessian_price(fit, fit.n_outputs * fit.width, product_cost(fit))
        cdef double rent = max(self.n_sweeps, FEWEST_SWEEPS)
        cdef bint is_dear = price > rent and price * product_cost(fit) > SPARE_COST
        self.method = BY_GRADIENTS if self.budget and is_dear else BY_HESSIAN
        if fit.is_smooth or self.method == BY_GRADIENTS:
            choose_all(fit)
        else:
            choose_entries(fit, self.radius)
        if not self.budget:
            price = hessian_price(fit, fit.model.size, sweep_cost(fit))
            self.method = BY_DESCENT if price > rent else BY_HESSIAN
        return price

    cdef int _solve_model(self) except -1 nogil:
        cdef Fit* fit = &self.fit
        cdef Method last = self.method
        cdef bint is_fresh = not (fit.is_smooth and last == BY_HESSIAN and self.drift <= SAFE_MOVE)
        if is_fresh:
            take_curvatures(fit, self.largest_move > LONG_MOVE)
            self.drift = INFINITY if fit.has_secants else 0
        cdef Py_ssize_t most = <Py_ssize_t>min(self._choose_method() + 1, MOST_SWEEPS)
        if self.method == BY_HESSIAN:
            self._make_room_for_hessian()
            fit.n_kept = fit.X.n_rows
            return step_by_hessian(fit, self.room.data, &self.face, is_fresh,
                                   1e-2 if self.gap > 1e-4 else 1e-4)
        self.face.pivot = 0
        cdef double price = 0 if self.method == BY_DESCENT else copying_price(fit)
        keep_rows(fit, self.neglect / (1 if self.gap > 1e-3 else 10), price / (self.n_sweeps + 2))
        if self.method == BY_DESCENT:
            self._make_room(descent_room(fit))
            self.n_sweeps = step_by_descent(fit, self.room.data, most, self.goal, self.left_over)
            return 0
        self._make_room(curved_room(fit) + gradients_room(fit))
        if last != BY_GRADIENTS:
            lay_out_curved(&self.curved, fit, self.room.data)
        self.n_sweeps = step_by_gradients(&self.curved, self.room.data + curved_room(fit), most,
                                          self.goal, self.left_over)
        self.budget -= self.n_sweeps * product_cost(fit) * fit.n_kept / fit.X.n_rows
        self.is_beaten = not self.budget > 0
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
        if product_cost(fit) > SPARE_COST / 2 and self._prove_without_step():
            return 0
        self._solve_model()
        self.largest_move, self.decrement = find_moves(fit), linear_fall(&fit.model, fit.model.end)
        self.gap = min(value, fabs(self.decrement) / 2) / (value + self.floor)
        if self.largest_move > LONG_MOVE or fit.n_kept < fit.X.n_rows:
            if take_aims(fit) > 1.2 * self.decrement and fit.n_kept < fit.X.n_rows:
                self.neglect *= 0.2  # those left out would have held it back, as wild ones may
        if self.gap <= self.goal and self.largest_move <= SHORT_MOVE and self.drift <= SAFE_MOVE:
            self.spare -= self._step_cost()
            if self.spare > 0 and self.gap > SPARE_GAP and 0 < self.decrement < last / 2:
                return 0
            if self._prove():
                self._search()
                return 0
            self.n_setbacks, self.neglect = self.n_setbacks + 1, 0
        elif self.gap <= 1e-8 and not self.decrement < last / 2:
            self.n_setbacks += 1
        if self.n_setbacks == MOST_SETBACKS or not self.decrement + self.largest_move < INFINITY:
            self.is_beaten = True
        elif self._rounding_error() > max(self.decrement, self.allowed * (value + self.floor)):
            self.is_beaten = True
        elif fit.is_smooth and self.method == BY_HESSIAN and not self.face.pivot > PIVOT_FLOOR:
            self.is_beaten = True
        return 0

    cdef double _step_cost(self) noexcept nogil:
        """Of one more like the last, near the end."""
        cdef const Fit* fit = &self.fit
        cdef double n_products = STEP_PRODUCTS + self.n_sweeps * (self.method != BY_HESSIAN)
        cdef double hessian = 0 if fit.is_smooth else hessian_cost(fit, fit.model.size)
        return n_products * product_cost(fit) + hessian

    cdef bint _prove(self) except -1 nogil:
        """Seek the proof at the probabilities that the moves foretell."""
        cdef Fit* fit = &self.fit
        cdef double scale = fit.loss + fit.penalty + self.floor
        if not self.face.pivot and is_unbounded(fit.limits[fit.width - 1]):
            with gil:
                self.balance = new_scratch(balance_room(fit))
            balance_intercepts(fit, self.balance.data)
        if largest_of(fit.moves, fit.n_outputs * fit.stride) <= SHORT_MOVE:
            self.excess = duality_gap(fit, self.drift, &self.face, self.allowed * scale)
            self.excess += self._rounding_error()
            self.is_proven = self.excess <= self.allowed * scale
        return self.is_proven

    cdef bint _prove_without_step(self) except -1 nogil:
        """Under a strong ridge, the slopes alone may show that the goal is met."""
        cdef Fit* fit = &self.fit
        cdef double scale = fit.loss + fit.penalty + self.floor
        if not (self.budget and fit.is_smooth and gap_by_ridge(fit) <= self.goal * scale / 2):
            return False
        choose_all(fit)
        take_curvatures(fit, False)
        clear(fit.moves, fit.n_outputs * fit.stride)
        self.drift = self.face.pivot = 0
        self.is_proven = self._prove() and self.excess <= self.goal * scale
        if self.is_proven:
            self.gap = self.excess / scale
        else:
            self.drift = INFINITY
            evaluate_rows(fit, 0)
            find_slopes(fit)
        return self.is_proven

    cdef double _rounding_error(self) noexcept nogil:
        """Bound what the objective loses to rounding in the scores, and in `parameters`."""
        cdef const Fit* fit = &self.fit
        cdef double shift = 0
        cdef Py_ssize_t k, j
        for k in range(fit.n_outputs):
            for j in range(fit.X.n_sparse, fit.width):
                shift += 4 * EPSILON * fabs(fit.X.centre[j] * fit.coef[k * fit.width + j])
        return fit.loss * (EPSILON * self.travel + shift * shift)

    cdef double _fall_at(self, double length) except? -1 nogil:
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

    cdef bint _search(self) except -1 nogil:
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
            self.travel += length * fabs(x) * fit.X.sizes[fit.entries[e].column]
            x = fit.model.end[e] if length == 1 else fit.model.start[e] + length * x
            fit.coef[fit.entries[e].output * fit.width + fit.entries[e].column] = bounded(
                x, fit.model.limits[e]
            )
        self.drift += length * self.largest_move
        self.curved.age += length * self.largest_move
        if length < 1:
            self.radius = max(length * self.radius, 1)
        elif fall > FLATTENING * decrement:
            self.radius *= 2
        return True
