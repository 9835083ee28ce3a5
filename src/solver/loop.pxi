# The loop of every fit, with its line search and its stopping rule.
#
# It sees only numbers. A subclass holds the iterate, proposes steps, and evaluates along them.

cpdef enum Status:
    CONVERGED
    MAX_ITER
    STALLED
    STOPPED  # by the observer

cpdef enum:
    MOST_TRIALS = 40  # in one search
    BISECTIONS = 6  # of a length's logarithm
    LONGEST_STEP = 64  # exp(-64) is below any rounding error

# The line search.
cdef double SUFFICIENT_DECREASE = 1e-4  # of what a step promises, as is usual
cdef double WILDEST = 10  # no value is below zero, so a model that promises so many is far wrong
cdef double FLATTENING = 0.57  # of its decrement, a step gains 0.5 on a parabola, 0.63 on exp(-z)
cdef double STRAIGHT = 0.7  # a step that gains this share of its promise has met little curvature

# The stopping rule. These are estimated gaps.
cdef double STALLED_GAP = 1e-8  # the default tol, squared: close enough, if rounding halts a fit
cdef double SPARE_GAP = 1e-14  # the most that spare time is spent for. One more step gives 9 digits
cdef double LAST_GAP = 1e-18  # six digits even of a rare column's coefficient

UNPROVEN_GAP = LAST_GAP


cdef struct Proposal:
    # A step from the iterate.
    double value  # of the objective, at its start
    double size  # against which a change of that is small or not; usually the same
    double decrement  # minus its slope: twice the decrease that its quadratic model predicts
    double noise  # the share of the size within which `decrease_at` may be wrong
    double longest  # length that may be tried
    double share_left  # of the gap, if the step will be taken even though the fit ends
    bint may_end  # the fit could end here, were the gap small
    bint is_costly  # it is worth several trials to find its best length


cdef struct Step:
    double length
    double decrease


cdef class Loop:
    """It seeks an estimated `gap` within `goal`, and a proven `bound` within `allowed`.

    Both are shares of the objective + `floor`. If `allowed` is infinite, it seeks no proof.
    """

    cdef public double goal, allowed, floor
    cdef readonly double gap, bound
    cdef public Py_ssize_t n_steps
    cdef Proposal proposal
    cdef bint takes_last_step  # the one that was proposed where the fit ends
    cdef double spare  # what it may spend on more digits than were asked for
    cdef double lowest_value, lowest_decrement
    cdef bint is_converging  # the decrement has just halved
    cdef Py_ssize_t n_idle  # proposals in a row at which neither of those has fallen

    # What a subclass supplies.

    cdef int propose(self) except -1 nogil:
        """Set the proposal."""
        return 0

    cdef double decrease_at(self, double length) except? -1 nogil:
        """Return how far the objective falls along so much of it."""
        return 0

    cdef int accept(self, Step step) except -1 nogil:
        """Move the iterate, by a length that has been tried."""
        return 0

    cdef double certify(self, double enough, bint is_last) except? -1 nogil:
        """Bound objective - optimum. If this `is_last`, no further step will help."""
        return INFINITY

    cdef bint is_beyond_proof(self, double enough) except -1 nogil:
        """Say whether only rounding keeps the bound above `enough`, and the decrement is exact."""
        return False

    cdef bint escalate(self) except -1 nogil:
        """Turn to surer steps, and say whether there are any."""
        return False

    cdef bint is_stopped(self) except -1 nogil:
        """Report a step, and say whether the fit should stop."""
        return False

    cdef double step_cost(self) noexcept nogil:
        """Estimate the cost of one more step."""
        return INFINITY

    # The loop.

    cdef int descend(self, Py_ssize_t max_steps) except -1 nogil:
        """Step until the stopping rule holds or `n_steps` is at its limit, and return a Status."""
        cdef bint has_moved = False
        self.lowest_value = self.lowest_decrement = self.gap = INFINITY
        while True:
            self.propose()
            self._take_note()
            if has_moved and self.is_stopped():
                return STOPPED
            if self._may_stop(False):
                break
            if self.n_steps >= max_steps:
                return MAX_ITER
            has_moved = not self._has_stalled() and self._search()
            if has_moved:
                self.n_steps += 1
            elif self._may_stop(True):
                break
            elif self.escalate():
                self.lowest_decrement = INFINITY  # a new method is judged by its own steps
            else:
                return STALLED
        if self.takes_last_step:
            self._search()
        return CONVERGED

    # The stopping rule.

    cdef double estimate(self, double size, double decrement) noexcept nogil:
        """Return the gap, were a step's quadratic model right."""
        cdef double fall = fabs(decrement) / 2
        return (fall if fall < size else size) / (size + self.floor)

    cdef void _take_note(self) noexcept nogil:
        cdef Proposal step = self.proposal
        self.gap, self.bound = self.estimate(step.size, step.decrement) * step.share_left, INFINITY
        self.is_converging = step.decrement < self.lowest_decrement / 2
        if self.is_converging or step.value < self.lowest_value - SPARE_GAP * step.size:
            self.lowest_value = min(self.lowest_value, step.value)
            self.lowest_decrement, self.n_idle = min(self.lowest_decrement, step.decrement), 0
        else:
            self.n_idle += 1

    cdef inline bint _has_stalled(self) noexcept nogil:
        return self.n_idle > 4 + self.n_steps // 20

    cdef bint _is_proven(self, bint is_last) except -1 nogil:
        cdef double scale = self.proposal.size + self.floor
        self.bound = self.certify(self.allowed * scale, is_last) / scale
        return self.bound <= self.allowed

    cdef bint _may_stop(self, bint is_stuck) except -1 nogil:
        cdef double goal = max(self.goal, STALLED_GAP) if is_stuck else self.goal
        if not (self.proposal.may_end and self.gap <= goal):
            return False
        if self.allowed == INFINITY:
            return True
        self.spare -= self.step_cost()
        if self.spare > 0 and self.gap > SPARE_GAP and self.is_converging and not is_stuck:
            return False
        cdef bint is_last = is_stuck or self.gap <= LAST_GAP
        if self._is_proven(is_last):
            return True
        return is_last and self.is_beyond_proof(self.allowed * (self.proposal.size + self.floor))

    # The line search.

    cdef bint _search(self) except -1 nogil:
        """Move by Armijo's rule, and say whether any length lowers the objective."""
        cdef double too_long = min(1, self.proposal.longest), decrement = self.proposal.decrement
        cdef Step step
        if not self._backtrack(&step, &too_long):
            return False
        cdef double noise = self.proposal.noise * self.proposal.size
        if self.proposal.is_costly and too_long * decrement > noise:
            if step.length < too_long:
                self._bisect(&step, too_long)
            elif step.decrease > FLATTENING * decrement:
                self._lengthen(&step)
        self.accept(step)
        return True

    cdef bint _backtrack(self, Step* found, double* too_long) except -1 nogil:
        """Try the unit step, and then shorter ones. Note the shortest that fails."""
        cdef Proposal step = self.proposal
        cdef double length = min(1, step.longest, WILDEST * step.size / step.decrement)
        cdef double noise = step.noise * step.size, promised, decrease, shrink
        cdef int n_tried
        for n_tried in range(MOST_TRIALS):
            promised = step.decrement * length
            if not (step.decrement > 0 and promised > 0):
                break
            decrease = self.decrease_at(length)
            if not fabs(decrease) < INFINITY:
                length *= 1e-8
                continue
            if decrease + noise >= SUFFICIENT_DECREASE * promised > 0:
                found[0] = Step(length, decrease)
                return True
            if decrease == 0 or promised < noise:  # no shorter step could show a decrease
                break
            # Go to the lowest point of the parabola through both values and the first slope. The
            # loss is nearly linear far out, so at first that would shorten the step too much.
            shrink = min(0.5 if length > 0.01 else 0.03, promised / (2 * (promised - decrease)))
            too_long[0] = length
            length *= shrink if n_tried >= 2 else max(0.1, shrink)
        return False

    cdef int _bisect(self, Step* step, double too_long) except -1 nogil:
        """Go toward the row that barred the way, so that the next step sees its curvature."""
        cdef double length, decrease
        cdef bint is_curved
        cdef int _round
        for _round in range(BISECTIONS):
            is_curved = step.decrease < STRAIGHT * step.length * self.proposal.decrement
            if is_curved and too_long < 4 * step.length:
                break
            length = sqrt(step.length * too_long)
            decrease = self.decrease_at(length)
            if decrease > step.decrease:
                step[0] = Step(length, decrease)
            else:
                too_long = length
        return 0

    cdef int _lengthen(self, Step* step) except -1 nogil:
        """Double the step while that gains. On a row's exponential tail, Newton's only crawls."""
        cdef double decrease
        while 2 * step.length <= min(self.proposal.longest, <double>LONGEST_STEP):
            decrease = self.decrease_at(2 * step.length)
            if not decrease > step.decrease:
                break
            step[0] = Step(2 * step.length, decrease)
        return 0
