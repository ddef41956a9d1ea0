// Finds each row's float16 scale, and decides on the GPU whether f16x3 keeps the float32 contract on these operands.
// docs/accuracy.md has the argument; tests/model.py is the same decision in NumPy. preparation.py has the sizes.
#pragma once
#include "split/split.cuh"

namespace gemm {

// What the operands show, as maxima over their rows.
struct Evidence {
  static constexpr int kLevels = 4;
  static constexpr int binades(int level) { return 5 + 3 * level; }

  struct Operand {
    int misses[kLevels];  // sampled values under 2^-binades(level) of their row's largest
    int wide_integers;    // whether a row may hold integers that need both pieces
    int one_signed;       // in 256ths: how far the signs within the rows of any one block are from balance
  } a, b;
  int planes_are_f16;  // which split `presplit` wrote

  bool allows_f16() const {
    bool dense = false;
#pragma unroll
    for (int i = 0; i < kLevels; ++i)
#pragma unroll
      for (int j = 0; j < kLevels; ++j)
        dense |= kGuardSample - a.misses[i] - b.misses[j] >= 1 << max(3, binades(i) + binades(j) - 13);
    return dense && !(a.wide_integers && b.wide_integers) && a.one_signed * b.one_signed <= 256 * 256 / 4;
  }
};
static_assert(sizeof(Evidence) == kEvidenceBytes);

// The rows of both operands' distinct matrices in one numbering: a's first, each matrix padded to kSurveyRows rows.
struct RowNumbers {
  const Arguments& args;

  static int padded(int rows) { return ceil_div(rows, kSurveyRows) * kSurveyRows; }
  int matrices(const int (&slots)[kBatchRank]) const {
    return BatchIndex{{args.batch[0] - 1, args.batch[1] - 1, args.batch[2] - 1}}.offset(slots) + 1;
  }
  int count_a() const { return matrices(args.a_slots) * padded(args.m); }
  int count() const { return count_a() + (args.b_is_packed() ? 0 : matrices(args.b_slots) * padded(args.n)); }

  // Whether b's rows are a's own memory, as in a @ a.T.
  bool b_repeats_a() const {
    const Strides &sa = args.a_strides, &sb = args.b_strides;
    bool same = args.a == args.b && args.m == args.n && !args.b_is_packed() && sa.row == sb.row && sa.col == sb.col;
#pragma unroll
    for (int i = 0; i < kBatchRank; ++i) same &= sa.batch[i] == sb.batch[i];
    return same;
  }

  // The powers of two that undo the scales of a matrix's rows.
  const float* unscales_a(const BatchIndex& batch) const {
    return args.region<float>(kScalesRegion) + batch.offset(args.a_slots) * padded(args.m);
  }
  const float* unscales_b(const BatchIndex& batch) const {
    if (args.b_is_packed()) return args.packed_region<float>(kScalesRegion);
    return args.region<float>(kScalesRegion) + count_a() + batch.offset(args.b_slots) * padded(args.n);
  }

  // Calls visit(tile, reader, is_b), where `reader` reads the kRows rows from `number` on as tiles like `tile`.
  template <int kRows, bool kAlongKA, bool kAlongKB, class Visit>
  void open(int number, Visit visit) const {
    auto operand = [&](auto tile, const float* data, const Strides& strides, const int (&slots)[kBatchRank], int rows,
                       int number, bool is_b) {
      visit(tile, tile.reader(data, strides, args.matrix(number / padded(rows), slots), number % padded(rows), 0, rows),
            is_b);
    };
    if (number < count_a())
      operand(RawTile<kRows, kAlongKA>(), args.a, args.a_strides, args.a_slots, args.m, number, false);
    else operand(RawTile<kRows, kAlongKB>(), args.b, args.b_strides, args.b_slots, args.n, number - count_a(), true);
  }
};

template <bool kAlongKA, bool kAlongKB>
class Guard {
  static constexpr int kSurveyTiles = kSurveySpan / kRawDepth, kTallyTiles = kGuardSample / kRawDepth,
                       kTallyWarps = kRawThreads / 32;

  static unsigned magnitude(float value) { return __float_as_uint(value) & 0x7FFFFFFF; }  // orders NaN above Inf
  static bool may_be_wide_integer(float top) { return top > 0x1p11f && top < 0x1p25f; }

 public:
  // Writes each row's largest magnitude over one span of k.
  static void survey(const Arguments& args) {
    extern __shared__ __align__(128) char shared[];
    float* tiles = reinterpret_cast<float*>(shared);
    RowNumbers rows{args};
    int spans = ceil_div(args.k, kSurveySpan), span = blockIdx.x % spans, first = blockIdx.x / spans * kSurveyRows;
    await_earlier_kernels();
    if (blockIdx.x == 0 && threadIdx.x == 0)
      *args.region<Evidence>(kEvidenceRegion) =
          args.b_is_packed() ? *args.packed_region<Evidence>(kEvidenceRegion) : Evidence{};
    bool twice = rows.b_repeats_a();
    if (twice && first >= rows.count_a()) return;
    unsigned largest = 0;
    rows.open<kSurveyRows, kAlongKA, kAlongKB>(first, [&](auto tile, auto reader, bool) {
#pragma unroll 1
      for (int i = 0, k = span * kSurveySpan; i < kSurveyTiles; ++i, k += kRawDepth)
        tile.fill(reader, tiles + i * tile.kFloats, k, args.k - k, threadIdx.x);
      commit_copies(), await_copies();
#pragma unroll 1
      for (int i = 0; i < kSurveyTiles; ++i) {
        float values[kRawDepth];
        tile.template read<kRawDepth>(tiles + i * tile.kFloats, tile.at(threadIdx.x, 0), 0, 0, values);
#pragma unroll
        for (float value : values) largest = max(largest, magnitude(value));
      }
    });
    unsigned* maximum = args.region<unsigned>(kMaximaRegion) + i64(span) * rows.count() + first + threadIdx.x;
    maximum[0] = maximum[twice ? rows.count_a() : 0] = largest;
  }

  // Joins the spans into each row's scale, and holds a sample of the row against its largest magnitude.
  static void tally(const Arguments& args) {
    __shared__ __align__(128) float tiles[kTallyTiles * kTallyRows * kRawDepth];
    __shared__ unsigned largest[kTallyRows], fractional[kTallyRows], positive[kTallyRows],
        misses[Evidence::kLevels][kTallyRows];
    __shared__ Evidence::Operand found;
    RowNumbers rows{args};
    int row = threadIdx.x % 32, warp = threadIdx.x / 32, number = blockIdx.x * kTallyRows + row;
    if (warp == 0) largest[row] = fractional[row] = positive[row] = 0;
    static_assert(kTallyWarps == Evidence::kLevels, "each warp looks after one level");
    misses[warp][row] = 0;
    __syncthreads();
    await_earlier_kernels();

    Evidence::Operand* evidence;
    rows.open<kTallyRows, kAlongKA, kAlongKB>(number - row, [&](auto tile, auto reader, bool is_b) {
      Evidence* both = args.region<Evidence>(kEvidenceRegion);
      evidence = is_b ? &both->b : &both->a;
#pragma unroll 2
      for (int i = 0; i < kTallyTiles; ++i) {
        int k = i * (args.k / kRawDepth) / kTallyTiles * kRawDepth;
        tile.fill(reader, tiles + i * tile.kFloats, k, args.k - k, threadIdx.x);
      }
      const unsigned* maxima = args.region<unsigned>(kMaximaRegion) + number;
      unsigned top = 0;
#pragma unroll 8
      for (int span = warp; span < ceil_div(args.k, kSurveySpan); span += kTallyWarps)
        top = max(top, maxima[i64(span) * rows.count()]);
      atomicMax(largest + row, top);
      commit_copies(), await_copies();

      float whole_top = __uint_as_float(largest[row]), missed[Evidence::kLevels] = {}, positives = 0;
      bool has_fraction = false, matters = __any_sync(~0u, may_be_wide_integer(whole_top));
#pragma unroll
      for (int i = 0; i < kTallyTiles; ++i) {
        float values[8];
        tile.template read<8>(tiles + i * tile.kFloats, tile.at(row, 8 * warp), 0, 0, values);
#pragma unroll
        for (int level = 0; level < Evidence::kLevels; ++level)
#pragma unroll
          for (float value : values)
            missed[level] += fabsf(value) < whole_top / (1 << Evidence::binades(level)) ? 1.0f : 0.0f;
#pragma unroll
        for (float value : values)
          positives += value >= whole_top / (1 << Evidence::binades(Evidence::kLevels - 1)) ? 1.0f : 0.0f;
        if (matters)
#pragma unroll
          for (float value : values) has_fraction |= value != truncf(value);
      }
      atomicOr(fractional + row, has_fraction);
      atomicAdd(positive + row, unsigned(positives));
#pragma unroll
      for (int level = 0; level < Evidence::kLevels; ++level) atomicAdd(&misses[level][row], unsigned(missed[level]));
    });
    __syncthreads();

    // The scale takes the largest magnitude into [2^14, 2^15). It cannot for Inf, NaN and rows under 2^-112.
    unsigned exponent = largest[row] >> 23;
    float top = __uint_as_float(largest[row]);
    bool scalable = top == 0 || (exponent >= 15 && exponent < 255);
    int worst = __reduce_max_sync(~0u, scalable ? misses[warp][row] : kGuardSample);
    bool wide = __any_sync(~0u, may_be_wide_integer(top) && !fractional[row]);
    if (row == 0) found.misses[warp] = worst;
    int large = top == 0 ? 0 : kGuardSample - misses[Evidence::kLevels - 1][row];  // the values whose signs count
    int excess = __reduce_add_sync(~0u, top == 0 ? 0 : abs(2 * int(positive[row]) - large));
    large = __reduce_add_sync(~0u, large);
    if (threadIdx.x == 0) found.wide_integers = wide, found.one_signed = 256 * excess / max(large, 1);
    __syncthreads();
    if (warp > 0) return;
    args.region<float>(kScalesRegion)[number] = __uint_as_float((max(exponent, 15u) - 14) << 23);
    // One instruction for all fields: every block queues at this one line.
    if (row < sizeof(found) / sizeof(int))
      atomicMax(reinterpret_cast<int*>(evidence) + row, reinterpret_cast<int*>(&found)[row]);
  }
};

}  // namespace gemm
