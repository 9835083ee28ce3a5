# Coordinate descent on a quadratic with an L1 term and bounds.

def sweep_coordinates(
    cnp.ndarray hessian not None, cnp.ndarray limits not None, cnp.ndarray point not None,
    cnp.ndarray slopes not None, int n_sweeps,
):
    """Move each coordinate of `point` in turn to its lowest value, and keep `slopes` in step.

    `slopes` is the quadratic's gradient at the point; `limits` has three rows: the cost of
    |point|, its lower bounds and its upper ones.
    """
    cdef Py_ssize_t size = cnp.PyArray_SIZE(point), j
    cdef const double* H = doubles(hessian, size * size)
    cdef const double* penalty = doubles(limits, 3 * size)
    cdef double* x = writable_doubles(point, size)
    cdef double* slope = writable_doubles(slopes, size)
    cdef double curvature, target, new
    cdef int _sweep
    with nogil:
        for _sweep in range(n_sweeps):
            for j in range(size):
                curvature = H[j * size + j]
                target = curvature * x[j] - slope[j]
                new = 0
                if fabs(target) > penalty[j]:
                    new = (target - copysign(penalty[j], target)) / curvature
                new = min(max(new, penalty[size + j]), penalty[2 * size + j])
                if new != x[j]:
                    add_scaled(slope, new - x[j], H + j * size, size)
                    x[j] = new
