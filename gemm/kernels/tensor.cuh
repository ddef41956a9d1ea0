// Float32 products on Hopper's tensor cores, from 16-bit pieces.
//
// Blocks are persistent and their warpgroups specialise. The loader streams `a` as float32 into a ring of raw tiles.
// Two consumers split 64 rows each in registers and feed wgmma from there. The pieces of `b` reach a second ring
// either from a converter warpgroup, in the same launch, or ready-made from `pack`.
#pragma once
#include "cute/arch/cluster_sm90.hpp"
#include "cute/arch/mma_sm90_gmma.hpp"
#include "cutlass/arch/reg_reconfig.h"
#include "guard.cuh"
#include "ring.cuh"
#include "tensor_store.cuh"

namespace gemm {

enum class Precision { bf16x6, f16x3, guarded };

// Config gives kPrecision, kPanel (wgmma's n), kPanels, kPacked, kCluster, kAlongKA, kAlongKB, kTransposedOut,
// kRawStages, kPlaneStages, kSharedBytes, and the instructions MmaBf16 and MmaF16.
template <class Config>
class Tensor {
  static constexpr int kM = 128, kPanel = Config::kPanel, kPanels = Config::kPanels, kN = kPanel * kPanels;
  static constexpr int kCluster = Config::kCluster, kConsumerWarps = 8, kPackDepth = 64;
  static constexpr bool kPacked = Config::kPacked, kMayBeF16 = Config::kPrecision != Precision::bf16x6;
  static_assert(kPacked || (kPanels == 1 && kCluster == 1 && !kMayBeF16), "the converter makes one panel of bf16x6");

  using A = RawTile<kM, Config::kAlongKA>;
  using B = RawTile<kPanel, Config::kAlongKB>;
  using Store = TensorStore<kN, Config::kTransposedOut>;

  struct Shared {
    float raw[Config::kRawStages][A::kFloats + (kPacked ? 0 : B::kFloats)];
    uint4 planes[Config::kPlaneStages][kPanel * (kMayBeF16 ? F16x3::kBytesPerRow : Bf16x6::kBytesPerRow) / 16];
    float patches[kConsumerWarps][Store::kPatchFloats];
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
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    if (threadIdx.x == 0) {
      shared.raw_barriers.init(kRawThreads, kConsumerWarps + (kPacked ? 0 : 4));
      shared.plane_barriers.init(kPacked ? 1 : 4, kConsumerWarps * kCluster);
      cutlass::arch::fence_barrier_init();
    }
    if (kCluster > 1) cute::cluster_sync();
    else __syncthreads();
    await_earlier_kernels();

    Tensor block{args, shared};
    int role = cutlass::canonical_warp_group_idx();
    if (role < 2) {
      cutlass::arch::warpgroup_reg_alloc<kPacked ? 232 : 200>();
      block.each_work([&](const Work& work) { block.consume(work); });
    } else {
      cutlass::arch::warpgroup_reg_dealloc<kPacked ? 40 : 56>();
      if (kPacked || role == 2) block.each_work([&](const Work& work) { block.load(work); });
      else block.each_work([&](const Work& work) { block.convert(work); });
      asm volatile("cp.async.wait_all;" ::: "memory");
    }
    if (kCluster > 1) cute::cluster_sync();  // a block's barriers must outlive its neighbour's arrivals
  }

  // Splits one panel of `b`, kPackDepth deep, into the workspace: [matrix][panel][step][what RawTile::split writes].
  static void pack(const Arguments& args) {
    __shared__ __align__(128) float tiles[kPackDepth / kRawDepth][B::kFloats];
    // Blocks go backwards along the operand's lines: what the survey read last may still be in L2.
    int steps = ceil_div(args.k, kPackDepth), panels = ceil_div(args.n, kPanel), index = gridDim.x - 1 - blockIdx.x;
    Work work{args.matrix(index / (steps * panels), args.b_slots)};
    work.col = (Config::kAlongKB ? index / steps : index) % panels * kPanel;
    work.k_begin = (Config::kAlongKB ? index : index / panels) % steps * kPackDepth;
    auto b = B::reader(args.b, args.b_strides, work.batch, work.col, work.k_begin, args.n);
    await_earlier_kernels();
#pragma unroll 1
    for (int k = 0; k < kPackDepth; k += kRawDepth) B::fill(b, tiles[k / kRawDepth], k, args.k - work.k_begin - k, threadIdx.x);
    commit_copies();
    bool f16 = runs_f16(args);
    const float* unscales = args.region<float>(args.regions.scales) + RowNumbers{args}.first_of_b(work.batch);
    auto scale = [&](int row) { return reciprocal_of_power(f16 ? unscales[min(work.col + row, args.n - 1)] : kBf16Unscale); };
    await_copies();
    with_format(f16, [&](auto format) {
      using Format = decltype(format);
      uint4* planes = reinterpret_cast<uint4*>(packed_panel(args, work, Format::kPlanes));
#pragma unroll
      for (int k = 0; k < kPackDepth; k += kRawDepth) {
        int chunk = k / Format::kDepth * Format::kBytesPerRow / 16 + k % Format::kDepth / 8;
        B::template split<Format>(tiles[k / kRawDepth], planes + chunk * kPanel, threadIdx.x, scale);
      }
    });
  }

 private:
  Tensor(const Arguments& args, Shared& shared)
      : args_(args), shared_(shared), raw_{shared.raw_barriers}, planes_{shared.plane_barriers}, f16_(runs_f16(args)) {}

  static bool runs_f16(const Arguments& args) {
    if (Config::kPrecision != Precision::guarded) return kMayBeF16;
    return __any_sync(~0u, args.region<Evidence>(args.regions.evidence)->allows_f16());
  }

  template <class Body>
  static void with_format(bool f16, Body body) {
    if constexpr (kMayBeF16) if (f16) body(F16x3());
    if constexpr (Config::kPrecision != Precision::f16x3) if (!f16) body(Bf16x6());
  }

  static i64 panel_bytes(const Arguments& args, int planes) { return i64(ceil_div(args.k, kPackDepth)) * (kPackDepth * kPanel * 2 * planes); }

  // Where the pieces of the panel at the work's column and first k begin.
  static char* packed_panel(const Arguments& args, const Work& work, int planes) {
    i64 panel = i64(work.batch.offset(args.b_slots)) * ceil_div(args.n, kPanel) + work.col / kPanel;
    return args.region<char>(args.regions.planes) + panel * panel_bytes(args, planes) + i64(work.k_begin) * (kPanel * 2 * planes);
  }

  // The blocks of a cluster take neighbouring rows and share `b`.
  template <class Body>
  void each_work(Body body) {
    for (int index = blockIdx.x / kCluster; index < args_.work_count; index += gridDim.x / kCluster) {
      Work work = args_.work(index, kM * kCluster, kN);
      work.row += blockIdx.x % kCluster * kM;
      body(work);
    }
  }

  int depth() const { return f16_ ? F16x3::kDepth : Bf16x6::kDepth; }
  bool has_panel(const Work& work, int panel) const { return panel == 0 || work.col + panel * kPanel < args_.n; }

  void load(const Work& work) {
    int thread = threadIdx.x % kRawThreads, planes = f16_ ? F16x3::kPlanes : Bf16x6::kPlanes, bytes = kPanel * depth() * 2 * planes;
    auto a = A::reader(args_.a, args_.a_strides, work.batch, work.row, work.k_begin, args_.m);
    auto b = B::reader(args_.b, args_.b_strides, work.batch, work.col, work.k_begin, args_.n);
    const char* packed = packed_panel(args_, work, planes);
    for (int k = 0; k < work.k_count; packed += bytes) {
#pragma unroll 1
      for (int end = k + depth(); k < end; k += kRawDepth, raw_.advance()) {
        raw_.await_empty();
        A::fill(a, shared_.raw[raw_.stage], k, work.k_count - k, thread);
        if (!kPacked) B::fill(b, shared_.raw[raw_.stage] + A::kFloats, k, work.k_count - k, thread);
        raw_.filled_when_copies_land();
      }
      if (kPacked && thread == 0)
#pragma unroll 1
        for (int panel = 0; panel < kPanels && has_panel(work, panel); ++panel, planes_.advance()) {
          planes_.await_empty();
          planes_.template fill<kCluster>(shared_.planes[planes_.stage], packed + panel * panel_bytes(args_, planes), bytes);
        }
      __syncwarp();
    }
  }

  void convert(const Work& work) {
    for (int k = 0; k < work.k_count; k += kRawDepth, raw_.advance(), planes_.advance()) {
      raw_.await_full();
      planes_.await_empty();
      B::template split<Bf16x6>(shared_.raw[raw_.stage] + A::kFloats, shared_.planes[planes_.stage], threadIdx.x % kRawThreads,
                                [](int) { return 1 / kBf16Unscale; });
      planes_.filled_by_warp();
      raw_.release();
    }
  }

  void consume(const Work& work) {
    int warp = cutlass::canonical_warp_idx_sync(), row = warp * 16 + opaque(threadIdx.x) % 32 / 4;
    if (work.row + warp / 4 * 64 >= args_.m) return pass_by(work);
    const float* unscales = args_.region<float>(args_.regions.scales);
    float scales[2], totals[kPanels][kPanel / 2] = {};
#pragma unroll
    for (int i = 0; i < 2; ++i)
      scales[i] = reciprocal_of_power(f16_ ? unscales[RowNumbers{args_}.first_of_a(work.batch) + work.row + row + 8 * i] : kBf16Unscale);
    unsigned offset = opaque(A::at(row, threadIdx.x % 4 * 8));
    with_format(f16_, [&](auto format) {
      for (int k = 0; k < work.k_count; k += format.kDepth) step<decltype(format)>(work, offset, scales, totals);
    });
    float unscale[2] = {reciprocal_of_power(scales[0]), reciprocal_of_power(scales[1])};
    Store::store(args_, work, work.row + warp * 16, reinterpret_cast<float (&)[kN / 2]>(totals), unscale,
                 f16_ ? unscales + RowNumbers{args_}.first_of_b(work.batch) : nullptr, shared_.patches[warp]);
  }

  // A warpgroup whose rows lie past the result only keeps the rings turning.
  void pass_by(const Work& work) {
    for (int k = 0; k < work.k_count; k += depth()) {
      for (int i = 0; i < depth(); i += kRawDepth, raw_.advance()) raw_.await_full(), raw_.release();
      for (int panel = 0; panel < kPanels && has_panel(work, panel); ++panel, planes_.advance())
        planes_.await_full(), planes_.template release<kCluster>();
    }
  }

  // Adds Format::kDepth columns of k to the totals.
  template <class Format>
  void step(const Work& work, unsigned offset, const float (&scales)[2], float (&totals)[kPanels][kPanel / 2]) {
    unsigned pieces[Format::kPlanes][Format::kDepth / 16][4];
#pragma unroll
    for (int k = 0; k < Format::kDepth; k += kRawDepth, raw_.advance()) {
      raw_.await_full();
      float values[2][8];
#pragma unroll
      for (int half = 0; half < 2; ++half) A::template read<8>(shared_.raw[raw_.stage], offset, 8 * half, 0, values[half]);
      raw_.release();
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
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      if (!has_panel(work, panel)) break;
      float sums[kPanel / 2];
      planes_.await_full();
      multiply_pieces<Format>(pieces, shared_.planes[planes_.stage], sums);
      planes_.template release<kCluster>();
      planes_.advance();
#pragma unroll
      for (int i = 0; i < kPanel / 2; ++i) totals[panel][i] += sums[i];
    }
  }

  // The tensor core truncates as it adds. So it starts from zero and takes the smallest products first.
  template <class Format>
  static void multiply_pieces(const unsigned (&a)[Format::kPlanes][Format::kDepth / 16][4], const uint4* b, float (&sums)[kPanel / 2]) {
    using Mma = cute::conditional_t<Format::kPlanes == 2, typename Config::MmaF16, typename Config::MmaBf16>;
    // An unswizzled descriptor, in units of 16 bytes: 8 x 8 blocks lie kPanel apart along k and 8 apart along n.
    uint64_t descriptor = (cute::cast_smem_ptr_to_uint(b) & 0x3FFFF) >> 4 | uint64_t(kPanel) << 16 | uint64_t(8) << 32;
    cute::warpgroup_arrive();
    bool add = false;
#pragma unroll
    for (int order = Format::kPlanes - 1; order >= 0; --order)
#pragma unroll
      for (int plane = 0; plane <= order; ++plane)
#pragma unroll
        for (int k = 0; k < Format::kDepth; k += 16, add = true)
          issue<Mma>(a[plane][k / 16], descriptor + ((order - plane) * Format::kDepth + k) / 8 * kPanel, sums, add,
                     cute::make_int_sequence<kPanel / 2>());
    cute::warpgroup_commit_batch();
    cute::warpgroup_wait<0>();
#pragma unroll
    for (float& sum : sums) cute::warpgroup_fence_operand(sum);
  }

  template <class Mma, int... kIndex>
  static void issue(const unsigned (&a)[4], uint64_t b, float* sums, bool add, cute::int_sequence<kIndex...>) {
    using cute::SM90::GMMA::ScaleOut;
    Mma::fma(a[0], a[1], a[2], a[3], b, sums[kIndex]..., add ? ScaleOut::One : ScaleOut::Zero);
  }
};

}  // namespace gemm
