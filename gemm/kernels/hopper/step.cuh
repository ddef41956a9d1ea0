// The wgmma instructions of one step of k: 64 rows of `a` in registers against a panel of `b` in shared memory.
#pragma once
#include "cute/arch/mma_sm90_gmma.hpp"
#include "split/split.cuh"

namespace gemm {

// The tensor core truncates as it adds, so a step starts from zero and takes the smallest products first.
//
// It adds one instruction's 16 products in no order. With kSymmetric, 8 k of a low piece times a high one share an
// instruction with the same 8 k of high times low, so that swapping the operands changes no bit. That takes two more
// copies of the high pieces, for which only the tiles of one panel have registers.
// Config::kSwapped reverses the products of each size, so that a swapped tile gives its mirror image's bits.
template <class Config, class Format, bool kSymmetric>
class Step {
  static constexpr int kPanel = Config::kPanel, kPlanes = Format::kPlanes, kChunks = Format::kDepth / 8;
  using Sums = float[kPanel / 2];

  unsigned pieces_[kPlanes][kChunks][2];  // a pair of values of the upper row, and of the lower
  unsigned highs_[kPlanes][kChunks][2];   // a copy of the high pieces beside each lower plane

 public:
  static constexpr int kDepth = Format::kDepth;

  // Splits 8 values of each of the thread's two rows, as the pieces from `k` on.
  void split(float (&values)[2][8], const float (&scales)[2], int k) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      int row = i % 2, chunk = k / 8 + i / 2;
      float *pair = values[row] + i / 2 * 2, scale = scales[row];
      pair[0] *= scale, pair[1] *= scale;
#pragma unroll
      for (int plane = 0; plane < kPlanes; ++plane) {
        cute::warpgroup_fence_operand(pieces_[plane][chunk][row] = Format::peel(pair[0], pair[1]));
        if (kSymmetric && plane) highs_[plane][chunk][row] = copy_of(pieces_[0][chunk][row]);
      }
    }
  }

  // Starts the products of kCount chunks of 8 k.
  template <int kFirst = 0, int kCount = kChunks>
  void start(const void* panel, Sums& sums) const {
    uint64_t b = descriptor(panel);
    cute::warpgroup_arrive();
    bool add = false;
#pragma unroll
    for (int order = kPlanes - 1; order >= 0; --order) {
#pragma unroll
      for (int chunk = kFirst; chunk < kFirst + kCount && kSymmetric && order; ++chunk, add = true)
        issue(pieces_[order][chunk], highs_[order][chunk], at(b, 0, chunk, order * kChunks), sums, add);
#pragma unroll
      for (int i = 0; i <= order; ++i)
#pragma unroll
        for (int chunk = kFirst; chunk < kFirst + kCount; chunk += 2)
          if (int plane = Config::kSwapped ? order - i : i; !kSymmetric || 2 * plane == order)
            issue(pieces_[plane][chunk], pieces_[plane][chunk + 1], at(b, order - plane, chunk, 1), sums, add),
                add = true;
    }
    cute::warpgroup_commit_batch();
  }

  static void await(Sums& sums) {
    cute::warpgroup_wait<0>();
#pragma unroll
    for (float& sum : sums) cute::warpgroup_fence_operand(sum);
  }

 private:
  static unsigned copy_of(unsigned piece) {
    asm volatile("mov.b32 %0, %0;" : "+r"(piece)::"memory");
    return piece;
  }

  // Unswizzled, in units of 16 bytes. Blocks of 8 x 8 lie 8 apart along n, and a chunk of 8 k takes kPanel.
  static uint64_t descriptor(const void* panel) {
    return (shared_address(panel) & 0x3FFFF) >> 4 | uint64_t(kPanel) << 16 | uint64_t(8) << 32;
  }

  // For a chunk of a plane, and the one that lies `apart` chunks further on.
  static uint64_t at(uint64_t b, int plane, int chunk, int apart) {
    return b + (plane * kChunks + chunk) * kPanel + ((apart - 1) * kPanel << 16);
  }

  // CUTLASS's instruction takes each sum as an argument of its own.
  template <int... kIndex>
  static void issue(const unsigned (&first)[2], const unsigned (&second)[2], uint64_t b, Sums& sums, bool add) {
    using cute::SM90::GMMA::ScaleOut;
    ScaleOut scale = add ? ScaleOut::One : ScaleOut::Zero;
    if constexpr (sizeof...(kIndex) < kPanel / 2) issue<kIndex..., sizeof...(kIndex)>(first, second, b, sums, add);
    else if constexpr (kPlanes == F16x3::kPlanes)
      Config::MmaF16::fma(first[0], first[1], second[0], second[1], b, sums[kIndex]..., scale);
    else Config::MmaBf16::fma(first[0], first[1], second[0], second[1], b, sums[kIndex]..., scale);
  }
};

}  // namespace gemm
