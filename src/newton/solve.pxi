# Damped proximal Newton, from the start to the proof, without the GIL.

cpdef enum:
    MOST_NEWTON_STEPS = 100  # the weakest penalties take half as many
    MOST_SETBACKS = 4  # proofs that fail, and steps near the end that do not halve the decrement
    FEWEST_SWEEPS = 10  # that a step is expected to take
    MOST_SWEEPS = 300
    MOST_RENT = 10 * MOST_SWEEPS  # in setbacks, if no Hessian fits. Weak L1 on levels took 700
    STEP_PRODUCTS = 10  # a small step's slopes, moves and exponentials take about as long
    PROOF_PRODUCTS = 500  # about twice what the general solver takes to start and to prove
    SPARE_PRODUCTS = 30  # that the spare digits take

cdef double SAFE_MOVE = 0.1  # of any score, which changes its curvature by under a quarter
cdef double LONG_MOVE = 1  # after a shorter one, secants are close to tangents
cdef double FLATTENING = 0.6  # of its decrement, a step gains 0.5 on a parabola and 0.63 on exp(-z)
cdef double SPARE_COST = 30e3  # a tenth of a small call, spent on more digits than were asked for
cdef double SPARE_GAP = 1e-14  # ... until this. The last step then leaves nine
cdef double FIRST_NEGLECT = 0.1  # see `keep_rows`; such rows hold about 1% of the curvature
cdef double FIRST_RADIUS = 3  # see `choose_entries`; 2.5 to 4 were as quick on texts and levels


cdef enum Method:
    BY_DESCENT
    BY_HESSIAN
    BY_GRADIENTS


cdef class Solver:
    """It seeks an estimated `gap` within `goal` and a proven bound within `allowed`, as shares of the
    objective + `floor`.
    """

    cdef readonly double gap
    cdef double excess  # over the optimum, at most
    cdef readonly bint is_proven
    cdef bint is_beaten  # the general solver must go on from here
    cdef bint is_evaluated  # where the proof has left it
    cdef readonly Py_ssize_t n_steps
    cdef Fit fit
    cdef Face face
    cdef Curved curved
    cdef Transpose X
    cdef Team team
    cdef PenaltyTable table
    cdef Penalty penalty
    cdef bint fit_intercept
    cdef Scratch memory, room, balance
    cdef Py_ssize_t n_sweeps, n_setbacks
    cdef double goal, allowed, floor, decrement, largest_move, radius
    cdef double trial_loss, trial_penalty, neglect
    cdef double spare  # what it may spend on more digits than were asked for
    cdef double budget  # what conjugate gradients may cost
    cdef double price  # of the Hessian, in sweeps or products
    cdef double rent_paid  # the sweeps of the steps that were setbacks
    cdef double left_over  # the share of the value that the last iterative solve may leave
    cdef Method method  # of the last step, whose work the room holds
    cdef double drift  # of any score, since the curvatures were taken
    cdef double travel  # a bound on all that has been added to any score

    cdef int equip(
        self, Py_ssize_t n_outputs, Py_ssize_t n_features, PenaltyTable table, bint fit_intercept,
        Team team, double goal, double allowed,
    ) except -1:
        require(n_outputs > 0 and team is not None)
        self.table, self.penalty = table, table.on(n_features, n_outputs)
        self.fit_intercept = fit_intercept
        self.team, self.goal, self.allowed = team, goal, allowed
        self.fit.n_outputs, self.fit.team = n_outputs, <void*>team
        self.memory, self.room, self.balance = no_scratch(), no_scratch(), no_scratch()
        return 0

    cdef int lay_out(self, double budget, double spare) except -1 nogil:
        """Prepare for a fit on the copy as it now is. The rows and the penalty are yet to set."""
        cdef Fit* fit = &self.fit
        if not budget:
            self.X.fill_columns()
        fit.X = self.X.X
        lay_out_fit(fit, self.memory, budget != 0)
        self.budget, self.spare, self.method, self.face.pivot = budget, spare, BY_DESCENT, 0
        self.neglect, self.left_over, self.rent_paid = FIRST_NEGLECT, 0.8 * self.allowed, 0
        if budget and SPARE_PRODUCTS * product_cost(fit) < spare:  # as a Hessian would solve
            self.neglect, self.left_over = 0, min(self.left_over, 1e-10 * SPARE_GAP)
        self.n_steps = self.n_sweeps = self.n_setbacks = self.is_proven = self.is_evaluated = 0
        self.is_beaten = not is_in_range(&fit.X)
        return 0

    cdef int start_at(self, const double* parameters, bint is_centred) except -1 nogil:
        """Their intercepts may be those of the centred columns."""
        cdef Fit* fit = &self.fit
        cdef Py_ssize_t count = fit.n_outputs, last = fit.width - 1, k, j
        cdef double* coef
        self.travel = 0
        for k in range(count):
            coef = fit.coef + k * fit.width
            for j in range(fit.width):
                coef[j] = bounded(parameters[fit.X.column_numbers[j] * count + k], fit.limits[j])
            coef[last] += 0 if is_centred else dot(coef, fit.X.centre, last)
            for j in range(fit.width):
                self.travel += fit.X.sizes[j] * fabs(coef[j])
        cdef Penalty penalty = penalty_on(fit, last)
        fit.penalty = penalty_value(&penalty, fit.coef)
        memcpy(fit.step, fit.coef, count * fit.width * sizeof(double))
        score_step(fit)
        memcpy(fit.scores, fit.moves, count * fit.stride * sizeof(double))
        add_scaled(fit.scores, 1, fit.offsets, fit.stride)
        fit.loss = evaluate_rows(fit, 0)
        self.gap = self.excess = self.decrement = self.drift = INFINITY
        self.radius, self.largest_move = FIRST_RADIUS, 0
        return 0

    cdef bint step_until(self, Py_ssize_t n_steps) except -1 nogil:
        """Take steps until so many have been taken in all. Say whether it is proven or beaten."""
        if self.gap == INFINITY and not self.is_beaten:
            self._propose()
        while not (self.is_proven or self.is_beaten) and self.n_steps < n_steps:
            if self.n_steps == MOST_NEWTON_STEPS or not self._search():
                self.is_beaten = True
            else:
                self.n_steps += 1
                self._propose()
        self.team.dismiss()
        return self.is_proven or self.is_beaten

    cdef double* room_for_hessian(self) except NULL nogil:
        self.X.fill_columns()
        self.fit.X = self.X.X
        return self.room.reserve(hessian_room(self.fit.model.size))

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
        self.price = self._choose_method()
        cdef Py_ssize_t most = <Py_ssize_t>min(self.price + 1, MOST_SWEEPS)
        if self.method == BY_HESSIAN:
            fit.n_kept = fit.X.n_rows
            return step_by_hessian(fit, self.room_for_hessian(), &self.face, is_fresh,
                                   1e-2 if self.gap > 1e-4 else 1e-4)
        self.face.pivot = 0
        cdef double price = 0 if self.method == BY_DESCENT else copying_price(fit)
        keep_rows(fit, self.neglect / (1 if self.gap > 1e-3 else 10), price / (self.n_sweeps + 2))
        if self.method == BY_DESCENT:
            self.room.reserve(descent_room(fit))
            self.n_sweeps = step_by_descent(fit, self.room.data, most, self._sweeps_for_proof(),
                                            self.goal, self.left_over)
            return 0
        self.room.reserve(curved_room(fit) + gradients_room(fit))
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
        find_gradient(fit)
        cdef double steepest = largest_of(fit.gradient, fit.n_outputs * fit.width)
        if not 0 < value + steepest + self.travel < INFINITY:
            self.gap, self.is_beaten = 1, True
            return 0
        if product_cost(fit) > SPARE_COST / 2 and self._prove_without_step():
            return 0
        self._solve_model()
        self.largest_move, self.decrement = find_moves(fit), linear_fall(&fit.model, fit.model.end)
        self.gap = min(value, fabs(self.decrement) / 2) / (value + self.floor)
        if self.largest_move > LONG_MOVE or fit.n_kept < fit.X.n_rows:
            if predict_residuals(fit) > 1.2 * self.decrement and fit.n_kept < fit.X.n_rows:
                self.neglect *= 0.2  # those left out would have held it back, as wild ones may
        cdef double foretold = self._foretold_gap()
        if foretold <= self.goal and self.largest_move <= SHORT_MOVE and self.drift <= SAFE_MOVE:
            self.spare -= self._step_cost()
            if self.spare > 0 and self.gap > SPARE_GAP and 0 < self.decrement < last / 2:
                return 0
            if self._prove():
                self.gap, self.is_evaluated = foretold, self._search()
                return 0
            self.neglect = 0
            self._count_setback()
        elif self.gap <= 1e-8 and not self.decrement < last / 2:
            self._count_setback()
        if self.n_setbacks == MOST_SETBACKS or not self.decrement + self.largest_move < INFINITY:
            self.is_beaten = True
        elif self._rounding_error() > max(self.decrement, self.allowed * (value + self.floor)):
            self.is_beaten = True
        elif fit.is_smooth and self.method == BY_HESSIAN and not self.face.pivot > PIVOT_FLOOR:
            self.is_beaten = True
        return 0

    cdef void _count_setback(self) noexcept nogil:
        """Sweeps may only be slow. Under L1 alone the general solver is slower, so they go on."""
        self.rent_paid += self.n_sweeps + STEP_PRODUCTS
        if self.method != BY_DESCENT:
            self.n_setbacks += 1
        elif self._sweeps_for_proof() == INFINITY:
            self.n_setbacks += self.rent_paid > min(self.price, MOST_RENT)
        elif self.n_sweeps >= self._sweeps_for_proof():
            self.n_setbacks = MOST_SETBACKS
        else:
            self.n_setbacks += 1

    cdef double _sweeps_for_proof(self) noexcept nogil:
        """The most worth making. With a ridge, the general solver's proof needs fewer digits."""
        if not largest_of(self.fit.ridges, self.fit.width):
            return INFINITY
        return PROOF_PRODUCTS * product_cost(&self.fit) / sweep_cost(&self.fit)

    cdef double _foretold_gap(self) noexcept nogil:
        """Count on the last step where many digits are wanted. It errs only as its Hessian does."""
        cdef double error = 2 * self.drift + self.largest_move
        if self.fit.is_smooth and self.method == BY_HESSIAN and self.gap <= SPARE_GAP:
            return self.gap * min(1, error * error)
        return self.gap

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
            balance_intercepts(fit, self.balance.reserve(balance_room(fit)))
        if largest_of(fit.moves, fit.n_outputs * fit.stride) <= SHORT_MOVE:
            self.excess = gap_after_moves(fit, self.drift, &self.face)
            self.excess += self._rounding_error()
            self.is_proven = self.excess <= self.allowed * scale
        return self.is_proven

    cdef bint _prove_without_step(self) except -1 nogil:
        """Under a strong ridge, the slopes alone may show that the goal is met."""
        cdef Fit* fit = &self.fit
        cdef double scale = fit.loss + fit.penalty + self.floor
        if not (self.budget and fit.is_smooth and gap_without_step(fit) <= self.goal * scale / 2):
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
            find_gradient(fit)
        return self.is_proven

    cdef double _rounding_error(self) noexcept nogil:
        """Bound what the objective loses to rounding in the scores, and in its export."""
        cdef const Fit* fit = &self.fit
        cdef double shift = 0
        cdef Py_ssize_t k, j
        for k in range(fit.n_outputs):
            for j in range(fit.X.n_sparse, fit.width):
                shift += 4 * DBL_EPSILON * fabs(fit.X.centre[j] * fit.coef[k * fit.width + j])
        return fit.loss * (DBL_EPSILON * self.travel + shift * shift)

    cdef double _fall_at(self, double length) except? -1 nogil:
        cdef Fit* fit = &self.fit
        cdef double penalty = 0, x, ridge, lasso
        cdef Py_ssize_t e
        for e in range(fit.model.size):
            x, ridge = fit.model.start[e], fit.ridges[fit.entries[e].column]
            lasso = fit.model.limits[e].lasso
            penalty += penalty_of(x, ridge, lasso)
            penalty -= penalty_of(x + length * (fit.model.end[e] - x), ridge, lasso)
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
