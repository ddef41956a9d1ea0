// The mma.sync instructions of 32 k: a warp's rows of `a` in registers against a panel of `b` in shared memory.
#pragma once
#include "common/cute.cuh"
#include "cute/arch/copy_sm75.hpp"
#include "cute/arch/mma_sm80.hpp"
#include "split/split.cuh"

namespace gemm {

// A warp has 16 rows in each of kBands. The tensor core truncates as it adds, so every sum starts from zero.
//
//   f16x3     low = the two lesser products;  total += low, with the high pieces' products added by the tensor core
//   bf16x6    low = the five lesser products; total += (low + the high pieces' first 16 k) + their last 16 k
//
// Sixteen products of bfloat16 values seldom have bits to lose, so bf16x6 needs only a slight nudge here.
// With kSymmetric, high times low and low times high are summed apart, so that swapping the operands changes no bit.
template <class Format, int kBands, int kPanel, bool kSymmetric>
class MmaStep {
  static constexpr int kPlanes = Format::kPlanes, kChunks = kRawDepth / 8;
  static constexpr bool kIsF16 = kPlanes == F16x3::kPlanes;
  using Sums = float[kBands][4];
  using Columns = unsigned[kPlanes][kChunks];  // a thread's pieces of 8 columns of `b`

  unsigned pieces_[kBands][kPlanes][kChunks][2];  // a pair of values of the upper row, and of the lower

 public:
  // From 8 values of a row.
  void split(int band, int row, float (&values)[8], float scale) {
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      float x = values[2 * chunk] * scale, y = values[2 * chunk + 1] * scale;
#pragma unroll
      for (int plane = 0; plane < kPlanes; ++plane) pieces_[band][plane][chunk][row] = Format::peel(x, y);
    }
  }

  // Whether neighbours in a row often differ in sign, by one pair for each lane.
  bool has_both_signs() const {
    unsigned pair = pieces_[0][0][0][0];
    return __popc(__ballot_sync(~0u, (pair ^ pair << 16) >> 31)) >= 4;
  }

  // `panel` is [plane][chunk of 8 k][row][8], of which `cols` rows count. The branch that skips the others also keeps
  // the assembler from starting so many sums at once that it spills. bf16x6 sums its high pieces kRun k at a time.
  template <int kRun>
  void multiply(const uint4* panel, int cols, float (&totals)[kBands][kPanel / 2]) const {
    constexpr int kAtOnce = kBands > 1 && (kRun == 8 || (kSymmetric && kPanel == 64)) ? 8 : 16;  // as registers allow
    panel += threadIdx.x % 32 / 8 * kPanel + threadIdx.x % 8;
#pragma unroll
    for (int col = 0; col < kPanel; col += 8) {
      if (col && col % kAtOnce == 0 && col >= cols) break;
      Columns b;
      read(panel + col, b);
      Sums sums = {};
      add_products<kRun>(b, sums);
#pragma unroll
      for (int i = 0; i < 4 * kBands; ++i) totals[i / 4][col / 2 + i % 4] += sums[i / 4][i % 4];
    }
  }

 private:
  static void read(const uint4* panel, Columns& b) {
#pragma unroll
    for (int plane = 0; plane < kPlanes; ++plane)
      cute::SM75_U32x4_LDSM_N::copy(reinterpret_cast<const cute::uint128_t&>(panel[plane * kChunks * kPanel]),
                                    b[plane][0], b[plane][1], b[plane][2], b[plane][3]);
  }

  template <int kRun>
  void add_products(const Columns& b, Sums& sums) const {
    Sums mirror = {};
#pragma unroll
    for (int plane = kPlanes - 1; plane > 0; --plane)
      issue(0, b[plane], sums), issue(plane, b[0], kSymmetric ? mirror : sums);
    if (kSymmetric) add(mirror, sums);
    if (kIsF16) return issue(0, b[0], sums);
    issue(1, b[1], sums);
#pragma unroll
    for (int chunk = 0; chunk < kChunks; chunk += kRun / 8) {
      Sums high = {};
      issue<kRun>(0, b[0], chunk, high), add(high, sums);
    }
  }

  // Adds the products of a plane of `a` and one of `b`.
  void issue(int plane, const unsigned (&b)[kChunks], Sums& sums) const {
#pragma unroll
    for (int chunk = 0; chunk < kChunks; chunk += 2) issue<16>(plane, b, chunk, sums);
  }

  // Those of kRun k alone, from that chunk on.
  template <int kRun>
  void issue(int plane, const unsigned (&b)[kChunks], int chunk, Sums& sums) const {
    using Mma = cute::conditional_t<kIsF16, cute::SM80_16x8x16_F32F16F16F32_TN, cute::SM80_16x8x16_F32BF16BF16F32_TN>;
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      auto* a = pieces_[band][plane] + chunk;
      auto& [s0, s1, s2, s3] = sums[band];
      if constexpr (kRun == 8)
        cute::SM80_16x8x8_F32BF16BF16F32_TN::fma(s0, s1, s2, s3, a[0][0], a[0][1], b[chunk], s0, s1, s2, s3);
      else Mma::fma(s0, s1, s2, s3, a[0][0], a[0][1], a[1][0], a[1][1], b[chunk], b[chunk + 1], s0, s1, s2, s3);
    }
  }

  static void add(const Sums& terms, Sums& sums) {
#pragma unroll
    for (int i = 0; i < 4 * kBands; ++i) sums[i / 4][i % 4] += terms[i / 4][i % 4];
  }
};

}  // namespace gemm
