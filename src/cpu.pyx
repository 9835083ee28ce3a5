"""CPU detection. It is a module apart because even importing a build may use its instructions."""

cdef extern from *:
    """
    #if defined(HAS_X86_BUILDS)
    #define HAS(feature) __builtin_cpu_supports(feature)
    #else
    #define HAS(feature) 0
    #endif
    #define HAS_AVX2 (HAS("avx2") && HAS("fma"))
    #define HAS_AVX512 (HAS_AVX2 && HAS("avx512f") && HAS("avx512dq") && HAS("avx512vl"))
    """
    const bint HAS_AVX2
    const bint HAS_AVX512


def instruction_sets():
    """The builds that were made, and that this CPU and system can run, slowest first."""
    runs = {"baseline": True, "avx2": HAS_AVX2, "avx512": HAS_AVX512}
    return [name for name in runs if runs[name]]
