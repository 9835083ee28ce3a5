# Proximal Newton steps on a copy of X's columns, which the loop takes without the GIL.

cpdef enum:
    MOST_NEWTON_STEPS = 100  # the weakest penalties take half as many
    MOST_SETBACKS = 4  # proofs that fail, and steps near the end that do not halve the decrement
    FEWEST_SWEEPS = 10  # that a step is expected to take
    MOST_SWEEPS = 300
    MOST_RENT = 10 * MOST_SWEEPS  # in setbacks, if no Hessian fits. Weak L1 on levels took 700
    STEP_PRODUCTS = 10  # a small step's gradient, moves and exponentials take about as long
    PROOF_PRODUCTS = 500  # about twice what the general solver takes to start and to prove
    SPARE_PRODUCTS = 30  # that the spare digits take

cdef double SAFE_MOVE = 0.1  # of any score, which changes its curvature by under a quarter
cdef double LONG_MOVE = 1  # after a shorter one, secants are close to tangents
cdef double LOSS_NOISE = 1e-13  # of a value, which is a sum of rows' own roundings
cdef double SPARE_COST = 30e3  # a tenth of a small call, spent on more digits than were asked for
cdef double FIRST_NEGLECT = 0.1  # see `keep_rows`; such rows hold about 1% of the curvature
cdef double FIRST_RADIUS = 3  # see `choose_entries`; 2.5 to 4 were as quick on texts and levels


cdef enum Method:
    BY_DESCENT
    BY_HESSIAN
    BY_CG


cdef class Newton(Loop):
    """It never escalates. Where it stalls, the general solver goes on."""

    cdef Fit fit
    cdef Face face
    cdef Curved curved
    cdef Transpose X
    cdef Team team
    cdef PenaltyTable table
    cdef Penalty penalty
    cdef bint fit_intercept
    cdef Scratch memory, workspace, balance
    cdef Py_ssize_t n_sweeps, n_setbacks
    cdef double largest_move, radius, neglect
    cdef double trial_length, trial_loss, trial_penalty  # of the latest
    cdef bint is_evaluated  # the residuals are the iterate's
    cdef double excess  # over the optimum, at most, if the proposal has been proven
    cdef double budget  # what conjugate gradients may cost
    cdef double price  # of the Hessian, in sweeps or products
    cdef double rent_paid  # the sweeps of the steps that were setbacks
    cdef double left_over  # the share of the value that the last iterative solve may leave
    cdef Method method  # of the last step, whose work the workspace holds
    cdef double drift  # of any score, since the curvatures were taken
    cdef bint is_inherited  # the factor is an earlier fit's, and serves the first step
    cdef double travel  # a bound on all that has been added to any score

    cdef int equip(
        self, Py_ssize_t n_outputs, Py_ssize_t n_features, PenaltyTable table, bint fit_intercept,
        Team team, double goal, double allowed,
    ) except -1:
        require(n_outputs > 0 and team is not None)
        self.table, self.penalty = table, table.on(n_features, n_outputs)
        self.fit_intercept = fit_intercept
        self.team, self.goal, self.allowed = team, goal, allowed
        self.takes_last_step = True  # it costs little more than its proof did
        self.fit.n_outputs, self.fit.team = n_outputs, <void*>team
        self.memory, self.workspace, self.balance = no_scratch(), no_scratch(), no_scratch()
        return 0

    cdef int lay_out(self, double budget, double spare) except -1 nogil:
        """Prepare for a fit on the copy as it now is. The rows and the penalty are yet to set."""
        self.fit.X = self.X.X
        if not budget:
            self.fill_columns()
        lay_out_fit(&self.fit, self.memory)
        self.reset(budget, spare)
        return 0

    cdef int fill_columns(self) except -1 nogil:
        self.X.fill_columns()
        self.fit.X = self.X.X
        return 0

    cdef void reset(self, double budget, double spare) noexcept nogil:
        """Forget the steps so far."""
        cdef const Fit* fit = &self.fit
        self.budget, self.spare, self.method, self.face.pivot = budget, spare, BY_DESCENT, 0
        self.neglect, self.left_over, self.rent_paid = FIRST_NEGLECT, 0.8 * self.allowed, 0
        if budget and SPARE_PRODUCTS * product_cost(fit) < spare:  # as a Hessian would solve
            self.neglect, self.left_over = 0, min(self.left_over, 1e-10 * SPARE_GAP)
        self.n_steps = self.n_sweeps = self.n_setbacks = self.is_inherited = 0
        self.radius, self.largest_move, self.drift = FIRST_RADIUS, 0, INFINITY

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
        choose_all(fit)
        clear(fit.model.start, fit.model.size)
        find_moves(fit)
        memcpy(fit.scores, fit.moves, count * fit.stride * sizeof(double))
        add_scaled(fit.scores, 1, fit.offsets, fit.stride)
        fit.loss, self.is_evaluated = evaluate_rows(fit, 0), True
        return 0

    cdef int solve(self, Py_ssize_t max_steps) except -1 nogil:
        """Run the loop from the start, and return its Status."""
        if not is_in_range(&self.fit):
            return STALLED
        return self.descend(min(max_steps, <Py_ssize_t>MOST_NEWTON_STEPS))

    cdef int evaluate_iterate(self) except -1 nogil:
        if not self.is_evaluated:
            evaluate_rows(&self.fit, 0)
            self.is_evaluated = True
        return 0

    cdef double* reserve_hessian(self) except NULL nogil:
        self.fill_columns()
        return self.workspace.reserve(hessian_workspace(self.fit.model.size))

    cdef double _choose_method(self) noexcept nogil:
        """Rent sweeps until the Hessian would be cheaper. Return its price in them."""
        cdef Fit* fit = &self.fit
        cdef double price = hessian_price(fit, fit.n_outputs * fit.width, product_cost(fit))
        cdef double rent = max(self.n_sweeps, FEWEST_SWEEPS)
        cdef bint is_dear = price > rent and price * product_cost(fit) > SPARE_COST
        self.method = BY_CG if self.budget and is_dear else BY_HESSIAN
        if fit.is_smooth or self.method == BY_CG:
            choose_all(fit)
        else:
            choose_entries(fit, self.radius, NEAR_KINK)
        if not self.budget:
            price = hessian_price(fit, fit.model.size, sweep_cost(fit))
            self.method = BY_DESCENT if price > rent else BY_HESSIAN
        return price

    cdef int _solve_model(self) except -1 nogil:
        cdef Fit* fit = &self.fit
        cdef Method last = self.method
        cdef bint is_fresh = not (fit.is_smooth and last == BY_HESSIAN and self.drift <= SAFE_MOVE)
        is_fresh, self.is_inherited = is_fresh and not self.is_inherited, False
        if is_fresh:
            take_curvatures(fit, self.largest_move > LONG_MOVE)
            self.drift = INFINITY if fit.has_secants else 0
        self.price = self._choose_method()
        cdef Py_ssize_t most = <Py_ssize_t>min(self.price + 1, MOST_SWEEPS)
        if self.method == BY_HESSIAN:
            fit.n_kept = fit.X.n_rows
            return step_by_hessian(fit, self.reserve_hessian(), &self.face, is_fresh,
                                   1e-2 if self.gap > 1e-4 else 1e-4)
        self.face.pivot = 0
        cdef double price = 0 if self.method == BY_DESCENT else copying_price(fit)
        keep_rows(fit, self.neglect / (1 if self.gap > 1e-3 else 10), price / (self.n_sweeps + 2))
        if self.method == BY_DESCENT:
            self.workspace.reserve(descent_workspace(fit))
            self.n_sweeps = step_by_descent(fit, self.workspace.data, most,
                                            self._sweeps_for_proof(), self.goal, self.left_over)
            return 0
        self.workspace.reserve(curved_workspace(fit) + cg_workspace(fit))
        if last != BY_CG:
            lay_out_curved(&self.curved, fit, self.workspace.data)
        self.n_sweeps = step_by_cg(&self.curved, self.workspace.data + curved_workspace(fit), most,
                                   self.goal, self.left_over)
        self.budget -= self.n_sweeps * product_cost(fit) * fit.n_kept / fit.X.n_rows
        if not self.budget > 0:
            self.proposal.longest = 0
        return 0

    cdef int propose(self) except -1 nogil:
        cdef Fit* fit = &self.fit
        cdef Proposal* proposal = &self.proposal
        cdef double value = fit.loss + fit.penalty
        proposal[0] = Proposal(value, value, INFINITY, 0, INFINITY, 1, False, fit.is_smooth)
        self.excess = INFINITY
        find_gradient(fit)
        cdef double steepest = largest_of(fit.gradient, fit.n_outputs * fit.width)
        if not 0 < value + steepest + self.travel < INFINITY:
            proposal.longest = 0
        elif product_cost(fit) > SPARE_COST / 2 and self._prove_without_step():
            proposal.decrement, proposal.longest, proposal.may_end = 2 * self.excess, 0, True
        else:
            self._solve_model()
            self._measure_step()
            if self._should_hand_over():
                proposal.longest = 0
        return 0

    cdef int _measure_step(self) except -1 nogil:
        """Find what the model's step does to the scores, and complete the proposal."""
        cdef Fit* fit = &self.fit
        cdef Proposal* proposal = &self.proposal
        self.largest_move = find_moves(fit)
        proposal.decrement = linear_fall(&fit.model, fit.model.end)
        cdef bint has_left_out = fit.n_kept < fit.X.n_rows
        if self.largest_move > LONG_MOVE or has_left_out:
            if predict_residuals(fit) > 1.2 * proposal.decrement and has_left_out:
                self.neglect *= 0.2  # those rows would have held it back, as wild ones may
        if self.largest_move <= SAFE_MOVE:  # it is sure to descend, even where rounding hides that
            proposal.noise = LOSS_NOISE
        cdef double gap = self.estimate(proposal.size, proposal.decrement)
        cdef double error = 2 * self.drift + self.largest_move  # of a Hessian, and so of its step
        if fit.is_smooth and self.method == BY_HESSIAN and gap <= SPARE_GAP:
            proposal.share_left = min(1, error * error)
        cdef bint is_short = self.largest_move <= SHORT_MOVE and self.drift <= SAFE_MOVE
        proposal.may_end = is_short and gap * proposal.share_left <= self.goal
        if gap <= STALLED_GAP and not proposal.may_end:
            if not proposal.decrement < self.lowest_decrement / 2:
                self._count_setback()
        return 0

    cdef bint _should_hand_over(self) noexcept nogil:
        """Say whether the general solver would now be the quicker, or the surer."""
        cdef double decrement = self.proposal.decrement, scale = self.proposal.size + self.floor
        if self.n_setbacks >= MOST_SETBACKS or not decrement + self.largest_move < INFINITY:
            return True
        if self.rounding_error() > max(decrement, self.allowed * scale):
            return True
        cdef bint is_factored = self.fit.is_smooth and self.method == BY_HESSIAN
        return is_factored and not self.face.pivot > PIVOT_FLOOR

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

    cdef double step_cost(self) noexcept nogil:
        cdef const Fit* fit = &self.fit
        cdef double n_products = STEP_PRODUCTS + self.n_sweeps * (self.method != BY_HESSIAN)
        cdef double hessian = 0 if fit.is_smooth else hessian_cost(fit, fit.model.size)
        return n_products * product_cost(fit) + hessian

    cdef double _gap_at_prediction(self) except? -1 nogil:
        """Return the duality gap at the residuals that the moves predict."""
        cdef Fit* fit = &self.fit
        self.evaluate_iterate()
        if not self.face.pivot and is_unbounded(fit.limits[fit.width - 1]):
            balance_intercepts(fit, self.balance.reserve(balance_workspace(fit)))
        if not largest_of(fit.moves, fit.n_outputs * fit.stride) <= SHORT_MOVE:
            return INFINITY
        self.is_evaluated = False
        return gap_after_moves(fit, self.drift, &self.face, 0, NULL) + self.rounding_error()

    cdef double certify(self, double enough, bint is_last) except? -1 nogil:
        if self.excess == INFINITY:
            self.excess = self._gap_at_prediction()
        if not self.excess <= enough:
            self.neglect, self.proposal.may_end = 0, False
            self._count_setback()
            if self._should_hand_over():
                self.proposal.longest = 0
        return self.excess

    cdef bint _prove_without_step(self) except -1 nogil:
        """Under a strong ridge, the gradient alone may show that the goal is met."""
        cdef Fit* fit = &self.fit
        cdef double enough = self.goal * (self.proposal.size + self.floor)
        if not (self.budget and fit.is_smooth and gap_without_step(fit) <= enough / 2):
            return False
        choose_all(fit)
        take_curvatures(fit, False)
        clear(fit.moves, fit.n_outputs * fit.stride)
        self.drift = self.face.pivot = 0
        self.excess = self._gap_at_prediction()
        if self.excess < enough:
            return True
        self.excess = self.drift = INFINITY
        self.evaluate_iterate()
        find_gradient(fit)
        return False

    cdef double rounding_error(self) noexcept nogil:
        """Bound what the objective loses to rounding in the scores, and in its export."""
        cdef const Fit* fit = &self.fit
        cdef double shift = 0
        cdef Py_ssize_t k, j
        for k in range(fit.n_outputs):
            for j in range(fit.X.n_sparse, fit.width):
                shift += 4 * DBL_EPSILON * fabs(fit.X.centre[j] * fit.coef[k * fit.width + j])
        return fit.loss * (DBL_EPSILON * self.travel + shift * shift)

    cdef double decrease_at(self, double length) except? -1 nogil:
        cdef Fit* fit = &self.fit
        cdef double penalty = 0, x, ridge, lasso
        cdef Py_ssize_t e
        for e in range(fit.model.size):
            x, ridge = fit.model.start[e], fit.ridges[fit.entries[e].column]
            lasso = fit.model.limits[e].lasso
            penalty += penalty_of(x, ridge, lasso)
            penalty -= penalty_of(x + length * (fit.model.end[e] - x), ridge, lasso)
        self.trial_loss, self.trial_penalty = evaluate_rows(fit, length), fit.penalty - penalty
        self.trial_length, self.is_evaluated = length, False
        return fit.loss - self.trial_loss + penalty

    cdef int accept(self, Step step) except -1 nogil:
        cdef Fit* fit = &self.fit
        cdef double length = step.length, x
        cdef Py_ssize_t e
        if self.trial_length != length:
            self.decrease_at(length)
        fit.loss, fit.penalty, self.is_evaluated = self.trial_loss, self.trial_penalty, True
        add_scaled(fit.scores, length, fit.moves, fit.n_outputs * fit.stride)
        for e in range(fit.model.size):
            x = fit.model.end[e] - fit.model.start[e]
            self.travel += length * fabs(x) * fit.X.sizes[fit.entries[e].column]
            x = fit.model.end[e] if length == 1 else fit.model.start[e] + length * x
            fit.coef[index_of(fit, fit.entries[e])] = bounded(x, fit.model.limits[e])
        self.drift += length * self.largest_move
        self.curved.age += length * self.largest_move
        if length < 1:
            self.radius = max(length * self.radius, 1)
        elif step.decrease > FLATTENING * self.proposal.decrement:
            self.radius *= 2
        return 0
