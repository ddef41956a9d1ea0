// The pieces of `b` in global memory: [matrix][panel][step of k][plane][chunk of 8 k][row of the panel][8].
// One step of one panel is contiguous, and lies as the tensor cores read it, so one bulk copy brings it to them.
// The workspace has the panels of the launch's own columns, and a packed operand has them all.
#pragma once
#include "split/gram.cuh"
#include "split/guard.cuh"

namespace gemm {

template <Arithmetic kArithmetic, int kPanel>
struct Planes {
  static constexpr int kDepth = kPresplitDepth;  // k is padded to a multiple of this
  static constexpr bool kMayBeF16 = kArithmetic != Arithmetic::bf16x6;

  static bool are_f16(const Arguments& args) {
    if (kArithmetic != Arithmetic::guarded) return kMayBeF16;
    return __any_sync(~0u, args.k >= kGuardSample && args.region<Evidence>(kEvidenceRegion)->allows_f16());
  }

  template <class Body>
  static void with_format(bool f16, Body body) {
    if constexpr (kMayBeF16)
      if (f16) body(F16x3());
    if constexpr (kArithmetic != Arithmetic::f16x3)
      if (!f16) body(Bf16x6());
  }

  static int bytes_per_k(bool f16) { return kPanel * 2 * (f16 ? F16x3::kPlanes : Bf16x6::kPlanes); }
  static i64 panel_bytes(const Arguments& args, bool f16) {
    return i64(ceil_div(args.k, kDepth)) * (kDepth * bytes_per_k(f16));
  }

  // Of the panel at the work's column, from its first k on.
  static const char* pieces(const Arguments& args, const Work& work, bool f16) {
    if (!are_packed(args, f16)) return in_workspace(args, work, f16);
    return args.packed_region<char>(kPlanesRegion) + offset(args, work.col / kPanel, work, f16);
  }

  // The chunks that lie before the first plane's at this k.
  template <class Format>
  static unsigned chunk_of(unsigned k) {
    return k / Format::kDepth * (Format::kBytesPerRow / 16) + k % Format::kDepth / 8;
  }

  // Splits `b` into the workspace, one panel kDepth deep at a time, and looks for Gram matrices.
  template <bool kAlongKA, bool kAlongK>
  static void presplit(const Arguments& args) {
    using Tile = RawTile<kPanel, kAlongK>;
    __shared__ __align__(128) float tiles[kDepth / kRawDepth][Tile::kFloats];
    int steps = ceil_div(args.k, kDepth), panels = panel_count(args);
    await_earlier_kernels();
    int block = blockIdx.x - Gram::blocks(args);
    if (block < 0) return Gram::compare<kPanel, kAlongKA, kAlongK>(args, tiles[0], tiles[1]);
    bool f16 = are_f16(args);
    if (are_packed(args, f16)) return;
    if (kMayBeF16 && block == 0 && threadIdx.x == 0) args.region<Evidence>(kEvidenceRegion)->planes_are_f16 = f16;
    // Backwards along the operand's lines: what the survey read last may still be in L2.
    for (int index = RowNumbers{args}.matrices(args.b_slots) * panels * steps - 1 - block; index >= 0;
         index -= gridDim.x - Gram::blocks(args)) {
      Work work{args.matrix(index / (steps * panels), args.b_slots)};
      work.col = args.first_col + (kAlongK ? index / steps : index) % panels * kPanel;
      work.k_begin = (kAlongK ? index : index / panels) % steps * kDepth;
      auto b = Tile::reader(args.b, args.b_strides, work.batch, work.col, work.k_begin, args.n);
#pragma unroll 1
      for (int k = 0; k < kDepth; k += kRawDepth)
        Tile::fill(b, tiles[k / kRawDepth], k, args.k - work.k_begin - k, threadIdx.x);
      commit_copies();
      const float* unscales = RowNumbers{args}.unscales_b(work.batch);
      float scales[Tile::kSplitPasses];
#pragma unroll
      for (int pass = 0; pass < Tile::kSplitPasses; ++pass)
        scales[pass] = reciprocal_of_power(
            f16 ? unscales[min(work.col + Tile::split_row(threadIdx.x, pass), args.n - 1)] : kBf16Unscale);
      uint4* planes = reinterpret_cast<uint4*>(in_workspace(args, work, f16));
      await_copies();
      with_format(f16, [&](auto format) {
        using Format = decltype(format);
#pragma unroll
        for (int k = 0; k < kDepth; k += kRawDepth)
          Tile::template split<Format>(tiles[k / kRawDepth], planes + chunk_of<Format>(k) * kPanel, threadIdx.x,
                                       [&](int pass) { return scales[pass]; });
      });
      __syncthreads();
    }
  }

 private:
  static int panel_count(const Arguments& args) { return ceil_div(args.end_col - args.first_col, kPanel); }

  static i64 offset(const Arguments& args, i64 panel, const Work& work, bool f16) {
    return panel * panel_bytes(args, f16) + i64(work.k_begin) * bytes_per_k(f16);
  }

  static char* in_workspace(const Arguments& args, const Work& work, bool f16) {
    i64 panel = i64(work.batch.offset(args.b_slots)) * panel_count(args) + (work.col - args.first_col) / kPanel;
    return args.region<char>(kPlanesRegion) + offset(args, panel, work, f16);
  }

  static bool are_packed(const Arguments& args, bool f16) {
    return args.b_is_packed() && args.packed_region<Evidence>(kEvidenceRegion)->planes_are_f16 == f16;
  }
};

}  // namespace gemm
