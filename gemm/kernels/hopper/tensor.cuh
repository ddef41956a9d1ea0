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
//   consumers  | a patch for each consumer warp    | --> the same warp, on the way to the result, or plain.cuh's ring
//              +-----------------------------------+
//              | two barriers a stage: full, empty |
//              +-----------------------------------+
#pragma once
#include "cutlass/arch/reg_reconfig.h"
#include "hopper/summer.cuh"
#include "hopper/sample.cuh"
#include "hopper/tasks.cuh"
#include "split/plain.cuh"
#include "split/planes.cuh"
#include "split/store.cuh"

namespace gemm {

// Config gives kArithmetic, kRows, kPanel (wgmma's n), kPanels, kPresplit, kAlongKA, kTransposedOut, kInvariant,
// kSwapped, kRawStages, kPlaneStages, kResident, kSharedBytes, and the instructions MmaBf16 and MmaF16.
template <class Config>
class Tensor {
  static constexpr int kM = Config::kRows, kPanel = Config::kPanel, kPanels = Config::kPanels, kN = kPanel * kPanels,
                       kConsumerWarps = kM / 16;
  static constexpr int kConsumers = kM / 64;
  static constexpr bool kPresplit = Config::kPresplit, kInvariant = Config::kInvariant;

  // An SM has 65,536 registers, which is 512 for one thread of each of its warpgroups. A kernel starts with equal
  // shares, rounded down to a multiple of 8; producers then give up what they do not need, and consumers take it.
  //
  //   tile             blocks an SM   warpgroups a block   at the start   consumers   producers
  //   128, presplit    1              3                    3 x 168        2 x 232     1 x 40
  //   128              1              4                    4 x 128        2 x 208     2 x 48
  //     to 96 wide                                                        2 x 184     2 x 72
  //   64               2              3                    3 x 80         1 x 144     2 x 48
  //
  // Of a consumer's 232, a tile 256 wide needs 128 for its totals, 64 for a panel's sums and 32 for the pieces of `a`.
  // Where the loader copies b too, it gets what the consumers can spare: each copy in flight holds an address.
  static constexpr int kProducers = kPresplit ? 1 : 2, kWarpgroups = kConsumers + kProducers;
  static constexpr int kBlockRegisters = 512 / (Config::kResident * kWarpgroups) / 8 * 8 * kWarpgroups;
  static constexpr int kProducerRegisters = kPresplit ? 40 : kM == 128 && kN <= 96 ? 72 : 48;
  static constexpr int kConsumerRegisters = (kBlockRegisters - kProducers * kProducerRegisters) / kConsumers / 8 * 8;

  using SplitB = Planes<Config::kArithmetic, kPanel>;
  using A = RawTile<kM, Config::kAlongKA>;
  using Store = TensorStore<kN, Config::kTransposedOut>;
  using Totals = float[kPanels][kPanel / 2];
  using Mender = Plain<kPanel, Config::kAlongKA, kPatchFloats>;
  static_assert(kPresplit || (kPanels == 1 && !SplitB::kMayBeF16), "the converter makes one panel of bf16x6");

  struct Shared {
    float raw[Config::kRawStages][A::kFloats + (kPresplit ? 0 : RawTile<kPanel, true>::kFloats)];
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
  Sample sample_;
  unsigned sample_bit_ = 0;  // of the task at hand

 public:
  static void multiply(const Arguments& args) {
    Shared& shared = dynamic_shared<Shared>();
    if (threadIdx.x == 0) {
      shared.raw_barriers.init(kRawThreads, 32 * kConsumerWarps + (kPresplit ? 0 : kRawThreads));
      shared.plane_barriers.init(kPresplit ? 1 : kRawThreads / 32, 32 * kConsumerWarps);
    }
    __syncthreads();
    await_earlier_kernels();

    Tensor block{args, shared};
    int role = cutlass::canonical_warp_group_idx();
    if (role < kConsumers) {
      cutlass::arch::warpgroup_reg_alloc<kConsumerRegisters>();
      if (kPresplit && !kInvariant && block.is_short()) block.sample_.template take<kM, kN>(args, blockIdx.x);
      block.each_work([&](const Task& work) { block.consume(work); });
    } else {
      cutlass::arch::warpgroup_reg_dealloc<kProducerRegisters>();
      if (kPresplit || args.b_along_k) block.template produce<RawTile<kPanel, true>>(role == kConsumers);
      else block.template produce<RawTile<kPanel, false>>(role == kConsumers);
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
    Tasks<kM, kN>::each(args_, kPresplit && !kInvariant && Gram::is_possible(args_), body);
  }

  bool is_short() const { return Config::kArithmetic != Arithmetic::guarded && args_.k <= kShortDepth; }
  int depth() const { return f16_ ? F16x3::kDepth : Bf16x6::kDepth; }
  bool has_panel(const Task& work, int panel) const {
    return panel == 0 || work.col + panel * kPanel < (work.mirrored ? min(args_.n, work.row + kM) : args_.n);
  }

  // The main loops do not depend on b's order, so one kernel serves both.
  template <class B>
  void produce(bool is_loader) {
    if (kPresplit || is_loader) each_work([&](const Task& work) { load<B>(work); });
    else each_work([&](const Task& work) { convert<B>(work); });
  }

  template <class B>
  void load(const Task& work) {
    int thread = threadIdx.x % kRawThreads, bytes = depth() * SplitB::bytes_per_k(f16_);
    constexpr bool kTransposed = Config::kTransposedOut;
    prefetch_line_ends<kTransposed, 1, kTransposed ? kN : kM, kTransposed ? kM : kN, kTransposed ? 64 : Store::kWidth,
                       kRawThreads>(args_, work, thread);
    auto a = A::reader(args_.a, args_.a_strides, work.batch, work.row, work.k_begin, args_.m);
    auto b = B::reader(args_.b, args_.b_strides, work.batch, work.col, work.k_begin, args_.n, args_.b_is_hot);
    const char* pieces = kPresplit ? SplitB::pieces(args_, work, f16_) : nullptr;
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

  template <class B>
  void convert(const Task& work) {
    for (int k = 0; k < work.k_count; k += kRawDepth, raw_.advance(), planes_.advance()) {
      raw_.await_full();
      planes_.await_empty();
      B::template split<Bf16x6>(shared_.raw[raw_.stage] + A::kFloats, shared_.planes[planes_.stage],
                                threadIdx.x % kRawThreads, [](int) { return 1 / kBf16Unscale; });
      planes_.filled_by_warp();
      raw_.release();
    }
  }

  // With a presplit b, an earlier launch has looked for Gram matrices, and one sample serves for good.
  Care care_for(const Task& work) {
    if constexpr (kInvariant) return {false, is_short()};  // no other row may decide
    if constexpr (kPresplit) return {false, is_short() && sample_.one_signed};
    if ((is_short() || args_.m == args_.n) && (sample_bit_ *= 2) == 0)
      sample_.template take<kM, kN>(args_, work.index), sample_bit_ = 1;
    bool symmetric = sample_.symmetric & sample_bit_;
    return {symmetric, is_short() && (symmetric || sample_.one_signed)};
  }

  void consume(const Task& work) {
    int warp = cutlass::canonical_warp_idx_sync();
    Care care = care_for(work);
    if (kConsumers > 1 && work.row + warp / 4 * 64 >= args_.m) return pass_by(work);
    auto has = [&](int panel) { return has_panel(work, panel); };
    Summer<Config, Shared, decltype(has)> summer{args_, shared_, raw_, planes_, has};
    Totals totals = {};
    for (int left = work.k_count, depth; left > 0; left -= depth) {
      depth = min(left, args_.chain_length);
      SplitB::with_format(f16_, [&](auto format) {
        if constexpr (format.kPlanes == Bf16x6::kPlanes) {
          summer.sum(format, depth, care, totals);
        } else {
          const float* unscales = RowNumbers{args_}.unscales_a(work.batch) + (work.row + upper_row());
          summer.sum(format, depth, reciprocal_of_power(unscales[0]), reciprocal_of_power(unscales[8]), totals);
        }
      });
      if (work.k_count > args_.chain_length) carry(left != work.k_count, left != depth, totals);
    }
    auto& all = reinterpret_cast<float (&)[kN / 2]>(totals);
    warp = cutlass::canonical_warp_idx_sync();  // anew, or NVRTC 13.0 spills it over the main loop
    bool mended =
        Mender::template mend<Config::kArithmetic>(args_, work, f16_, warp / 4, warp / 4, shared_.patches, all, has);
    auto unscales =
        Unscales::of(args_, work, f16_, mended, work.row + upper_row(), nudge_share<F16x3::kDepth, true>(work.k_count));
    int row = work.row + warp * 16;
    if (row >= args_.m) return;
    if constexpr (kPresplit)
      if (work.mirrored) return Store::store_mirrored(args_, work, row, all, unscales, shared_.patches[warp]);
    Store::store(args_, work, row, all, unscales, shared_.patches[warp]);
  }

  // The second level of a long sum lies in the workspace, where each thread has its own places.
  void carry(bool earlier, bool more, Totals& totals) {
    constexpr int kThreads = 32 * kConsumerWarps;
    float4* place = args_.region<float4>(kCarriesRegion) + i64(blockIdx.x) * (kM * kN / 4) + opaque(threadIdx.x);
#pragma unroll
    for (int i = 0; i < kN / 8; ++i) {
      float* four = totals[i / (kPanel / 8)] + i % (kPanel / 8) * 4;
      float4 before = earlier ? place[i * kThreads] : float4{};
      float4 sums{four[0] + before.x, four[1] + before.y, four[2] + before.z, four[3] + before.w};
      if (more) place[i * kThreads] = sums, sums = {};
      four[0] = sums.x, four[1] = sums.y, four[2] = sums.z, four[3] = sums.w;
    }
  }

  // A warpgroup whose rows lie past the result only keeps the rings turning.
  void pass_by(const Task& work) {
#pragma unroll 1
    for (int k = 0; k < work.k_count; k += depth()) {
      for (int i = 0; i < depth(); i += kRawDepth, raw_.advance()) raw_.await_full(), raw_.release();
      for (int panel = 0; panel < kPanels && has_panel(work, panel); ++panel, planes_.advance())
        planes_.await_full(), planes_.release();
    }
  }
};

}  // namespace gemm
