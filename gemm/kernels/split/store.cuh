// Takes a warp's 16 x kN totals to the result: undoes the scales, and coalesces.
#pragma once
#include "common/epilogue.cuh"
#include "split/guard.cuh"
#include "split/nudge.cuh"

namespace gemm {

// What turns a thread's totals into sums.
struct Unscales {
  float rows[2];         // for its two rows
  const float* columns;  // for every column under f16x3, and else null
  float nudge;           // f16x3's share; bf16x6 has had its own, if it needs one

  // For the result's `row` and the one 8 below.
  static Unscales of(const Arguments& args, const Work& work, bool f16, bool mended, int row, float nudge) {
    float unscale = mended ? 1 : kBf16Unscale * kBf16Unscale;
    if (!f16) return {{unscale, unscale}};
    const float* rows = RowNumbers{args}.unscales_a(work.batch) + row;
    return {{rows[0], rows[8]}, RowNumbers{args}.unscales_b(work.batch), nudge};
  }
};

// A thread's part of a patch of kRows x kCols. Patches go down, then across.
template <int kN, int kRows, int kCols>
struct PatchPart {
  static constexpr int kDown = 16 / kRows, kPatches = kDown * kN / kCols, kMine = kRows * kCols / 32,
                       kMineRows = kRows / 8;
  float sums[kMine];

  // A thread has pairs of sums. These say where pair i lies in the patch.
  static int row_of(unsigned lane, int pair) { return lane / 4 + pair % kMineRows * 8; }
  static int col_of(unsigned lane, int pair) { return pair / kMineRows * 8 + lane % 4 * 2; }

  // `col` is the patch's first. A row's factor comes in two parts, so that nothing overflows before the sum does.
  void take(const float (&totals)[kN / 2], const Unscales& unscales, unsigned number, int col, unsigned lane) {
    float first[kMineRows], rest[kMineRows];
#pragma unroll
    for (int i = 0; i < kMineRows; ++i) {
      float whole = number % kDown + i ? unscales.rows[1] : unscales.rows[0];
      first[i] = fminf(whole, 0x1p64f), rest[i] = fmaxf(whole * 0x1p-64f, 1.0f);
    }
    times_totals<0, kPatches>(totals, number, first);
    if (!unscales.columns) return;
#pragma unroll
    for (int pair = 0; pair < kMine / 2; ++pair) {
      float2 columns = *reinterpret_cast<const float2*>(unscales.columns + col + col_of(lane, pair));
      sums[2 * pair] = nudged(sums[2 * pair], unscales.nudge) * columns.x * rest[pair % kMineRows];
      sums[2 * pair + 1] = nudged(sums[2 * pair + 1], unscales.nudge) * columns.y * rest[pair % kMineRows];
    }
  }

 private:
  static constexpr int total_of(int patch, int pair) {
    return patch / kDown * kCols / 2 + 2 * (pair * kDown + patch % kDown);
  }

  // Registers cannot be indexed at run time, so this branches to the patch, which is in [kFirst, kEnd).
  template <int kFirst, int kEnd>
  void times_totals(const float (&totals)[kN / 2], unsigned number, const float (&factors)[kMineRows]) {
    if constexpr (constexpr int kMiddle = (kFirst + kEnd) / 2; kMiddle > kFirst) {
      if (number < kMiddle) times_totals<kFirst, kMiddle>(totals, number, factors);
      else times_totals<kMiddle, kEnd>(totals, number, factors);
    } else {
#pragma unroll
      for (int i = 0; i < kMine; ++i)
        asm volatile("mul.rn.f32 %0, %1, %2;"
                     : "=f"(sums[i])
                     : "f"(totals[total_of(kFirst, i / 2) + i % 2]), "f"(factors[i / 2 % kMineRows]));
    }
  }
};

// The totals pass through shared memory a patch at a time. A patch has the longest lines that its size allows,
// because each end of an unaligned line is a partly written sector. A patch holds up to 512 sums, and padding keeps its
// lines in different banks:
//
//   kN a multiple of 64     8 lines  | 64 columns | 8 |
//   other kN               16 lines  | 32 columns | 8 |
//   a transposed result    32 lines  | 16 rows | 4 |
//   a Gram matrix          16 lines  | 16 columns | 4 |    and their transpose
template <int kN, bool kTransposed>
class TensorStore {
  static constexpr int kRows = !kTransposed && kN % 64 == 0 ? 8 : 16, kCols = smaller(kN, 512 / kRows);
  static constexpr int kLines = kTransposed ? kCols : kRows, kPitch = kTransposed ? 20 : 512 / kRows + 8;
  static_assert(kLines * kPitch <= kPatchFloats);

 public:
  static constexpr int kWidth = kTransposed ? kRows : kCols;

  static void store(const Arguments& args, const Work& work, int first_row, const float (&totals)[kN / 2],
                    const Unscales& unscales, float* patch) {
    using Part = PatchPart<kN, kRows, kCols>;
    Output<kTransposed> output(args, work);
    unsigned lane = opaque(threadIdx.x) % 32;
#pragma unroll 1
    for (unsigned number = 0; number < Part::kPatches; ++number) {
      int row = first_row + number % Part::kDown * kRows, col = work.col + number / Part::kDown * kCols;
      if (col >= args.n) break;
      Part part;
      part.take(totals, unscales, number, col, lane);
      __syncwarp();
#pragma unroll
      for (int pair = 0; pair < Part::kMine / 2; ++pair) {
        int down = Part::row_of(lane, pair), across = Part::col_of(lane, pair);
        float *to = patch + (kTransposed ? across * kPitch + down : down * kPitch + across),
              *sums = part.sums + 2 * pair;
        if (kTransposed) to[0] = sums[0], to[kPitch] = sums[1];
        else *reinterpret_cast<float2*>(to) = {sums[0], sums[1]};
      }
      __syncwarp();
      output.template store_tile<1, kLines, kWidth, kPitch, 32>(patch, kTransposed ? col : row, kTransposed ? row : col,
                                                                lane);
    }
  }

  // Stores the sums on and under the diagonal, and each again on its other side. So it is the same for either order.
  static void store_mirrored(const Arguments& args, Work work, int row, const float (&totals)[kN / 2],
                             const Unscales& unscales, float* patch) {
    constexpr int kSide = 16, kLine = 20, kCopy = kSide * kLine;
    using Part = PatchPart<kN, kSide, kSide>;
    work.batch.at[0] += threadIdx.y;  // which is 0, and keeps the addresses out of the uniform registers: none is free
    Output<kTransposed> output(args, work);
    unsigned lane = opaque(threadIdx.x) % 32;
#pragma unroll 1
    for (int col = work.col; col < work.col + kN && col <= row; col += kSide) {
      Part part;
      part.take(totals, unscales, unsigned(col - work.col) / kSide, col, lane);
      __syncwarp();
#pragma unroll
      for (int i = 0; i < Part::kMine; ++i)
        if (int down = Part::row_of(lane, i / 2), across = Part::col_of(lane, i / 2) + i % 2;
            col < row || across <= down)
          patch[down * kLine + across] = patch[(col < row) * kCopy + across * kLine + down] = part.sums[i];
      __syncwarp();
#pragma unroll 1
      for (int copy = 0; copy <= (col < row); ++copy)
        output.template store_tile<1, kSide, kSide, kLine, 32>(patch + copy * kCopy, copy ? col : row, copy ? row : col,
                                                               lane);
    }
  }
};

}  // namespace gemm
