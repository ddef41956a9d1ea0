// A few values of a block's next 32 tasks, one for each lane, which tell the consumers where a slower way to sum is
// due.
#pragma once
#include "split/gram.cuh"

namespace gemm {

struct Sample {
  unsigned symmetric = 0;   // a bit for each task: set for every Gram matrix, and for few others
  bool one_signed = false;  // whether, in each operand, nearly all values have one sign

  // The values lie in the tasks' first tiles. For a square result, both operands give the same rows.
  template <int kM, int kN>
  void take(const Arguments& args, int first_index) {
    constexpr int kValues = 4, kStrays = 8;
    int lane = threadIdx.x % 32;
    Work work = args.work(min(first_index + i64(lane) * gridDim.x, args.work_count - 1ll), kM, kN);
    const Strides &sa = args.a_strides, &sb = args.b_strides;
    int row = min(work.row + lane, args.m - 1), col = args.m == args.n ? row : min(work.col + lane, args.n - 1);
    const float *a = args.a + work.batch.offset(sa.batch) + row * sa.row,
                *b = args.b + work.batch.offset(sb.batch) + col * sb.row;
    bool same = args.m == args.n;
    unsigned signs = 0;  // a byte each for a's positive values, its negative ones, and then b's
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      int k = work.k_begin + min(i, work.k_count - 1);
      float x = a[k * sa.col], y = b[k * sb.col];
      same &= same_value(x, y);
      signs += (x > 0) | (x < 0) << 8 | (y > 0) << 16 | (y < 0) << 24;
    }
    symmetric = __ballot_sync(~0u, same);
    signs = __reduce_add_sync(~0u, signs);
    one_signed =
        __all_sync(~0u, max(min(signs & 255, signs >> 8 & 255), min(signs >> 16 & 255, signs >> 24)) <= kStrays);
  }
};

}  // namespace gemm
