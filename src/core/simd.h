// Vector types and primitives: the only code that knows the instruction set.
//
// The build turns contraction off, so a product is fused with a sum only where a kernel
// calls multiply_add. The perceptron relies on that to round alike on every CPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

#if VECTOR_BYTES > 16
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define PRIMITIVE static inline __attribute__((always_inline))

namespace simd {

typedef double vec __attribute__((vector_size(VECTOR_BYTES)));
typedef float fvec __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t bits __attribute__((vector_size(VECTOR_BYTES)));
typedef float half_fvec __attribute__((vector_size(VECTOR_BYTES / 2)));
typedef int32_t half_ivec __attribute__((vector_size(VECTOR_BYTES / 2)));
typedef decltype(vec{} < vec{}) mask;

constexpr int LANES = VECTOR_BYTES / sizeof(double);
// A tile of six outputs by this many vectors fills three quarters of the registers.
constexpr int TILE_VECTORS = VECTOR_BYTES == 64 ? 4 : 2;
// What L1 keeps of short rows between two products. CPUs with narrower vectors have a smaller one.
constexpr int SHORT_BLOCK_BYTES = VECTOR_BYTES == 64 ? 32768 : 8192;

// ---- Memory. Nothing needs alignment, and narrow types widen to double as they load.

template <class V, class T> PRIMITIVE V unaligned(const T* from) {
    V value;
    memcpy(&value, from, sizeof value);
    return value;
}

PRIMITIVE vec widen(half_fvec value) {
#if VECTOR_BYTES == 64
    return _mm512_maskz_cvtps_pd(0xff, value);
#elif VECTOR_BYTES == 32
    return _mm256_cvtps_pd(value);
#else
    return __builtin_convertvector(value, vec);
#endif
}

PRIMITIVE vec splat(double value) { return value - vec{}; }
PRIMITIVE vec load(const double* from) { return unaligned<vec>(from); }
PRIMITIVE vec load(const float* from) { return widen(unaligned<half_fvec>(from)); }
PRIMITIVE void store(double* to, vec value) { memcpy(to, &value, sizeof value); }
PRIMITIVE void store(float* to, vec value) {
    half_fvec narrow = __builtin_convertvector(value, half_fvec);
    memcpy(to, &narrow, sizeof narrow);
}
// The values are whole numbers that the type can hold.
template <class T> PRIMITIVE void store_whole(T* to, vec value) {
    typedef T narrow_vec __attribute__((vector_size(LANES * sizeof(T))));
    auto narrow = __builtin_convertvector(__builtin_convertvector(value, half_ivec), narrow_vec);
    memcpy(to, &narrow, sizeof narrow);
}

// The _first forms touch only the first `count` lanes (0 to LANES); the others load as zero.
#if VECTOR_BYTES == 64
PRIMITIVE __mmask8 first(int count) { return (1u << count) - 1; }
PRIMITIVE vec load_first(const double* from, int count) {
    return _mm512_maskz_loadu_pd(first(count), from);
}
PRIMITIVE vec load_first(const float* from, int count) {
    return widen(_mm256_maskz_loadu_ps(first(count), from));
}
PRIMITIVE vec load_first(const int32_t* from, int count) {
    return _mm512_maskz_cvtepi32_pd(0xff, _mm256_maskz_loadu_epi32(first(count), from));
}
PRIMITIVE void store_first(double* to, vec value, int count) {
    _mm512_mask_storeu_pd(to, first(count), value);
}
#else
#if VECTOR_BYTES == 32
// A masked load stalls on AMD's cores, so a full vector takes a plain one.
PRIMITIVE vec load_first(const double* from, int count) {
    if (count == LANES) return load(from);
    return _mm256_maskload_pd(from, (__m256i)(mask{0, 1, 2, 3} < count));
}
PRIMITIVE vec load_first(const float* from, int count) {
    if (count == LANES) return load(from);
    return widen(_mm_maskload_ps(from, (__m128i)(half_ivec{0, 1, 2, 3} < count)));
}
PRIMITIVE vec load_first(const int32_t* from, int count) {
    if (count == LANES) return _mm256_cvtepi32_pd(unaligned<__m128i>(from));
    return _mm256_cvtepi32_pd(_mm_maskload_epi32(from, (__m128i)(half_ivec{0, 1, 2, 3} < count)));
}
#else
template <class T> PRIMITIVE vec load_first(const T* from, int count) {
    return vec{count > 0 ? from[0] : 0.0, count > 1 ? from[1] : 0.0};
}
#endif
PRIMITIVE void store_first(double* to, vec value, int count) {
    if (count == LANES) return store(to, value);
    for (int lane = 0; lane < LANES - 1; lane++)
        if (lane < count) to[lane] = value[lane];
}
#endif

// How many lanes are in use when `remaining` elements are left.
PRIMITIVE int lanes_for(ptrdiff_t remaining) {
    return remaining < 0 ? 0 : remaining < LANES ? remaining : LANES;
}

// Ask for the cache line `bytes` past `base`. It need not exist: a prefetch never faults.
PRIMITIVE void prefetch(const void* base, ptrdiff_t bytes) {
    __builtin_prefetch((const void*)((uintptr_t)base + bytes), 0, 2);
}
// The same into the nearest cache, for a few lines that are about to be read.
PRIMITIVE void prefetch_near(const void* base, ptrdiff_t bytes) {
    __builtin_prefetch((const void*)((uintptr_t)base + bytes), 0, 3);
}
// The same for a stream that is read once, and should leave the second cache to other data.
PRIMITIVE void prefetch_passing(const void* base, ptrdiff_t bytes) {
    __builtin_prefetch((const void*)((uintptr_t)base + bytes), 0, 0);
}
#ifdef __x86_64__
static const bool IS_AMD = (__builtin_cpu_init(), __builtin_cpu_is("amd"));
#else
constexpr bool IS_AMD = false;
#endif
// For rows in a random order. AMD cores keep more of those in flight toward L2 than toward L1.
PRIMITIVE void prefetch_scattered(const void* base, ptrdiff_t bytes) {
    IS_AMD ? prefetch(base, bytes) : prefetch_near(base, bytes);
}

// ---- Arithmetic

#if VECTOR_BYTES == 64
PRIMITIVE vec multiply_add(vec a, vec b, vec c) { return _mm512_fmadd_pd(a, b, c); }
PRIMITIVE fvec multiply_add(fvec a, fvec b, fvec c) { return _mm512_fmadd_ps(a, b, c); }
#elif VECTOR_BYTES == 32
PRIMITIVE vec multiply_add(vec a, vec b, vec c) { return _mm256_fmadd_pd(a, b, c); }
PRIMITIVE fvec multiply_add(fvec a, fvec b, fvec c) { return _mm256_fmadd_ps(a, b, c); }
#elif defined(__aarch64__)
PRIMITIVE vec multiply_add(vec a, vec b, vec c) { return vfmaq_f64(c, a, b); }
PRIMITIVE fvec multiply_add(fvec a, fvec b, fvec c) { return vfmaq_f32(c, a, b); }
#else
template <class V> PRIMITIVE V multiply_add(V a, V b, V c) { return a * b + c; }
#endif

PRIMITIVE vec where(mask condition, vec yes, vec no) { return condition ? yes : no; }
PRIMITIVE vec maximum(vec a, vec b) { return a > b ? a : b; }  // b if either is NaN
PRIMITIVE vec minimum(vec a, vec b) { return a < b ? a : b; }
PRIMITIVE vec magnitude(vec a) { return (vec)((bits)a & (UINT64_MAX >> 1)); }
constexpr double INTEGER_SHIFT = 0x1.8p52;  // adding it leaves the nearest integer in the low bits
PRIMITIVE vec rounded(vec a) { return (a + INTEGER_SHIFT) - INTEGER_SHIFT; }
PRIMITIVE vec root(vec a) {
    for (int lane = 0; lane < LANES; lane++) a[lane] = __builtin_sqrt(a[lane]);  // one instruction
    return a;
}

// One bit per lane in which the condition holds, lane 0 lowest.
PRIMITIVE unsigned lane_bits(mask condition) {
#if VECTOR_BYTES == 64
    return _mm512_movepi64_mask((__m512i)condition);
#elif VECTOR_BYTES == 32
    return _mm256_movemask_pd((__m256d)condition);
#else
    return (condition[0] & 1) | (condition[1] & 2);
#endif
}
PRIMITIVE unsigned lanes_not_above(vec a, vec b) {
#if VECTOR_BYTES == 64
    return _mm512_cmp_pd_mask(a, b, _CMP_NGT_UQ);
#else
    return lane_bits(~(a > b));
#endif
}
PRIMITIVE int lowest_bit(uint64_t lanes) { return __builtin_ctzll(lanes); }

// Sums of neighbouring lanes: those of a, then those of b.
template <class V, size_t... I> PRIMITIVE V pair_sums(V a, V b, std::index_sequence<I...>) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, (2 * I)...) + __builtin_shufflevector(a, b, (2 * I + 1)...);
#else  // GCC has that only from 12 on
    using lanes = decltype(a < b);
    return __builtin_shuffle(a, b, lanes{2 * I...}) + __builtin_shuffle(a, b, lanes{2 * I + 1 ...});
#endif
}
template <class V> PRIMITIVE V pair_sums(V a, V b) {
    return pair_sums(a, b, std::make_index_sequence<sizeof a / sizeof a[0]>());
}

// Exchange the blocks of STEP lanes that lie off the diagonal of two vectors.
template <int STEP, size_t... I>
PRIMITIVE void swap_blocks(vec& a, vec& b, std::index_sequence<I...>) {
#ifdef __clang__
    vec first = __builtin_shufflevector(a, b, (I & STEP ? LANES + I - STEP : I)...);
    b = __builtin_shufflevector(a, b, (I & STEP ? LANES + I : I + STEP)...);
#else
    vec first = __builtin_shuffle(a, b, mask{(I & STEP ? LANES + I - STEP : I)...});
    b = __builtin_shuffle(a, b, mask{(I & STEP ? LANES + I : I + STEP)...});
#endif
    a = first;
}
// Of LANES vectors, make lane j of vector i lane i of vector j.
template <int STEP = 1> PRIMITIVE void transpose_lanes(vec* vectors) {
    for (int i = 0; i < LANES; i++)
        if (!(i & STEP))
            swap_blocks<STEP>(vectors[i], vectors[i + STEP], std::make_index_sequence<LANES>());
    if constexpr (2 * STEP < LANES) transpose_lanes<2 * STEP>(vectors);
}

template <int N, class V> PRIMITIVE V nested_sums(const V* vectors) {
    if constexpr (N == 1) return vectors[0];
    else return pair_sums(nested_sums<N / 2>(vectors), nested_sums<N / 2>(vectors + N / 2));
}
// Lane i of the result is the total of vectors[i].
PRIMITIVE vec totals(const vec* vectors) { return nested_sums<LANES>(vectors); }

PRIMITIVE double total(vec value) {
#if VECTOR_BYTES == 64
    __m256d four = _mm512_maskz_extractf64x4_pd(0xf, value, 0) +
                   _mm512_maskz_extractf64x4_pd(0xf, value, 1);
    return (four[0] + four[2]) + (four[1] + four[3]);
#elif VECTOR_BYTES == 32
    return (value[0] + value[2]) + (value[1] + value[3]);
#else
    return value[0] + value[1];
#endif
}

// ---- For code that is generic over the vector type, which `like` selects.

template <class V, class T> PRIMITIVE V load_like(V, const T* from) {
    if constexpr (std::is_same_v<V, vec>) return load(from);
    else return unaligned<V>(from);
}
template <class V, class T> PRIMITIVE V splat_like(V, T value) {
    if constexpr (std::is_same_v<V, vec>) return splat(value);
    else return float(value) - V{};
}
PRIMITIVE void store(float* to, fvec value) { memcpy(to, &value, sizeof value); }
PRIMITIVE fvec single_zeros() { return fvec{}; }
PRIMITIVE void add_to(double* to, vec value) { store(to, load(to) + value); }
// Half 0 or 1 of the lanes.
PRIMITIVE half_fvec half(fvec value, int which) {
#if VECTOR_BYTES == 64
    return which ? _mm512_maskz_extractf32x8_ps(0xff, value, 1)
                 : _mm512_maskz_extractf32x8_ps(0xff, value, 0);
#elif VECTOR_BYTES == 32
    return which ? _mm256_extractf128_ps(value, 1) : _mm256_castps256_ps128(value);
#else
    return which ? half_fvec{value[2], value[3]} : half_fvec{value[0], value[1]};
#endif
}
PRIMITIVE vec wide_half(fvec value, int which) { return widen(half(value, which)); }
PRIMITIVE vec totals(const fvec* vectors) {
#if VECTOR_BYTES == 32  // a shuffle across the halves would keep its indices in a tile's registers
    fvec sums = _mm256_hadd_ps(_mm256_hadd_ps(vectors[0], vectors[1]),
                               _mm256_hadd_ps(vectors[2], vectors[3]));
    return widen(half(sums, 0) + half(sums, 1));
#else
    fvec pairs = nested_sums<LANES>(vectors);
    return wide_half(pair_sums(pairs, pairs), 0);
#endif
}
// Left alone, GCC reads a value from memory again for each multiply-add that uses it.
template <class V> PRIMITIVE V in_register(V value) {
#if VECTOR_BYTES > 16
    asm("" : "+v"(value));
#endif
    return value;
}

// The float32 of a float16's bits, in arithmetic that the compiler turns into vectors.
PRIMITIVE float from_float16(uint16_t stored) {
    int32_t size = stored & 0x7fff, moved = (size << 13) + (size >= 0x7c00 ? 224 << 23 : 112 << 23);
    float subnormal = size * 0x1p-24f;
    int32_t is_subnormal = -(size < 0x400);
    moved = (unaligned<int32_t>(&subnormal) & is_subnormal) | (moved & ~is_subnormal);
    uint32_t with_sign = moved | uint32_t(stored & 0x8000) << 16;
    return unaligned<float>(&with_sign);
}

// ---- Exponential and logarithm, to a few units in the last place, on the ranges that a
// stable sigmoid or softmax needs. NaN stays NaN.

constexpr double LN2_HIGH = 0x1.62e42feep-1;  // its low bits are zero, so k * LN2_HIGH is exact
constexpr double LN2_LOW = 0x1.a39ef35793c76p-33;

constexpr double inverse_factorial(int n) { return n < 2 ? 1.0 : inverse_factorial(n - 1) / n; }

// Terms N to 13 of the series of e^r, divided by r^N. Estrin's scheme keeps the latency short.
template <int N> PRIMITIVE vec exp_terms(vec r, vec square) {
    constexpr double a = inverse_factorial(N), b = inverse_factorial(N + 1);
    constexpr double c = inverse_factorial(N + 2), d = inverse_factorial(N + 3);
    vec four = multiply_add(multiply_add(splat(d), r, splat(c)), square,
                            multiply_add(splat(b), r, splat(a)));
    if constexpr (N >= 10) return four;
    else return multiply_add(exp_terms<N + 4>(r, square), square * square, four);
}

// e^x for x <= 0. Results that would be subnormal, and slow to compute with, are zero.
PRIMITIVE vec exp_nonpositive(vec x) {
    vec shifted = multiply_add(x, splat(1.4426950408889634), splat(INTEGER_SHIFT));
    vec k = shifted - INTEGER_SHIFT;
    vec r = multiply_add(k, splat(-LN2_LOW), multiply_add(k, splat(-LN2_HIGH), x));
    vec square = r * r;
    vec series = 1.0 + multiply_add(exp_terms<2>(r, square), square, r);
    vec power = (vec)(((bits)shifted + 1023) << 52);
    return where(x < -708.0, vec{}, series * power);
}

// Terms N, N + 4, ... of twice the series of atanh(s), divided by s^N, from s to the fourth.
template <int N> PRIMITIVE vec atanh_terms(vec fourth) {
    if constexpr (N >= 17) return splat(2.0 / N);
    else return multiply_add(atanh_terms<N + 4>(fourth), fourth, splat(2.0 / N));
}

// ln(1 + x) for finite x >= 0, as k ln 2 + 2 atanh(f / (2 + f)), where 1 + x = 2^k (1 + f).
PRIMITIVE vec log1p_nonnegative(vec x) {
    bits exponent = (bits)((1.0 + x) * 1.4142135623730951) >> 52;
    vec k = (vec)(exponent + (bits)splat(INTEGER_SHIFT)) - (INTEGER_SHIFT + 1023);
    vec inverse_power = (vec)((2046 - exponent) << 52);
    vec f = multiply_add(x, inverse_power, inverse_power - 1.0);
    vec s = f / (2.0 + f);
    vec square = s * s, fourth = square * square;
    vec series = multiply_add(atanh_terms<3>(fourth), square, atanh_terms<1>(fourth));
    return multiply_add(k, splat(LN2_HIGH + LN2_LOW), s * series);
}

}  // namespace simd
