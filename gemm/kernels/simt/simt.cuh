// Runs the main loop of a CUTLASS SIMT GEMM, as CUTLASS Python emits it, under our schedule and epilogue.
//
// Shared memory is CUTLASS's: | stages of a: k x (m + padding) | stages of b: k x (n + padding) |. A thread holds a
// thirty-second of its warp's sums, and two steps of its operands. Up to 64 sums fit 128 registers; 128 sums need 255.
#pragma once
#include "common/cute.cuh"
#include "cutlass/gemm/kernel/default_gemm_universal.h"
#include "common/epilogue.cuh"
#include "common/stash.cuh"
#include "simt/vectors.cuh"

namespace gemm {

template <class Operation, int kSharedBytes>
class Simt {
  using Mma = typename Operation::Mma;
  using Shape = typename Mma::Shape;
  using Warp = typename Mma::Operator;
  using Lanes = typename Warp::Policy;
  using Accumulators = typename Warp::IteratorC;
  static_assert(sizeof(typename Mma::SharedStorage) <= kSharedBytes, "the launch gives too little shared memory");

  // The same main loop, for operands that can move in vectors.
  static constexpr int kThreads = 32 * Mma::WarpCount::kCount;
  static constexpr bool kAlongKA = cute::is_same_v<typename Mma::IteratorA::Layout, cutlass::layout::RowMajor>,
                        kAlongKB = cute::is_same_v<typename Mma::IteratorB::Layout, cutlass::layout::ColumnMajor>;
  using A = Vectors<Shape::kM, Shape::kK, kAlongKA, kThreads>;
  using B = Vectors<Shape::kN, Shape::kK, kAlongKB, kThreads>;
  using VectorMma =
      cutlass::gemm::threadblock::MmaPipelined<Shape, typename A::Reader, typename A::Writer, typename B::Reader,
                                               typename B::Writer, float, typename Mma::LayoutC, typename Mma::Policy>;

 public:
  static void multiply(const Arguments& args) {
    extern __shared__ __align__(128) char shared[];
    await_earlier_kernels();
    Stash<Mma::FragmentC::kElements> earlier;
#pragma unroll 1
    for (int first = 0;; first += kChain) {
      typename Mma::FragmentC sums;
      sums.clear();
      add_chain(args, first, *reinterpret_cast<typename Mma::SharedStorage*>(shared), sums);
      if (first > 0) earlier.each([&](int i, float total) { sums.data()[i] += total; });
      if (work_of(args).k_count - first <= kChain)
        return store(args, sums, cutlass::canonical_warp_idx_sync(), threadIdx.x % 32);
      earlier.keep([&](int i) { return sums.data()[i]; });
      __syncthreads();
    }
  }

 private:
  // Worked out anew at each use, because the main loop has no registers to keep it in.
  static Work work_of(const Arguments& args) { return args.work(opaque(blockIdx.x), Shape::kM, Shape::kN); }

  // From `first` of the slice's k on.
  static void add_chain(const Arguments& args, int first, typename Mma::SharedStorage& shared,
                        typename Mma::FragmentC& sums) {
    // Adds 0, and so keeps the iterators' set-up in each chain. Hoisted, it takes registers, and a tenth of the speed.
    int thread = threadIdx.x + (opaque(first) >> 31);
    Work work = work_of(args);
    work.k_begin += first, work.k_count = min(work.k_count - first, kChain);
    const Strides &sa = args.a_strides, &sb = args.b_strides;
    // From the tile's corner on, so that CUTLASS's 32-bit coordinates never span a whole operand.
    const float *a = args.a + work.batch.offset(sa.batch) + work.row * sa.row + work.k_begin * sa.col,
                *b = args.b + work.batch.offset(sb.batch) + work.col * sb.row + work.k_begin * sb.col;
    i64 lda = kAlongKA ? sa.row : sa.col, ldb = kAlongKB ? sb.row : sb.col;
    int rows = args.m - work.row, cols = args.n - work.col, depth = work.k_count;
    int steps = ceil_div(depth, Shape::kK), warp = cutlass::canonical_warp_idx_sync();
    if constexpr (Mma::kStages == 2)
      if (A::fit(a, lda, rows, depth) && B::fit(b, ldb, cols, depth))
        return VectorMma(shared, thread, warp, thread % 32)(steps, sums, {a, lda, rows, depth, thread},
                                                            {b, ldb, cols, depth, thread}, sums);
    Mma(shared, thread, warp, thread % 32)(steps, sums,
                                           iterator<typename Mma::IteratorA>(a, lda, {rows, depth}, thread),
                                           iterator<typename Mma::IteratorB>(b, ldb, {depth, cols}, thread), sums);
  }

  template <class Iterator>
  static Iterator iterator(const float* corner, i64 pitch, cutlass::MatrixCoord extent, int thread) {
    typename Iterator::Params layout{typename Iterator::Layout(pitch)};
    return Iterator(layout, const_cast<float*>(corner), extent, thread, {0, 0});
  }

  // The accumulators lie as cutlass::gemm::warp::MmaSimtTileIterator lays them out.
  static void store(const Arguments& args, const typename Mma::FragmentC& sums, int warp, int lane) {
    constexpr int kRows = Lanes::LaneMmaShape::kM, kLength = Lanes::LaneMmaShape::kN;
    constexpr int kAcross = Accumulators::Iterations::kColumn, kRuns = kRows * kAcross;
    Work work = work_of(args);
    Output<> output(args, work);
    cutlass::MatrixCoord in_warp = Lanes::get_lane_layout().inverse(lane);
    int row = work.row + warp % Mma::WarpCount::kM * Warp::Shape::kM + in_warp.row() * kRows;
    int col = work.col + warp / Mma::WarpCount::kM * Warp::Shape::kN + in_warp.column() * kLength;
    auto step = [](int i) { return Place{0, i / kAcross, i % kAcross * Accumulators::Delta::kColumn}; };
#pragma unroll
    for (int block = 0; block < Accumulators::Iterations::kRow; ++block) {
      float runs[kRuns][kLength];
#pragma unroll
      for (int i = 0; i < kRuns * kLength; ++i) runs[i / kLength][i % kLength] = sums[block * kRuns * kLength + i];
      output.store_runs({0, row + block * Accumulators::Delta::kRow, col}, step, runs);
    }
  }
};

}  // namespace gemm
