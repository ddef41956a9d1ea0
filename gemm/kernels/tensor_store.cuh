// Takes a warp's 16 x kN wgmma totals to the result: undoes the scales, mends non-finite sums, and coalesces.
#pragma once
#include "epilogue.cuh"
#include "split.cuh"

namespace gemm {

template <int kN, bool kTransposed>
class TensorStore {
  // The totals pass through shared memory a patch at a time. The pitches avoid bank conflicts.
  static constexpr int kRows = 16, kCols = smaller(kN, 32), kMine = kCols / 2;
  static constexpr int kLines = kTransposed ? kCols : kRows, kWidth = kTransposed ? kRows : kCols, kPitch = kTransposed ? 20 : 40;

  // Where wgmma keeps a thread's sum number i.
  static int row_of(unsigned lane, int i) { return lane / 4 + i / 2 % 2 * 8; }
  static int col_of(unsigned lane, int i) { return i / 4 * 8 + lane % 4 * 2 + i % 2; }
  static int in_patch(int row, int col) { return kTransposed ? col * kPitch + row : row * kPitch + col; }

 public:
  static constexpr int kPatchFloats = 640;

  // `unscale` is for the thread's two rows. `column_unscales` is for every column, or null under bf16x6.
  static void store(const Arguments& args, const Work& work, int row, const float (&totals)[kN / 2], const float (&unscale)[2],
                    const float* column_unscales, float* patch) {
    if (row >= args.m) return;
    Output<kTransposed> output(args, work);
    unsigned lane = opaque(threadIdx.x) % 32;
#pragma unroll 1
    for (int first = 0, col = work.col; first < kN / 2 && col < args.n; first += kMine, col += kCols) {
      float sums[kMine], poison = 0;
#pragma unroll
      for (int i = 0; i < kMine; i += 4) {
        float2 pair{kBf16Unscale, kBf16Unscale};
        if (column_unscales) pair = *reinterpret_cast<const float2*>(column_unscales + col + col_of(lane, i));
        sums[i] = sums[i + 2] = pair.x, sums[i + 1] = sums[i + 3] = pair.y;
      }
      times_totals<0>(totals, first, sums);
#pragma unroll
      for (int i = 0; i < kMine; ++i) poison = fmaf(sums[i] *= unscale[i / 2 % 2], 0.0f, poison);
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kMine; i += 2) {
        float* to = patch + in_patch(row_of(lane, i), col_of(lane, i));
        if (kTransposed) to[0] = sums[i], to[kPitch] = sums[i + 1];
        else *reinterpret_cast<float2*>(to) = {sums[i], sums[i + 1]};
      }
      __syncwarp();
      if (__any_sync(~0u, poison != 0)) mend(args, work, row, col, patch);
      output.template store_tile<1, kLines, kWidth, kPitch, 32>(patch, kTransposed ? col : row, kTransposed ? row : col, lane);
    }
  }

 private:
  // Registers cannot be indexed at run time, so this branches to the patch that starts at `first`.
  template <int kFirst>
  static void times_totals(const float (&totals)[kN / 2], int first, float (&sums)[kMine]) {
    if constexpr (kFirst + kMine < kN / 2)
      if (first != kFirst) return times_totals<kFirst + kMine>(totals, first, sums);
#pragma unroll
    for (int i = 0; i < kMine; ++i) asm volatile("mul.rn.f32 %0, %0, %1;" : "+f"(sums[i]) : "f"(totals[kFirst + i]));
  }

  // Inf, NaN and overflow of the scaled values all end as a non-finite sum. Plain multiply-adds give the right one.
  // A lane takes one column of the patch, a few rows at a time.
  static void mend(const Arguments& args, const Work& work, int first_row, int first_col, float* patch) {
    constexpr int kAtOnce = 4, kStretch = 64;
    int col = opaque(threadIdx.x) % 32, rows = col < min(kCols, args.n - first_col) ? min(kRows, args.m - first_row) : 0;
#pragma unroll 1
    for (int row = 0; row < rows; row += kAtOnce) {
      unsigned open = 0;  // the sums that more terms can still change
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
        if (float& sum = patch[in_patch(row + i, col)]; row + i < rows && !isfinite(sum)) open |= 1 << i, sum = 0;
      const Strides &sa = args.a_strides, &sb = args.b_strides;
      const float* a = args.a + work.batch.offset(sa.batch) + (first_row + row) * sa.row + work.k_begin * sa.col;
      const float* b = args.b + work.batch.offset(sb.batch) + (first_col + col) * sb.row + work.k_begin * sb.col;
#pragma unroll 1
      for (int left = work.k_count; left > 0 && open; left -= kStretch) {
        float stretch[kAtOnce] = {};
#pragma unroll 4
        for (int k = 0; k < min(left, kStretch); ++k, a += sa.col, b += sb.col) {
          float y = *b;
#pragma unroll
          for (int i = 0; i < kAtOnce; ++i) {
            unsigned x = 0;
            access_if<false, 4, 1>(open >> i & 1, reinterpret_cast<i64>(a + i * sa.row), &x);
            stretch[i] = fmaf(__uint_as_float(x), y, stretch[i]);
          }
        }
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i)
          if (open >> i & 1 && isnan(patch[in_patch(row + i, col)] += stretch[i])) open ^= 1 << i;
      }
    }
    __syncwarp();
  }
};

}  // namespace gemm
