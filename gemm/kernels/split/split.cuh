// Splits float32 values into 16-bit pieces for the tensor cores. docs/accuracy.md has the reasoning.
// split.py has the depths and the counts of pieces.
#pragma once
#include <cuda_fp16.h>

#include "common/copy.cuh"

namespace gemm {

enum class Arithmetic { bf16x6, f16x3, guarded };

template <bool kIsF16, int kPlaneCount, int kStepDepth>
struct Format {
  static constexpr int kPlanes = kPlaneCount;  // pieces a value
  static constexpr int kDepth = kStepDepth;    // k that the tensor cores sum before the CUDA cores take over
  static constexpr int kBytesPerRow = kPlanes * kDepth * 2;

  // Takes the leading piece off two values and returns the pair.
  static unsigned peel(float& x, float& y) {
    unsigned bits;
    if constexpr (kIsF16) {
      asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(bits) : "f"(x), "f"(y));
      float2 pieces = __half22float2(reinterpret_cast<__half2&>(bits));
      x -= pieces.x, y -= pieces.y;
    } else {
      asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(bits) : "f"(x), "f"(y));
      x -= __uint_as_float(bits << 16), y -= __uint_as_float(bits & 0xFFFF0000);
    }
    return bits;
  }
};

using Bf16x6 = Format<false, kBf16Planes, kBf16Depth>;
using F16x3 = Format<true, kF16Planes, kF16Depth>;

// bf16x6 lifts every value by 2^23 first, so that even the last bit of a subnormal becomes a normal bfloat16.
// Each format's scale is kept as the power of two that undoes it.
constexpr float kBf16Unscale = 0x1p-23f;

inline float reciprocal_of_power(float power) { return __uint_as_float((254u << 23) - __float_as_uint(power)); }

// A thread has this row of the tile and the one 8 below. What derives from it is worked out anew at each use, because
// the main loop has no register to keep it in.
inline int upper_row() { return opaque(threadIdx.x) / 32 * 16 + threadIdx.x % 32 / 4; }

// kRows x 32 float32 values in shared memory, swizzled so that no reader meets a bank conflict. A line keeps
// the operand's own order in memory, and the swizzle permutes its chunks:
//
//   along k: a line is a row, in chunks of 4 k       across: a line is one k, in chunks of 8 rows
//   row 0   | 0 | 1 | 2 | 3 | 4 | 5 | 6 | 7 |        k 0 to 7     | 0 | 1 | 2 | 3 | ...
//   row 1   | 1 | 0 | 3 | 2 | 5 | 4 | 7 | 6 |        k 8 to 15    | 1 | 0 | 3 | 2 | ...
//   row r   chunk j lies at j ^ (r % 8)              k            chunk j lies at j ^ (k / 8)
//
// The order of k is free as long as both operands agree. A thread gives wgmma 8 consecutive k of a row of `a`, and
// wgmma takes the thread's pairs as one from each of four chunks of 8. So chunk j of `b` holds pair j of every 8.
template <int kRows, bool kAlongK>
struct RawTile {
  static constexpr int kPadded = power_of_two_from(kRows), kFloats = kPadded * kRawDepth;
  using Reader = TileReader<1, kPadded, kRawDepth, kAlongK, kRawThreads>;

  static int index(int, int line, int position) { return line * Reader::kWidth + position; }
  static int swizzle(unsigned line) { return kAlongK ? line % 8 * 4 : line / 8 * 8 % kPadded; }

  // `rows` is the operand's whole height.
  static Reader reader(const float* data, const Strides& strides, const BatchIndex& batch, int row, int k, int rows,
                       bool hot = false) {
    return Reader(data, strides, batch, row, k, 1, min(kRows, rows - row), hot);
  }

  static void fill(const Reader& reader, float* tile, int k, int depth, int thread) {
    reader.template read<RawTile>(tile, k, depth, thread);
  }

  // The byte offset of a value.
  static unsigned at(int row, int k) {
    return 4 * (kAlongK ? index(0, row, k) ^ swizzle(row) : index(0, k, row) ^ swizzle(k));
  }

  // Reads kCount consecutive k from `at(row + rows, k + depth)` on, given `at(row, k)`. Neither sum may carry, and
  // with constant `rows` and `depth` the addresses cost next to no registers.
  template <int kCount>
  static void read(const float* tile, unsigned offset, int rows, int depth, float* values) {
    constexpr int kLength = kAlongK ? smaller(kCount, 4) : 1, kSwizzled = 4 * smaller(Reader::kWidth, 32) - 1;
    using Run = Floats<kLength>;
#pragma unroll
    for (int i = 0; i < kCount; i += kLength) {
      unsigned step = at(rows, depth + i);
      Run run = *reinterpret_cast<const Run*>(reinterpret_cast<const char*>(tile) + (offset ^ (step & kSwizzled)) +
                                              (step & ~kSwizzled));
#pragma unroll
      for (int j = 0; j < kLength; ++j) values[i + j] = run[j];
    }
  }

  // A thread splits 8 values of one row in each pass.
  static constexpr int kAtOnce = smaller(kRows, 32), kSideBySide = kAlongK ? 8 : kAtOnce,
                       kSplitPasses = kRows / kAtOnce;
  static int split_row(unsigned thread, int pass) {
    return thread % kSideBySide + thread / (4 * kSideBySide) * kSideBySide + pass * kAtOnce;
  }

  // Writes the tile's pieces as wgmma reads them: [plane][chunk][row][8]. `scale(pass)` multiplies a row first.
  template <class Format, class Scale>
  static void split(const float* tile, uint4* planes, unsigned thread, Scale scale) {
    if (kAtOnce < 32 && thread >= 4 * kAtOnce) return;
    int row = split_row(thread, 0), chunk = thread / kSideBySide % 4;
    planes += chunk * kRows + row;
#pragma unroll
    for (int rows = 0; rows < kRows; rows += kAtOnce) {
      float v[8], factor = scale(rows / kAtOnce);
#pragma unroll
      for (int i = 0; i < 4; ++i) read<2>(tile, at(row, 2 * chunk), rows, 8 * i, v + 2 * i);
#pragma unroll
      for (float& value : v) value *= factor;
#pragma unroll
      for (int plane = 0; plane < Format::kPlanes; ++plane)
        planes[plane * kRows * Format::kDepth / 8 + rows] = {Format::peel(v[0], v[1]), Format::peel(v[2], v[3]),
                                                             Format::peel(v[4], v[5]), Format::peel(v[6], v[7])};
    }
  }
};

}  // namespace gemm
