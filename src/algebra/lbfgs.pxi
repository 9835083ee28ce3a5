# The small matrices of L-BFGS. On a small table, NumPy's calls would take as long as the passes.

@cython.final
cdef class Pairs:
    """The products among the latest steps s and gradient changes y, which share a ring of slots."""

    cdef readonly Py_ssize_t count, newest
    cdef Py_ssize_t capacity
    cdef Scratch scratch
    cdef double* inverse  # of the triangle of s[i] @ y[j], where i is no younger than j
    cdef double* curvatures  # s[i] @ y[i]
    cdef double* slopes  # s[i] @ the latest gradient
    cdef double* shares  # inverse @ slopes

    def __cinit__(self, Py_ssize_t capacity):
        require(0 < capacity < 4096)
        self.capacity, self.newest = capacity, -1
        self.scratch = new_scratch((capacity + 3) * capacity)
        clear(self.scratch.data, (capacity + 3) * capacity)
        self.inverse = self.scratch.data
        self.curvatures = self.inverse + capacity * capacity
        self.slopes, self.shares = self.curvatures + capacity, self.curvatures + 2 * capacity

    cpdef void clear(self) noexcept:
        """Forget every pair."""
        self.count, self.newest = 0, -1

    def advance(self):
        """Take a slot for a new pair, the oldest's if need be, and return it."""
        self.newest = (self.newest + 1) % self.capacity
        self.count = max(self.count, self.newest + 1)
        return self.newest

    def record(self, cnp.ndarray slopes not None, double old_slope):
        """Complete the new pair from s @ the new gradient, and its own s @ the old gradient."""
        require(self.count > 0)
        cdef const double* new = doubles(slopes, self.count)
        cdef Py_ssize_t slot = self.newest, i
        cdef double curvature = new[slot] - old_slope
        cdef double* line
        if not curvature > 1e-10 * fabs(old_slope):  # flat to rounding: nothing to learn
            self.clear()
            return
        for i in range(self.count):
            self.slopes[i] -= new[i]  # minus s[i] @ the new y
        self.slopes[slot] = 0
        clear(self.inverse + slot * self.capacity, self.count)
        for i in range(self.count):
            line = self.inverse + i * self.capacity
            line[slot] = 0
            line[slot] = (dot(line, self.slopes, self.count) + (i == slot)) / curvature
        self.curvatures[slot] = curvature
        memcpy(self.slopes, new, self.count * sizeof(double))
        self.aim(slopes)

    cpdef aim(self, cnp.ndarray slopes):
        """Take s @ the gradient that the next direction is for, if that is not the latest."""
        require(slopes is not None)
        cdef const double* new = doubles(slopes, self.count)
        cdef Py_ssize_t i
        for i in range(self.count):
            self.shares[i] = dot(self.inverse + i * self.capacity, new, self.count)

    @property
    def newest_curvature(self):
        """s @ y of the newest pair."""
        require(self.count > 0)
        return self.curvatures[self.newest]

    def change_factors(self):
        """The multiples of y that take from the gradient all that the pairs explain."""
        cdef cnp.npy_intp count = self.count, i
        factors = cnp.PyArray_EMPTY(1, &count, cnp.NPY_FLOAT64, False)
        cdef double* out = writable_doubles(factors, count)
        for i in range(count):
            out[i] = -self.shares[i]
        return factors

    def step_factors(self, cnp.ndarray overlaps not None, double scale):
        """The multiples of s in the direction, from y @ the preconditioned rest of the gradient."""
        cdef cnp.npy_intp count = self.count, i
        cdef const double* overlap = doubles(overlaps, count)
        factors = cnp.PyArray_ZEROS(1, &count, cnp.NPY_FLOAT64, False)
        cdef double* out = writable_doubles(factors, count)
        for i in range(count):
            add_scaled(out, scale * overlap[i] - self.curvatures[i] * self.shares[i],
                       self.inverse + i * self.capacity, count)
        return factors
