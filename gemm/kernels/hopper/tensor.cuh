// Float32 products on Hopper's tensor cores, from 16-bit pieces.
//
// Blocks are persistent and their warpgroups specialise. The loader streams `a` as float32 into a ring of raw tiles.
// One or two consumers split 64 rows each in registers and feed wgmma from there. The pieces of `b` reach a second ring
// either from a converter warpgroup, in the same launch, or ready-made from Planes::presplit. No block waits for
// another.
//
// Shared memory, in order, and who writes and reads each part:
//
//              +-----------------------------------+
//   loader --> | raw tiles: kRawStages of          | --> consumers (a), converter (b)
//              |   a: kRows x 32 floats            |
//              |   b: kPanel x 32, unless presplit |
//              +-----------------------------------+
//   loader or  | pieces of b: kPlaneStages of      | --> wgmma
//   converter  |   [plane][chunk of 8 k][row][8]   |
//              +-----------------------------------+
//   consumers  | a patch for each consumer warp    | --> the same warp, on the way to the result
//              +-----------------------------------+
//              | two barriers a stage: full, empty |
//              +-----------------------------------+
#pragma once
#include "cute/arch/mma_sm90_gmma.hpp"
#include "cutlass/arch/reg_reconfig.h"
#include "split/planes.cuh"
#include "hopper/ring.cuh"
#include "hopper/tensor_store.cuh"

namespace gemm {

// Config gives kArithmetic, kRows, kPanel (wgmma's n), kPanels, kPresplit, kAlongKA, kAlongKB, kTransposedOut,
// kRawStages, kPlaneStages, kResident, kSharedBytes, and the instructions MmaBf16 and MmaF16.
template <class Config>
class Tensor {
  static constexpr int kM = Config::kRows, kPanel = Config::kPanel, kPanels = Config::kPanels, kN = kPanel * kPanels,
                       kConsumerWarps = kM / 16;
  static constexpr int kConsumers = kM / 64;
  static constexpr bool kPresplit = Config::kPresplit;

  // An SM has 65,536 registers, which is 512 for one thread of each of its warpgroups. A kernel starts with equal
  // shares, rounded down to a multiple of 8; producers then give up what they do not need, and consumers take it.
  //
  //   tile             blocks an SM   warpgroups a block   at the start   consumers   producers
  //   128, presplit    1              3                    3 x 168        2 x 232     1 x 40
  //   128              1              4                    4 x 128        2 x 208     2 x 48
  //   64               2              3                    3 x 80         1 x 144     2 x 48
  //
  // Of a consumer's 232, a tile 256 wide needs 128 for its totals, 64 for a panel's sums and 32 for the pieces of `a`.
  static constexpr int kProducers = kPresplit ? 1 : 2, kWarpgroups = kConsumers + kProducers;
  static constexpr int kBlockRegisters = 512 / (Config::kResident * kWarpgroups) / 8 * 8 * kWarpgroups;
  static constexpr int kProducerRegisters = kPresplit ? 40 : 48;
  static constexpr int kConsumerRegisters = (kBlockRegisters - kProducers * kProducerRegisters) / kConsumers / 8 * 8;

  using SplitB = Planes<Config::kArithmetic, kPanel, Config::kAlongKB>;
  using A = RawTile<kM, Config::kAlongKA>;
  using B = typename SplitB::Tile;
  using Store = TensorStore<kN, Config::kTransposedOut>;
  using Totals = float[kPanels][kPanel / 2];
  template <class Format>
  using Pieces = unsigned[Format::kPlanes][Format::kDepth / 16][4];
  static_assert(kPresplit || (kPanels == 1 && !SplitB::kMayBeF16), "the converter makes one panel of bf16x6");

  struct Shared {
    float raw[Config::kRawStages][A::kFloats + (kPresplit ? 0 : B::kFloats)];
    uint4 planes[Config::kPlaneStages][kPanel * (SplitB::kMayBeF16 ? F16x3::kBytesPerRow : Bf16x6::kBytesPerRow) / 16];
    float patches[kConsumerWarps][kPatchFloats];
    RingBarriers<Config::kRawStages> raw_barriers;
    RingBarriers<Config::kPlaneStages> plane_barriers;
  };
  static_assert(sizeof(Shared) == Config::kSharedBytes, "the launch and the kernel disagree on shared memory");

  const Arguments& args_;
  Shared& shared_;
  Ring<Config::kRawStages> raw_;
  Ring<Config::kPlaneStages> planes_;
  bool f16_;

 public:
  static void multiply(const Arguments& args) {
    extern __shared__ __align__(128) char memory[];
    // After a shuffle the compiler keeps the address, and does not derive it from a slow special register at every
    // step.
    Shared& shared =
        *static_cast<Shared*>(__cvta_shared_to_generic(__shfl_sync(~0u, cute::cast_smem_ptr_to_uint(memory), 0)));
    if (threadIdx.x == 0) {
      shared.raw_barriers.init(kRawThreads, 32 * kConsumerWarps + (kPresplit ? 0 : kRawThreads));
      shared.plane_barriers.init(kPresplit ? 1 : kRawThreads / 32, 32 * kConsumerWarps);
      cutlass::arch::fence_barrier_init();
    }
    __syncthreads();
    await_earlier_kernels();

    Tensor block{args, shared};
    int role = cutlass::canonical_warp_group_idx();
    if (role < kConsumers) {
      cutlass::arch::warpgroup_reg_alloc<kConsumerRegisters>();
      block.each_work([&](const Work& work) { block.consume(work); });
    } else {
      cutlass::arch::warpgroup_reg_dealloc<kProducerRegisters>();
      if (kPresplit || role == kConsumers) block.each_work([&](const Work& work) { block.load(work); });
      else block.each_work([&](const Work& work) { block.convert(work); });
      asm volatile("cp.async.wait_all;" ::: "memory");
    }
  }

 private:
  Tensor(const Arguments& args, Shared& shared)
      : args_(args),
        shared_(shared),
        raw_{shared.raw_barriers},
        planes_{shared.plane_barriers},
        f16_(SplitB::are_f16(args)) {}

  template <class Body>
  void each_work(Body body) {
    for (int index = blockIdx.x; index < args_.work_count; index += gridDim.x) body(args_.work(index, kM, kN));
  }

  int depth() const { return f16_ ? F16x3::kDepth : Bf16x6::kDepth; }
  bool has_panel(const Work& work, int panel) const { return panel == 0 || work.col + panel * kPanel < args_.n; }

  void load(const Work& work) {
    int thread = threadIdx.x % kRawThreads, bytes = depth() * SplitB::bytes_per_k(f16_);
    constexpr bool kTransposed = Config::kTransposedOut;
    prefetch_line_ends<kTransposed, 1, kTransposed ? kN : kM, kTransposed ? kM : kN, kTransposed ? 64 : Store::kWidth,
                       kRawThreads>(args_, work, thread);
    auto a = A::reader(args_.a, args_.a_strides, work.batch, work.row, work.k_begin, args_.m);
    auto b = B::reader(args_.b, args_.b_strides, work.batch, work.col, work.k_begin, args_.n, args_.b_is_hot);
    const char* pieces = kPresplit ? SplitB::origin(args_, f16_) + SplitB::offset(args_, work, f16_) : nullptr;
    for (int k = 0; k < work.k_count; pieces += bytes) {
#pragma unroll 1
      for (int end = k + depth(); k < end; k += kRawDepth, raw_.advance()) {
        raw_.await_empty();
        A::fill(a, shared_.raw[raw_.stage], k, work.k_count - k, thread);
        if (!kPresplit) B::fill(b, shared_.raw[raw_.stage] + A::kFloats, k, work.k_count - k, thread);
        raw_.filled_when_copies_land();
      }
      if (kPresplit && thread == 0)
#pragma unroll 1
        for (int panel = 0; panel < kPanels && has_panel(work, panel); ++panel, planes_.advance()) {
          planes_.await_empty();
          planes_.fill(shared_.planes[planes_.stage], pieces + panel * SplitB::panel_bytes(args_, f16_), bytes);
        }
      __syncwarp();
    }
  }

  void convert(const Work& work) {
    for (int k = 0; k < work.k_count; k += kRawDepth, raw_.advance(), planes_.advance()) {
      raw_.await_full();
      planes_.await_empty();
      B::template split<Bf16x6>(shared_.raw[raw_.stage] + A::kFloats, shared_.planes[planes_.stage],
                                threadIdx.x % kRawThreads, [](int) { return 1 / kBf16Unscale; });
      planes_.filled_by_warp();
      raw_.release();
    }
  }

  void consume(const Work& work) {
    int warp = cutlass::canonical_warp_idx_sync(), row = warp * 16 + opaque(threadIdx.x) % 32 / 4;
    if (kConsumers > 1 && work.row + warp / 4 * 64 >= args_.m) return pass_by(work);
    float scales[2];
#pragma unroll
    for (int i = 0; i < 2; ++i)
      scales[i] =
          reciprocal_of_power(f16_ ? RowNumbers{args_}.unscales_a(work.batch)[work.row + row + 8 * i] : kBf16Unscale);
    unsigned offset = opaque(A::at(row, threadIdx.x % 4 * 8));
    Totals totals = {};
    SplitB::with_format(f16_, [&](auto format) { sum<decltype(format)>(work, offset, scales, totals); });
    float unscale[2] = {reciprocal_of_power(scales[0]), reciprocal_of_power(scales[1])};
    Store::store(args_, work, work.row + warp * 16, reinterpret_cast<float (&)[kN / 2]>(totals), unscale,
                 f16_ ? RowNumbers{args_}.unscales_b(work.batch) : nullptr, shared_.patches[warp]);
  }

  // A warpgroup whose rows lie past the result only keeps the rings turning.
  void pass_by(const Work& work) {
#pragma unroll 1
    for (int k = 0; k < work.k_count; k += depth()) {
      for (int i = 0; i < depth(); i += kRawDepth, raw_.advance()) raw_.await_full(), raw_.release();
      for (int panel = 0; panel < kPanels && has_panel(work, panel); ++panel, planes_.advance())
        planes_.await_full(), planes_.release();
    }
  }

  template <class Format>
  void sum(const Work& work, unsigned offset, const float (&scales)[2], Totals& totals) {
    for (int k = 0; k < work.k_count; k += Format::kDepth) {
      Pieces<Format> pieces;
#pragma unroll
      for (int part = 0; part < Format::kDepth; part += kRawDepth) split<Format>(offset, scales, part, pieces);
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel)
        if (has_panel(work, panel)) add_panel<Format>(pieces, totals[panel]);
    }
  }

  // Takes 8 values of each of the thread's two rows from the next raw tile, as the pieces from `k` on.
  template <class Format>
  void split(unsigned offset, const float (&scales)[2], int k, Pieces<Format>& pieces) {
    float values[2][8];
    raw_.await_full();
#pragma unroll
    for (int half = 0; half < 2; ++half)
      A::template read<8>(shared_.raw[raw_.stage], offset, 8 * half, 0, values[half]);
    raw_.release();
    raw_.advance();
#pragma unroll
    for (int i = 0; i < 8; ++i) {  // wgmma's order: a pair of the upper row, the same of the lower, the next pair
      float* pair = values[i % 2] + i / 2 * 2;
      float scale = Format::kPlanes == 2 ? scales[i % 2] : 1 / kBf16Unscale;
      pair[0] *= scale, pair[1] *= scale;
#pragma unroll
      for (int plane = 0; plane < Format::kPlanes; ++plane) {
        unsigned& piece = pieces[plane][k / 16 + i / 4][i % 4];
        piece = Format::peel(pair[0], pair[1]);
        cute::warpgroup_fence_operand(piece);
      }
    }
  }

  // Multiplies by the next panel in the ring. The tensor core truncates as it adds, so it starts from zero and takes
  // the smallest products first; the CUDA cores keep the totals.
  template <class Format>
  void add_panel(const Pieces<Format>& a, float (&totals)[kPanel / 2]) {
    using Mma = cute::conditional_t<Format::kPlanes == 2, typename Config::MmaF16, typename Config::MmaBf16>;
    // An unswizzled descriptor, in units of 16 bytes: 8 x 8 blocks lie kPanel apart along k and 8 apart along n.
    uint64_t b = (cute::cast_smem_ptr_to_uint(shared_.planes[planes_.stage]) & 0x3FFFF) >> 4 | uint64_t(kPanel) << 16 |
                 uint64_t(8) << 32;
    float sums[kPanel / 2];
    planes_.await_full();
    cute::warpgroup_arrive();
    bool add = false;
#pragma unroll
    for (int order = Format::kPlanes - 1; order >= 0; --order)
#pragma unroll
      for (int plane = 0; plane <= order; ++plane)
#pragma unroll
        for (int k = 0; k < Format::kDepth; k += 16, add = true)
          issue<Mma>(a[plane][k / 16], b + ((order - plane) * Format::kDepth + k) / 8 * kPanel, sums, add,
                     cute::make_int_sequence<kPanel / 2>());
    cute::warpgroup_commit_batch();
    cute::warpgroup_wait<0>();
#pragma unroll
    for (float& sum : sums) cute::warpgroup_fence_operand(sum);
    planes_.release();
    planes_.advance();
#pragma unroll
    for (int i = 0; i < kPanel / 2; ++i) totals[i] += sums[i];
  }

  template <class Mma, int... kIndex>
  static void issue(const unsigned (&a)[4], uint64_t b, float* sums, bool add, cute::int_sequence<kIndex...>) {
    using cute::SM90::GMMA::ScaleOut;
    Mma::fma(a[0], a[1], a[2], a[3], b, sums[kIndex]..., add ? ScaleOut::One : ScaleOut::Zero);
  }
};

}  // namespace gemm
