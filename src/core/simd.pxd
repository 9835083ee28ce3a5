# Declarations of simd.h.

from libc.stdint cimport int16_t, int32_t, int8_t, uint16_t, uint64_t


ctypedef fused item:  # an element of X, or of a panel packed from it
    float
    double


cdef extern from "core/simd.h" namespace "simd" nogil:
    enum:
        LANES
        TILE_VECTORS
        SHORT_BLOCK_BYTES

    cdef cppclass mask:
        pass

    cdef cppclass fvec:
        fvec operator+(fvec)
        fvec operator*(fvec)

    cdef cppclass vec:
        vec operator+(vec)
        vec operator-(vec)
        vec operator*(vec)
        vec operator/(vec)
        vec operator-()
        mask operator<(vec)
        mask operator<=(vec)
        mask operator==(vec)
        double operator[](int)

    vec splat(double)
    vec load(const double*)
    vec load(const float*)
    vec load_first(const double*, int)
    vec load_first(const float*, int)
    vec load_first(const int32_t*, int)
    void store(double*, vec)
    void store(float*, vec)
    void store(float*, fvec)
    void store_whole(int8_t*, vec)
    void store_whole(int16_t*, vec)
    void store_first(double*, vec, int)
    int lanes_for(Py_ssize_t)
    void prefetch(const void*, Py_ssize_t)
    void prefetch_near(const void*, Py_ssize_t)
    void prefetch_passing(const void*, Py_ssize_t)
    void prefetch_scattered(const void*, Py_ssize_t)

    vec multiply_add(vec, vec, vec)
    fvec multiply_add(fvec, fvec, fvec)
    vec where(mask, vec, vec)
    vec maximum(vec, vec)
    vec minimum(vec, vec)
    vec magnitude(vec)
    vec rounded(vec)
    vec root(vec)
    unsigned lane_bits(mask)
    unsigned lanes_not_above(vec, vec)
    int lowest_bit(uint64_t)
    void transpose_lanes(vec*)
    vec totals(const vec*)
    double total(vec)

    vec load_like(vec, const double*)
    vec load_like(vec, const float*)
    fvec load_like(fvec, const double*)
    fvec load_like(fvec, const float*)
    vec splat_like(vec, double)
    fvec splat_like(fvec, float)
    fvec single_zeros()
    void add_to(double*, vec)
    vec wide_half(fvec, int)
    vec totals(const fvec*)
    vec in_register(vec)
    fvec in_register(fvec)
    float from_float16(uint16_t)

    vec exp_nonpositive(vec)
    vec log1p_nonnegative(vec)


ctypedef fused any_vec:
    vec
    fvec
