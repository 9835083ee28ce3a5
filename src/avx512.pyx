"""The kernels for AVX-512 (F, DQ and VL)."""

include "kernels.pxi"
