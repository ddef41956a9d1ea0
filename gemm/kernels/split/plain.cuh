// Plain float32 multiply-adds for a warpgroup's 64 rows. Inf, NaN and overflow of the scaled values all end as
// a non-finite total, and this gives the right one.
//
// The warpgroup loads for itself, through a ring in its four patches:
//
//   a stage    kDepth lines, one for each k    | a: 64 rows | b: kPanel columns | 4 of padding |
//
// A thread has 4 of its warp's 16 rows, and a run of columns in each block of 32. Its neighbours in a quad read the
// same rows or the same columns, which halves the time of a read.
#pragma once
#include "common/stash.cuh"
#include "split/split.cuh"

namespace gemm {

template <int kPanel, bool kAlongKA, int kPatchFloats>
class Plain {
  static constexpr int kRows = 64, kThreads = 128, kCols = power_of_two_from(kPanel), kPitch = kRows + kCols + 4;
  static constexpr int kLines = 4 * kPatchFloats / kPitch, kDepth = kLines >= 48 ? 16 : 8, kStages = kLines / kDepth;
  static constexpr int kBlock = smaller(kPanel, 32), kBlocks = kPanel / kBlock, kRun = kBlock / 8;
  static_assert(kStages >= 2);
  using Run = Floats<kRun>;
  using Mine = Run[kBlocks][4];

  template <bool kAlongK>
  struct Where {
    static int swizzle(int) { return 0; }
    static int index(int, int line, int position) {
      return kAlongK ? position * kPitch + line : line * kPitch + position;
    }
  };

  static int first_row(unsigned lane) { return lane % 2 * 4 + lane / 16 * 8; }
  static int first_col(unsigned lane) { return lane / 2 % 8 * kRun; }

 public:
  // Replaces the totals that are not finite, and no others, so that one row's Inf changes no bit of another's.
  // If there are any, it undoes bf16x6's scale on the rest. Under f16x3 they are Inf or NaN at any scale.
  // The totals are of the tile's 64 rows number `band`, and `patches` has one for each warp of the block.
  template <Arithmetic kArithmetic, int kCount, class HasPanel>
  static bool mend(const Arguments& args, const Work& work, bool f16, int band, int warpgroup,
                   float (*patches)[kPatchFloats], float (&totals)[kCount], HasPanel has_panel) {
    if (f16 && kArithmetic == Arithmetic::guarded) return false;
    float poison[4] = {};  // products of pairs say sooner that all is well, unless they overflow
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) poison[i % 4] = fmaf(totals[2 * i], totals[2 * i + 1], poison[i % 4]);
    if (!any(!isfinite(poison[0] + poison[1] + (poison[2] + poison[3])), warpgroup)) return false;
    float found = 0;
#pragma unroll
    for (float total : totals) found = fmaf(total, 0.0f, found);
    if (!any(found != 0, warpgroup)) return false;
    Stash<kCount> stash;
    stash.keep([&](int i) { return totals[i]; });
#pragma unroll 1
    for (int panel = 0; panel < 2 * kCount / kPanel && has_panel(panel); ++panel)
      multiply(args, work, work.row + 64 * band, work.col + panel * kPanel, warpgroup, patches[4 * warpgroup],
               [mine = stash.data() + panel * (kPanel / 2)](int i, float sum) {
                 constexpr float kUnscale = kArithmetic == Arithmetic::f16x3 ? 1 : kBf16Unscale;
                 float total = mine[i];
                 mine[i] = isfinite(total) ? total * (kUnscale * kUnscale) : sum;
               });
    stash.each([&](int i, float total) { totals[i] = total; });
    return true;
  }

 private:
  // Whether any thread of the warpgroup says so. Each warpgroup has a barrier of its own.
  static bool any(bool mine, int warpgroup) {
    int found;
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %1, 0; barrier.cta.red.or.aligned.pred p, %2, 128, p; selp.u32 %0, 1, 0, p; }"
        : "=r"(found)
        : "r"(int(mine)), "r"(1 + warpgroup)
        : "memory");
    return __any_sync(~0u, found);  // which tells the compiler that the warp stays together
  }

  // For the 64 x kPanel block at `row` and `col`. Calls give(i, sum) with each of the thread's sums in wgmma's order.
  template <class Give>
  static void multiply(const Arguments& args, const Work& work, int row, int col, int warpgroup, float* stages,
                       Give give) {
    unsigned thread = opaque(threadIdx.x) % kThreads;
    // A copy that transposes goes value by value, as a hot operand's does.
    TileReader<1, kRows, kDepth, kAlongKA, kThreads> a(args.a, args.a_strides, work.batch, row, work.k_begin, 1,
                                                       args.m - row, kAlongKA);
    int cols = min(kPanel, args.n - col);
    TileReader<1, kCols, kDepth, true, kThreads> b_along(args.b, args.b_strides, work.batch, col, work.k_begin, 1, cols,
                                                         true);
    TileReader<1, kCols, kDepth, false, kThreads> b_across(args.b, args.b_strides, work.batch, col, work.k_begin, 1,
                                                           cols, false);
    Mine sums = {};
    meet(warpgroup);
    int k = (1 - kStages) * kDepth, filling = 0;
#pragma unroll 1
    do {
      if (int ahead = k + (kStages - 1) * kDepth; ahead < work.k_count) {
        float* stage = stages + filling * kDepth * kPitch;
        a.template read<Where<kAlongKA>>(stage, ahead, work.k_count - ahead, thread);
        if (args.b_along_k) b_along.template read<Where<true>>(stage + kRows, ahead, work.k_count - ahead, thread);
        else b_across.template read<Where<false>>(stage + kRows, ahead, work.k_count - ahead, thread);
      }
      commit_copies();
      if (++filling == kStages) filling = 0;
      if (k >= 0) add_stage(stages + filling * kDepth * kPitch, thread, sums);
      asm volatile("cp.async.wait_group %0;" ::"n"(kStages - 2) : "memory");
      meet(warpgroup);
    } while ((k += kDepth) < work.k_count);
    rearrange(sums, stages + thread / 32 * kPatchFloats, thread % 32, give);
  }

  static void meet(int warpgroup) { asm volatile("barrier.cta.sync.aligned %0, 128;" ::"r"(1 + warpgroup) : "memory"); }

  static void add_stage(const float* stage, unsigned thread, Mine& sums) {
    const float *a = stage + thread / 32 * 16 + first_row(thread % 32), *b = stage + kRows + first_col(thread);
#pragma unroll
    for (int k = 0; k < kDepth; ++k) {
      auto x = *reinterpret_cast<const Floats<4>*>(a + k * kPitch);
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        Run y = *reinterpret_cast<const Run*>(b + k * kPitch + block * kBlock);
#pragma unroll
        for (int i = 0; i < 4 * kRun; ++i)
          sums[block][i / kRun][i % kRun] = fmaf(x[i / kRun], y[i % kRun], sums[block][i / kRun][i % kRun]);
      }
    }
  }

  // Through the warp's own patch, a block at a time. The stores are scalar for stash.cuh's reason.
  template <class Give>
  static void rearrange(const Mine& sums, volatile float* patch, unsigned lane, Give give) {
    constexpr int kLine = 40;
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      __syncwarp();
#pragma unroll
      for (int i = 0; i < 4 * kRun; ++i)
        patch[(first_row(lane) + i / kRun) * kLine + first_col(lane) + i % kRun] = sums[block][i / kRun][i % kRun];
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kBlock / 2; ++i)
        give(block * kBlock / 2 + i, patch[(lane / 4 + i / 2 % 2 * 8) * kLine + i / 4 * 8 + lane % 4 * 2 + i % 2]);
    }
  }
};

}  // namespace gemm
