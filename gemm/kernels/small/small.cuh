// Plain float32 multiply-adds for products with a short side: many tiny matrices a block, matrix-vector products,
// and results so small that a block's threads share k.
//
// Shared memory is a ring of up to kStages stages. After the last step the same bytes hold the sums, to add and store:
//
//   a stage     | a: kGroups matrices | b: kGroups matrices |
//   a matrix    | line, padding | line, padding | ... | padding |     a line keeps the operand's order in memory
//   the sums    [lane][matrix][row][column]
//
// Six blocks share an SM, which leaves a thread 80 registers: 16 for its 4 x 4 sums and 32 for four k of its rows and
// columns. Reading both along k takes a few more addresses, so five blocks do. With 8 x 4 sums, which need 32 and 48,
// or without cp.async, four blocks do, and a thread has 128.
#pragma once
#include "common/copy.cuh"
#include "common/epilogue.cuh"
#include "common/stash.cuh"

namespace gemm {

// One operand's tiles in shared memory. Each thread takes kMine of a tile's rows.
template <int kGroups, int kRows, int kDepth, int kMine, bool kAlongK, int kThreads>
struct SmallOperand {
  using Reader = TileReader<kGroups, kRows, kDepth, kAlongK, kThreads>;
  static constexpr int kSharers = kRows / kMine;
  // Odd numbers of 16-byte chunks spread neighbouring lines, and neighbouring matrices, over the banks.
  static constexpr int kPitch = Reader::kWidth | 4, kMatrix = Reader::kLines * kPitch | 4, kFloats = kGroups * kMatrix;
  static_assert(Reader::kWidth >= 4, "lines hold whole vectors");

  static int row(int sharer, int i) { return kAlongK ? sharer + i * kSharers : sharer * kMine + i; }

  static int index(int group, int line, int position) { return group * kMatrix + line * kPitch + position; }
  static int swizzle(int) { return 0; }

  // Reads four consecutive k of the thread's rows.
  static void read(const float* tile, int group, int sharer, int k, float (&values)[kMine][4]) {
    constexpr int kLength = kAlongK ? 4 : kMine;
    using Run = Floats<kLength>;
    tile += group * kMatrix;
#pragma unroll
    for (int i = 0; i < kMine * 4 / kLength; ++i) {
      Run run = *reinterpret_cast<const Run*>(kAlongK ? tile + row(sharer, i) * kPitch + k
                                                      : tile + (k + i) * kPitch + row(sharer, 0));
#pragma unroll
      for (int j = 0; j < kLength; ++j) (kAlongK ? values[i][j] : values[j][i]) = run[j];
    }
  }
};

// A block multiplies kGroups matrices' kM x kN tiles, kK deep at a time. A thread holds kMineM x kMineN sums.
template <int kGroups, int kM, int kN, int kK, int kMineM, int kMineN, bool kAlongKA, bool kAlongKB, int kThreads,
          int kStages, int kStageBytes>
class Small {
  using A = SmallOperand<kGroups, kM, kK, kMineM, kAlongKA, kThreads>;
  using B = SmallOperand<kGroups, kN, kK, kMineN, kAlongKB, kThreads>;
  static constexpr int kOwners = kGroups * A::kSharers * B::kSharers, kLanes = kThreads / kOwners;  // lanes share k
  static constexpr int kSums = kGroups * kM * kN, kStageFloats = A::kFloats + B::kFloats;
  static constexpr int kChainSteps = kChain * kLanes / kK;
  static_assert(kLanes >= 1 && 4 * kLanes <= kK, "every thread has sums to hold and four k to add");
  static_assert(4 * kStageFloats == kStageBytes, "the launch and the kernel disagree on shared memory");

 public:
  static void multiply(const Arguments& args) {
    extern __shared__ __align__(128) char shared[];
    float* stages = reinterpret_cast<float*>(shared);
    unsigned thread = threadIdx.x;
    int sharer_b = thread % B::kSharers, sharer_a = thread / B::kSharers % A::kSharers;
    int group = thread / B::kSharers / A::kSharers % kGroups, lane = thread / kOwners;
    Work work = args.work(blockIdx.x, kM, kN, kGroups);
    int groups = args.batch[0] - work.batch.at[0], steps = ceil_div(work.k_count, kK);
    typename A::Reader a(args.a, args.a_strides, work.batch, work.row, work.k_begin, groups, args.m - work.row,
                         args.a_is_hot);
    typename B::Reader b(args.b, args.b_strides, work.batch, work.col, work.k_begin, groups, args.n - work.col,
                         args.b_is_hot);
    await_earlier_kernels();

    float sums[kMineM][kMineN] = {};
    Stash<kMineM * kMineN> earlier;
    auto sum = [&](int i) -> float& { return sums[i / kMineN][i % kMineN]; };
    auto add = [&](int i, float total) { sum(i) += total; };
#pragma unroll 1
    for (int step = 1 - kStages; step < steps; ++step) {
      if (unsigned ahead = step + kStages - 1; ahead < steps) {
        float* stage = stages + ahead % kStages * kStageFloats;
        a.template read<A>(stage, ahead * kK, work.k_count - ahead * kK, thread);
        b.template read<B>(stage + A::kFloats, ahead * kK, work.k_count - ahead * kK, thread);
      }
      commit_copies();
      if (step == -1) prefetch_line_ends<false, kGroups, kM, kN, kN, kThreads>(args, work, thread);
      if (step < 0) continue;
      await_copies<kStages - 1>();
      const float* stage = stages + unsigned(step) % kStages * kStageFloats;
#pragma unroll 8
      for (int k = 0; k < kK; k += 4 * kLanes) {
        float x[kMineM][4], y[kMineN][4];
        A::read(stage, group, sharer_a, k + 4 * lane, x);
        B::read(stage + A::kFloats, group, sharer_b, k + 4 * lane, y);
#pragma unroll
        for (int i = 0; i < 4 * kMineM * kMineN; ++i) {
          int row = i / kMineN % kMineM, col = i % kMineN, depth = i / kMineN / kMineM;
          sums[row][col] = fmaf(x[row][depth], y[col][depth], sums[row][col]);
        }
      }
      __syncthreads();
      if (unsigned(step + 1) % kChainSteps == 0 && step + 1 < steps) {
        if (step >= kChainSteps) earlier.each(add);
        earlier.keep([&](int i) {
          float total = sum(i);
          return sum(i) = 0, total;
        });
      }
    }
    if (steps > kChainSteps) earlier.each(add);

    float* mine = stages + lane * kSums + group * kM * kN;
#pragma unroll
    for (int i = 0; i < kMineM * kMineN; ++i)
      mine[A::row(sharer_a, i / kMineN) * kN + B::row(sharer_b, i % kMineN)] = sum(i);
    add_lanes<kLanes>(stages);
    Output<>(args, work).store_tile<kGroups, kM, kN, kN, kThreads>(stages, work.row, work.col, thread);
  }

 private:
  // Folds kCount lanes' sums onto the first lane's, eight to one at a time.
  template <int kCount>
  static void add_lanes(float* sums) {
    __syncthreads();
    if constexpr (kCount > 1) {
      constexpr int kFold = smaller(kCount, 8), kLeft = kCount / kFold * kSums;
#pragma unroll
      for (int first = 0; first < kLeft; first += kThreads) {
        int i = first + threadIdx.x;
        if (kLeft < kThreads && i >= kLeft) break;
        float sum = sums[i];
#pragma unroll
        for (int j = 1; j < kFold; ++j) sum += sums[i + j * kLeft];
        sums[i] = sum;
      }
      add_lanes<kCount / kFold>(sums);
    }
  }
};

}  // namespace gemm
