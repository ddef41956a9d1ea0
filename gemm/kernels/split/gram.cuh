// Finds the matrices of a square result whose b holds the values of its a. Their product is computed on and under the
// diagonal and mirrored, which makes it exactly symmetric, and halves the work.
#pragma once
#include "common/runs.cuh"
#include "split/split.cuh"

namespace gemm {

inline bool same_value(float x, float y) { return x == y || (x != x && y != y); }

// Each matrix is compared in args.gram_parts parts, and each part writes its verdict, so nothing needs clearing.
struct Gram {
  // Whether any part of any matrix is equal; or all of it, where its tiles would change order. A warp asks together.
  static bool is_possible(const Arguments& args) {
    if (!args.gram_parts) return false;
    return has_equal(args, 0, verdict_count(args), args.triangle.units ? args.gram_parts : 1);
  }

  static bool holds(const Arguments& args, const BatchIndex& at) {
    int first = (at.at[0] + args.batch[0] * (at.at[1] + args.batch[1] * at.at[2])) * args.gram_parts;
    return has_equal(args, first, first + args.gram_parts, args.gram_parts);
  }

  // For a square result. A few scattered values tell most operands apart, and every warp asks for the same ones.
  static bool may_hold(const Arguments& args, const BatchIndex& at) {
    const Strides &sa = args.a_strides, &sb = args.b_strides;
    unsigned scattered = threadIdx.x % 32 * 2654435761u, row = __umulhi(scattered, args.m),
             k = __umulhi(scattered * 40503u, args.k);
    return __all_sync(~0u, same_value(args.a[at.offset(sa.batch) + row * sa.row + k * sa.col],
                                      args.b[at.offset(sb.batch) + row * sb.row + k * sb.col]));
  }

  // The launch's first blocks do nothing else.
  static int blocks(const Arguments& args) { return args.first_col ? 0 : min(verdict_count(args), kGramBlocks); }

  // A block's share of the comparing, with room for a tile of each operand.
  template <int kRows, bool kAlongKA, bool kAlongKB>
  static void compare(const Arguments& args, float* tile_a, float* tile_b) {
#pragma unroll 1
    for (int task = blockIdx.x; task < verdict_count(args); task += kGramBlocks) {
      int number = task / args.gram_parts, rest = number / args.batch[0];
      BatchIndex at{{number % args.batch[0], rest % args.batch[1], rest / args.batch[1]}};
      const Strides &sa = args.a_strides, &sb = args.b_strides;
      bool equal = args.a + at.offset(sa.batch) == args.b + at.offset(sb.batch) && sa.row == sb.row && sa.col == sb.col;
      if (!equal)
        equal = may_hold(args, at) &&
                part_is_equal<kRows, kAlongKA, kAlongKB>(args, at, task % args.gram_parts, tile_a, tile_b);
      if (threadIdx.x == 0) args.region<int>(kVerdictsRegion)[task] = equal;
    }
  }

 private:
  static int verdict_count(const Arguments& args) {
    return args.batch[0] * args.batch[1] * args.batch[2] * args.gram_parts;
  }

  // Whether at least that many of these verdicts say "equal". The vote lets the compiler keep it in a predicate.
  static bool has_equal(const Arguments& args, int first, int end, int least) {
    constexpr int kAtOnce = 8;
    int found = 0;
#pragma unroll 1
    for (; first < end; first += 32 * kAtOnce)
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        unsigned verdict = 0, at = first + 32 * i + threadIdx.x % 32;
        access_if<false, 4, 1>(at < end, reinterpret_cast<i64>(args.region<int>(kVerdictsRegion) + at), &verdict);
        found += verdict;
      }
    return __any_sync(~0u, __reduce_add_sync(~0u, found) >= least);
  }

  template <int kRows, bool kAlongKA, bool kAlongKB>
  static bool part_is_equal(const Arguments& args, const BatchIndex& at, int part, float* tile_a, float* tile_b) {
    using A = RawTile<kRows, kAlongKA>;
    using B = RawTile<kRows, kAlongKB>;
    i64 steps = ceil_div(args.k, kRawDepth);
#pragma unroll 1
    for (i64 index = part; index < steps * ceil_div(args.m, kRows); index += args.gram_parts) {
      int row = index / steps * kRows, k = index % steps * kRawDepth;
      A::fill(A::reader(args.a, args.a_strides, at, row, k, args.m), tile_a, 0, args.k - k, threadIdx.x);
      B::fill(B::reader(args.b, args.b_strides, at, row, k, args.m), tile_b, 0, args.k - k, threadIdx.x);
      commit_copies(), await_copies();
      bool equal = true;
#pragma unroll 1
      for (int depth = 0; depth < kRawDepth && threadIdx.x < kRows; depth += 8) {
        float x[8], y[8];
        A::template read<8>(tile_a, A::at(threadIdx.x, depth), 0, 0, x);
        B::template read<8>(tile_b, B::at(threadIdx.x, depth), 0, 0, y);
#pragma unroll
        for (int i = 0; i < 8; ++i) equal &= same_value(x[i], y[i]);
      }
      if (!__syncthreads_and(equal)) return false;
    }
    return true;
  }
};

}  // namespace gemm
