# Coordinate descent on a quadratic with an L1 term.

def sweep_coordinates(
    cnp.ndarray hessian not None, cnp.ndarray penalties not None, cnp.ndarray point not None,
    cnp.ndarray slopes not None, int n_sweeps,
):
    """Move each coordinate of `point` in turn to its lowest value, and keep `slopes` in step.

    `slopes` is the quadratic's gradient at the point; |point[j]| costs penalties[j].
    """
    cdef Py_ssize_t size = cnp.PyArray_SIZE(point), j
    cdef const double* H = doubles(hessian, size * size)
    cdef const double* penalty = doubles(penalties, size)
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
                if new != x[j]:
                    add_scaled(slope, new - x[j], H + j * size, size)
                    x[j] = new
