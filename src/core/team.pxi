# Threads that share out tasks too short for Python's pool, which takes 100 microseconds to wake.
#
# The leader never waits for a task that nobody has taken, so a helper that is late, or never comes,
# costs nothing. The clock decides only who runs a task, and never what it finds.

# In seconds. Past the first, a thread sleeps between looks, or it would spend on waiting its share
# of a core that others want, as BLAS's idle threads do. Past the second, a helper leaves.
cdef double LONGEST_SPIN = 2e-4, LONGEST_WAIT = 2e-2

ctypedef void (*Job)(void* work, Py_ssize_t task) noexcept nogil


cdef extern from *:
    """
    #include <chrono>
    #include <thread>
    static double seconds() {
        auto now = std::chrono::steady_clock::now().time_since_epoch();
        return std::chrono::duration<double>(now).count();
    }
    static void nap() { std::this_thread::sleep_for(std::chrono::microseconds(50)); }
    """
    double seconds() nogil
    void nap() nogil


cdef inline void _wait(double since) noexcept nogil:
    if seconds() > since + LONGEST_SPIN:
        nap()


@cython.final
cdef class Team:
    """`summon(function)` starts a thread on it, and `count()` says how many may help."""

    cdef object summon, count
    cdef Job job
    cdef void* work
    cdef Py_ssize_t n_helpers  # counted only when needed, since a small fit would feel that
    cdef atomic[Py_ssize_t] n_summoned, n_untaken, n_unfinished
    cdef atomic[int] is_dismissed

    def __cinit__(self, summon, count):
        self.summon, self.count, self.n_helpers = summon, count, -1

    cdef bint _take_task(self) noexcept nogil:
        cdef Py_ssize_t task = self.n_untaken.load()
        if task and self.n_untaken.compare_exchange_strong(task, task - 1):
            self.job(self.work, task)
            self.n_unfinished.fetch_sub(1)
        return task != 0

    def assist(self):
        """Take tasks while they keep coming."""
        cdef double last = seconds()
        with nogil:
            while not self.is_dismissed.load() and seconds() < last + LONGEST_WAIT:
                if self._take_task():
                    last = seconds()
                _wait(last)
            self.n_summoned.fetch_sub(1)

    cdef int run(self, Job job, void* work, Py_ssize_t n_tasks) except -1 nogil:
        """Call job(work, task) for each task. Only a summons can fail, before any has begun."""
        if n_tasks == 1:
            job(work, 0)
            return 0
        if self.n_helpers < 0:
            with gil:
                self.n_helpers = self.count()
        self.is_dismissed.store(False)
        while self.n_summoned.load() < min(self.n_helpers, n_tasks - 1):
            self.n_summoned.fetch_add(1)
            with gil:
                self.summon(self.assist)
        self.job, self.work = job, work
        self.n_unfinished.store(n_tasks - 1)
        self.n_untaken.store(n_tasks - 1)
        job(work, 0)
        while self._take_task():
            pass
        cdef double since = seconds()
        while self.n_unfinished.load():
            _wait(since)
        return 0

    cdef inline void dismiss(self) noexcept nogil:
        self.is_dismissed.store(True)


cdef struct Range:
    Py_ssize_t start
    Py_ssize_t stop


cdef inline Range share_of(Py_ssize_t length, Py_ssize_t task, Py_ssize_t n_tasks) noexcept nogil:
    """One task's part of a range. It starts on a padded boundary."""
    return Range(min(length, padded(length * task // n_tasks)),
                 min(length, padded(length * (task + 1) // n_tasks)))
