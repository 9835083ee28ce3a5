# The loop, for steps that Python takes. `Method` in fastperc/_solvers/method.py has the other side.

@cython.final
cdef class MethodLoop(Loop):
    """It holds a method only during a call, so that the method may hold it."""

    cdef object method, observer

    def __cinit__(self, double goal, double allowed, double floor, bint takes_last_step):
        self.goal, self.allowed, self.floor = goal, allowed, floor
        self.takes_last_step = takes_last_step

    def run(self, method, Py_ssize_t max_steps, observer):
        """Run `descend`. The observer takes no argument, and may be None."""
        self.method, self.observer = method, observer
        try:
            return <Status>self.descend(max_steps)
        finally:
            self.method = self.observer = None

    def gap_of(self, double size, double decrement):
        """Return `estimate`."""
        return self.estimate(size, decrement)

    def reconsider(self, method, double floor):
        """Seek a last proof under another floor, and say whether the fit has then converged."""
        self.method, self.floor = method, floor
        try:
            self._take_note()
            return self._is_proven(True) and self.gap <= self.goal
        finally:
            self.method = None

    cdef int propose(self) except -1 nogil:
        with gil:
            self.proposal = self.method.propose()._asdict()
        return 0

    cdef double decrease_at(self, double length) except? -1 nogil:
        with gil:
            return self.method.decrease_at(length)

    cdef int accept(self, Step step) except -1 nogil:
        with gil:
            self.method.accept(step.length, step.decrease)
        return 0

    cdef double certify(self, double enough, bint is_last) except? -1 nogil:
        with gil:
            return self.method.certify(enough, is_last)

    cdef bint is_beyond_proof(self, double enough) except -1 nogil:
        with gil:
            return self.method.is_beyond_proof(enough)

    cdef bint escalate(self) except -1 nogil:
        with gil:
            return self.method.escalate()

    cdef bint is_stopped(self) except -1 nogil:
        with gil:
            return self.observer is not None and self.observer()
