// Takes a warp's 16 x kN wgmma totals to the result: undoes the scales, mends non-finite sums, and coalesces.
#pragma once
#include "common/epilogue.cuh"
#include "split/split.cuh"

namespace gemm {

// The totals pass through shared memory a patch at a time. A patch has the longest lines that its size allows,
// because each end of an unaligned line is a partly written sector. A patch holds up to 512 sums, and padding keeps its
// lines in different banks:
//
//   kN a multiple of 64     8 lines  | 64 columns | 8 |
//   other kN               16 lines  | 32 columns | 8 |
//   a transposed result    32 lines  | 16 rows | 4 |
template <int kN, bool kTransposed>
class TensorStore {
  static constexpr int kRows = !kTransposed && kN % 64 == 0 ? 8 : 16, kCols = smaller(kN, 512 / kRows);
  static constexpr int kDown = 16 / kRows, kPatches = kDown * kN / kCols, kMine = kRows * kCols / 32,
                       kMineRows = kRows / 8;
  static constexpr int kLines = kTransposed ? kCols : kRows,
                       kPitch = kTransposed ? 20 : 512 / kRows + 8;  // no bank conflicts

  // A thread has pairs of sums. These say where pair i lies in a patch, and among the thread's totals.
  static int row_of(unsigned lane, int pair) { return lane / 4 + pair % kMineRows * 8; }
  static int col_of(unsigned lane, int pair) { return pair / kMineRows * 8 + lane % 4 * 2; }
  static constexpr int total_of(int patch, int pair) {
    return patch / kDown * kCols / 2 + 2 * (pair * kDown + patch % kDown);
  }
  static int in_patch(int row, int col) { return kTransposed ? col * kPitch + row : row * kPitch + col; }

 public:
  static constexpr int kWidth = kTransposed ? kRows : kCols;
  static_assert(kLines * kPitch <= kPatchFloats);

  // `unscale` is for the thread's two rows. `column_unscales` is for every column, or null under bf16x6.
  static void store(const Arguments& args, const Work& work, int first_row, const float (&totals)[kN / 2],
                    const float (&unscale)[2], const float* column_unscales, float* patch) {
    if (first_row >= args.m) return;
    Output<kTransposed> output(args, work);
    unsigned lane = opaque(threadIdx.x) % 32;
#pragma unroll 1
    for (unsigned number = 0; number < kPatches; ++number) {
      int row = first_row + number % kDown * kRows, col = work.col + number / kDown * kCols;
      if (col >= args.n) break;
      float sums[kMine], poison = 0;
#pragma unroll
      for (int pair = 0; pair < kMine / 2; ++pair) {
        float2 scales{kBf16Unscale, kBf16Unscale};
        if (column_unscales) scales = *reinterpret_cast<const float2*>(column_unscales + col + col_of(lane, pair));
        sums[2 * pair] = scales.x, sums[2 * pair + 1] = scales.y;
      }
      times_totals<0, kPatches>(totals, number, sums);
#pragma unroll
      for (int i = 0; i < kMine; ++i)
        poison = fmaf(sums[i] *= (number % kDown + i / 2 % kMineRows ? unscale[1] : unscale[0]), 0.0f, poison);
      __syncwarp();
#pragma unroll
      for (int pair = 0; pair < kMine / 2; ++pair) {
        float* to = patch + in_patch(row_of(lane, pair), col_of(lane, pair));
        if (kTransposed) to[0] = sums[2 * pair], to[kPitch] = sums[2 * pair + 1];
        else *reinterpret_cast<float2*>(to) = {sums[2 * pair], sums[2 * pair + 1]};
      }
      __syncwarp();
      if (__any_sync(~0u, poison != 0)) mend(args, work, row, col, patch);
      output.template store_tile<1, kLines, kWidth, kPitch, 32>(patch, kTransposed ? col : row, kTransposed ? row : col,
                                                                lane);
    }
  }

 private:
  // Registers cannot be indexed at run time, so this branches to the patch, which is in [kFirst, kEnd).
  template <int kFirst, int kEnd>
  static void times_totals(const float (&totals)[kN / 2], unsigned number, float (&sums)[kMine]) {
    if constexpr (constexpr int kMiddle = (kFirst + kEnd) / 2; kMiddle > kFirst) {
      if (number < kMiddle) times_totals<kFirst, kMiddle>(totals, number, sums);
      else times_totals<kMiddle, kEnd>(totals, number, sums);
    } else {
#pragma unroll
      for (int i = 0; i < kMine; ++i)
        asm volatile("mul.rn.f32 %0, %0, %1;" : "+f"(sums[i]) : "f"(totals[total_of(kFirst, i / 2) + i % 2]));
    }
  }

  // Inf, NaN and overflow of the scaled values all end as a non-finite sum. Plain multiply-adds give the right one.
  // A lane takes a few rows of one column at a time.
  static void mend(const Arguments& args, const Work& work, int first_row, int first_col, float* patch) {
    constexpr int kAtOnce = 4, kStretch = 64;
    const Strides &sa = args.a_strides, &sb = args.b_strides;
#pragma unroll 1
    for (unsigned task = opaque(threadIdx.x) % 32; task < kCols * kRows / kAtOnce; task += 32) {
      int col = task % kCols, row = task / kCols * kAtOnce,
          rows = col < args.n - first_col ? args.m - first_row - row : 0;
      unsigned open = 0;  // the sums that more terms can still change
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
        if (float& sum = patch[in_patch(row + i, col)]; i < rows && !isfinite(sum)) open |= 1 << i, sum = 0;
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
