// Float32 products from 16-bit pieces, on the tensor cores of any GPU from Ampere on.
//
// A block has one tile, and its warps do all the work in turn; the other blocks of its SM hide their waits. `a` streams
// in as float32 and is split in registers. The pieces of `b` come ready-made from Planes::presplit, or the block splits
// them itself. A warp has 16 rows of each band of 64, in wgmma's order, so the ending is the same as Hopper's.
//
// Shared memory:
//
//   presplit     kStages of | a: kRows x 32 floats | pieces of b |
//   otherwise    kStages of | a: kRows x 32 floats | b: kPanel x 32 floats |, then | pieces of b |
//   at the end   a patch for each warp, on the way to the result, or plain.cuh's ring
//
// Of a thread's 255 registers, a tile of 128 x 128 needs 128 for its totals, 48 for the pieces of `a`, 12 for those of
// 8 columns of `b`, and up to 32 for their sums.
#pragma once
#include "ampere/step.cuh"
#include "split/plain.cuh"
#include "split/planes.cuh"
#include "split/store.cuh"

namespace gemm {

// Config gives kArithmetic, kRows, kPanel, kPresplit, kAlongKA, kTransposedOut, kInvariant, kStages and kSharedBytes.
template <class Config>
class Mma {
  static constexpr int kM = Config::kRows, kN = Config::kPanel, kBands = kM / 64, kStages = Config::kStages;
  static constexpr bool kPresplit = Config::kPresplit, kTransposed = Config::kTransposedOut;
  static constexpr bool kInvariant = Config::kInvariant;  // then every tile sums alike, whatever the data
  static constexpr int kPlaneVectors = kN * kRawDepth / 8;

  using SplitB = Planes<Config::kArithmetic, kN>;
  using A = RawTile<kM, Config::kAlongKA>;
  using Along = RawTile<kN, true>;
  using Across = RawTile<kN, false>;
  using Store = TensorStore<kN, kTransposed>;
  using Totals = float[kBands][kN / 2];
  using Pieces = uint4[Bf16x6::kPlanes * kPlaneVectors];
  static_assert(kPresplit || !SplitB::kMayBeF16, "a block splits `b` for bf16x6 alone");

  union Shared {
    struct {
      float raw[kStages][A::kFloats + (kPresplit ? 0 : Along::kFloats)];
      Pieces planes[kPresplit ? kStages : 1];
    };
    float patches[kRawThreads / 32][kPatchFloats];
  };
  static_assert(sizeof(Shared) == Config::kSharedBytes, "the launch and the kernel disagree on shared memory");

 public:
  static void multiply(const Arguments& args) {
    Shared& shared = dynamic_shared<Shared>();
    await_earlier_kernels();
    Work work = work_of(args);
    bool f16 = SplitB::are_f16(args);
    bool mirrored = kPresplit && !kInvariant && args.gram_parts && Gram::holds(args, work.batch);
    if (mirrored && work.col >= work.row + kM) return;
    prefetch_line_ends<kTransposed, 1, kTransposed ? kN : kM, kTransposed ? kM : kN, kTransposed ? 64 : Store::kWidth,
                       kRawThreads>(args, work, threadIdx.x);

    Totals totals;
    auto& all = reinterpret_cast<float (&)[kBands * kN / 2]>(totals);
    Stash<kBands * kN / 2> earlier;
#pragma unroll 1
    for (int first = 0;; first += args.chain_length) {
#pragma unroll
      for (float& total : all) total = 0;
      SplitB::with_format(f16, [&](auto format) { add_chain(format, args, first, shared, totals); });
      __syncthreads();
      if (first > 0) earlier.each([&](int i, float total) { all[i] += total; });
      if (work_of(args).k_count - first <= args.chain_length) break;
      earlier.keep([&](int i) { return all[i]; });
    }
#pragma unroll 1
    for (int band = 0; band < kBands; ++band) {
      end_band(args, band, f16, mirrored, shared, totals[0]);
#pragma unroll
      for (int i = 0; i < (kBands - 1) * kN / 2; ++i) all[i] = all[i + kN / 2];
    }
  }

 private:
  // Worked out anew at each use, because the main loop has no registers to keep it in.
  static Work work_of(const Arguments& args) {
    Work work = args.work(opaque(blockIdx.x), kM, kN);
    work.col += args.first_col;
    return work;
  }

  // A thread has two rows of each band. Its row i lies `below(i)` under `upper_row()`.
  static constexpr int below(int i) { return i / 2 * 64 + i % 2 * 8; }

  // From `first` of the slice's k on.
  template <class Format>
  static void add_chain(Format, const Arguments& args, int first, Shared& shared, Totals& totals) {
    constexpr bool kIsF16 = Format::kPlanes == F16x3::kPlanes;
    Work work = work_of(args);
    work.k_begin += first;
    int depth = min(work.k_count - first, args.chain_length);
    auto a = A::reader(args.a, args.a_strides, work.batch, work.row, work.k_begin, args.m);
    auto b_along = Along::reader(args.b, args.b_strides, work.batch, work.col, work.k_begin, args.n, args.b_is_hot);
    auto b_across = Across::reader(args.b, args.b_strides, work.batch, work.col, work.k_begin, args.n, args.b_is_hot);
    const uint4* pieces = kPresplit ? reinterpret_cast<const uint4*>(SplitB::pieces(args, work, kIsF16)) : nullptr;
    auto load = [&](int k, int stage) {
      if (k < depth) {
        int thread = opaque(threadIdx.x);
        float *raw = shared.raw[stage], *raw_b = raw + A::kFloats;
        A::fill(a, raw, k, depth - k, thread);
        if constexpr (kPresplit) copy_pieces<Format>(pieces, k, shared.planes[stage]);
        else if (args.b_along_k) Along::fill(b_along, raw_b, k, depth - k, thread);
        else Across::fill(b_across, raw_b, k, depth - k, thread);
      }
      commit_copies();
    };
    const float* unscales = RowNumbers{args}.unscales_a(work.batch) + work.row + upper_row();
    float scales[2 * kBands];
#pragma unroll
    for (int i = 0; i < 2 * kBands; ++i) scales[i] = reciprocal_of_power(kIsF16 ? unscales[below(i)] : kBf16Unscale);
    unsigned offset = opaque(A::at(upper_row(), threadIdx.x % 4 * 8));

    // A presplit stage is free once the next is awaited. Otherwise it is free as soon as it is split.
    constexpr int kAhead = kStages - kPresplit;
#pragma unroll 1
    for (int stage = 0; stage < kAhead; ++stage) load(stage * kRawDepth, stage);
    // One large product cuts all that are added with it. If they have one sign, they are all cut the same way, and a
    // short sum has no rounding errors to hide that behind. The tiles of a symmetric result must all do alike.
    bool is_short = Config::kArithmetic == Arithmetic::bf16x6 && args.k < kGuardSample;
    bool alike = kInvariant || (is_short && !kPresplit && args.m == args.n && Gram::may_hold(args, work.batch));
#pragma unroll 1
    for (int k = 0, stage = 0; k < depth; k += kRawDepth, stage = stage + 1 == kStages ? 0 : stage + 1) {
      await_copies<kAhead - 1>();
      if (kPresplit) load(k + kAhead * kRawDepth, stage ? stage - 1 : kStages - 1);
      const float* raw = shared.raw[stage];
      if constexpr (!kPresplit) {
        int thread = opaque(threadIdx.x);
        auto lift = [](int) { return 1 / kBf16Unscale; };
        if (args.b_along_k) Along::template split<Format>(raw + A::kFloats, shared.planes[0], thread, lift);
        else Across::template split<Format>(raw + A::kFloats, shared.planes[0], thread, lift);
      }
      MmaStep<Format, kBands, kN, kInvariant || !kPresplit> step;
#pragma unroll
      for (int i = 0; i < 2 * kBands; ++i) {
        float values[8];
        A::template read<8>(raw, offset, below(i), 0, values);
        step.split(i / 2, i % 2, values, scales[i]);
      }
      if (!kPresplit) __syncthreads(), load(k + kAhead * kRawDepth, stage);
      const uint4* panel = shared.planes[kPresplit ? stage : 0];
      if (is_short && (alike || !step.has_both_signs()))
        step.template multiply<8>(panel, args.n - work.col, totals);
      else step.template multiply<16>(panel, args.n - work.col, totals);
    }
    int last = (depth - 1) / kRawDepth % kStages;
    if (!kIsF16 && args.k >= kGuardSample) nudge(shared.raw[last], shared.planes[kPresplit ? last : 0], totals);
  }

  // bf16x6 drifts so little that it moves only an eighth of its totals, by one place. The first two k of the last step
  // must show that a total has two terms, or it may be a copy.
  static void nudge(const float* raw, const uint4* panel, Totals& totals) {
    bool dense_rows[2 * kBands];
#pragma unroll
    for (int i = 0; i < 2 * kBands; ++i) {
      float values[2];
      A::template read<2>(raw, A::at(upper_row(), 0), below(i), 0, values);
      dense_rows[i] = values[0] != 0 && values[1] != 0;
    }
#pragma unroll
    for (int j = 0; j < kN / 4; ++j) {
      unsigned pair = panel[j / 2 * 8 + j % 2 + threadIdx.x % 4 * 2].x;
      bool dense = (pair & 0x7FFF) && (pair & 0x7FFF0000);
#pragma unroll
      for (int i = 0; i < 2 * kBands; ++i) {
        float& total = totals[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2];
        if (dense && dense_rows[i] && (~__float_as_uint(total) & 7) == 0) total = fmaf(total, 0x1.4p-24f, total);
      }
    }
  }

  template <class Format>
  static void copy_pieces(const uint4* pieces, unsigned k, uint4* to) {
    pieces += SplitB::template chunk_of<Format>(k) * kN + threadIdx.x;
#pragma unroll
    for (int plane = 0; plane < Format::kPlanes; ++plane)
#pragma unroll
      for (int i = 0; i < kPlaneVectors; i += kRawThreads)
        copy_or_zero<4>(shared_address(to + plane * kPlaneVectors + i + threadIdx.x),
                        reinterpret_cast<const float*>(pieces + plane * Format::kDepth / 8 * kN + i), true);
  }

  static void end_band(const Arguments& args, int band, bool f16, bool mirrored, Shared& shared,
                       float (&totals)[kN / 2]) {
    Work work = work_of(args);
    int first = work.row + 64 * band, warp = opaque(threadIdx.x) / 32;
    if (first >= args.m) return;
    bool mended = Plain<kN, Config::kAlongKA, kPatchFloats>::template mend<Config::kArithmetic>(
        args, work, f16, band, 0, shared.patches, totals, [](int) { return true; });
    auto unscales =
        Unscales::of(args, work, f16, mended, first + upper_row(), nudge_share<kRawDepth, true>(work.k_count));
    int row = first + warp * 16;
    if (row >= args.m) return;
    if constexpr (kPresplit)
      if (mirrored) return Store::store_mirrored(args, work, row, totals, unscales, shared.patches[warp]);
    Store::store(args, work, row, totals, unscales, shared.patches[warp]);
  }
};

}  // namespace gemm
