// What generated elementwise functions call: conversions to and from 32-bit words, and NumPy's arithmetic where
// CUDA's differs.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>

namespace gemm {

inline float from_float32(unsigned word) { return __uint_as_float(word); }
inline float from_float16(unsigned word) { return __half2float(__ushort_as_half(word)); }
inline float from_bfloat16(unsigned word) { return __uint_as_float(word << 16); }
inline int from_int32(unsigned word) { return word; }
inline bool from_bool(unsigned word) { return word != 0; }

inline unsigned to_float32(float x) { return __float_as_uint(x); }
inline unsigned to_float16(float x) { return __half_as_ushort(__float2half_rn(x)); }
inline unsigned to_bfloat16(float x) { return __bfloat16_as_ushort(__float2bfloat16_rn(x)); }
inline unsigned to_int32(int x) { return x; }
inline unsigned to_bool(bool x) { return x; }

// The normal distribution function, within 2e-7, in half the instructions of erff. The polynomial is a weighted
// minimax fit of log2 of the lower tail on [0, 6.5], and keeps falling beyond.
inline float ndtr(float x) {
  constexpr float kCoefficients[] = {-1.88604456e-08f,
                                     6.15843305e-07f,
                                     -8.52356516e-06f,
                                     6.33113668e-05f,
                                     -0.000238609297f,
                                     -7.58199749e-05f,
                                     0.00702792918f,
                                     -0.0524882451f,
                                     -0.459207982f,
                                     -1.1511054f,
                                     -1.0f};
  float exponent = kCoefficients[0], tail;
#pragma unroll
  for (int i = 1; i < 11; ++i) exponent = fmaf(exponent, fabsf(x), kCoefficients[i]);
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(tail) : "f"(exponent));
  return x < 0 ? tail : 1 - tail;
}

// The sign follows the divisor. Integers give 0 for a divisor of 0, and wrap on overflow.
inline int floor_remainder(int a, int b) {
  int rest = b == 0 || b == -1 ? 0 : a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

inline int floor_divide(int a, int b) {
  if (b == 0 || b == -1) return b ? 0u - a : 0;
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

inline float floor_remainder(float a, float b) {
  float rest = fmodf(a, b);
  return rest == 0 ? copysignf(0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

inline float floor_divide(float a, float b) {
  if (b == 0) return a / b;
  float rest = fmodf(a, b), quotient = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0)), whole = floorf(quotient);
  return quotient == 0 ? copysignf(0, a / b) : whole + (quotient - whole > 0.5f);
}

}  // namespace gemm
