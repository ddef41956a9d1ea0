// Cancels the drift toward zero that the tensor cores' truncation gives every sum. docs/accuracy.md has the reasoning.
#pragma once
#include "split/split.cuh"

namespace gemm {

// Moves a sum whose last bit is set away from zero, by `share` of itself. A whole number under 2^23, Inf and 0 are
// even.
inline float nudged(float sum, float share, unsigned allowed = 1) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p fma.rn.f32 %0, %0, %2, %0; }"
               : "+f"(sum)
               : "r"(__float_as_uint(sum) & allowed & 1), "f"(share));
  return sum;
}

// For a sum over `depth` of k, in steps of kStep. Rounding to even leaves fewer odd sums where there are few steps.
template <int kStep, bool kIsF16>
float nudge_share(int depth) {
  float steps = ceil_div(depth, kStep), units = !kIsF16 ? 1.8f : kStep == 64 ? 3.3f : 2.5f;
  return units * 0x1p-24f * (steps > 1 ? 1 + __fdividef(0.5f, steps) : 1);
}

// Which of a thread's totals are known to have two terms. The others may be copies, and must stay as they are.
// It looks at the second step, which settles all on dense data, and otherwise at the last as well.
template <int kCount>
class TwoTerms {
  static constexpr int kWords = ceil_div(kCount, 32), kStep = Bf16x6::kDepth;
  static_assert(kWords <= 2);
  unsigned lone_[kWords];
  int next_;

  bool is_settled() const { return !__any_sync(~0u, lone_[0] | lone_[kWords - 1]); }

 public:
  void start(int first) {
    next_ = first;
#pragma unroll
    for (int i = 0; i < kWords; ++i) lone_[i] = kCount - 32 * i >= 32 ? ~0u : (1u << kCount % 32) - 1;
  }

  // The k of the step to look at next, or one that no step has.
  int next() const { return next_; }

  // Before that step's `sums` are added.
  void look(int depth, const float (&totals)[kCount], const float (&sums)[kCount]) {
    float products[4] = {1, 1, 1, 1};  // 0 or NaN if any factor is 0
#pragma unroll
    for (int i = 0; i < kCount; ++i) products[i % 4] = products[i % 4] * totals[i] * sums[i];
    if (__all_sync(~0u, fabsf(products[0] * products[1] * (products[2] * products[3])) > 0)) {
      lone_[0] = lone_[kWords - 1] = 0;
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        asm volatile("{ .reg .pred p; setp.ne.f32 p, %1, 0.0; setp.ne.and.f32 p, %2, 0.0, p; @p and.b32 %0, %0, %3; }"
                     : "+r"(lone_[i / 32])
                     : "f"(totals[i]), "f"(sums[i]), "r"(~(1u << i % 32)));
    }
    next_ = next_ + kStep < depth && !is_settled() ? (depth - 1) / kStep * kStep : depth;
  }

  void nudge(float (&totals)[kCount], float share) const {
    if (is_settled())
#pragma unroll
      for (float& total : totals) total = nudged(total, share);
    else
#pragma unroll
      for (int i = 0; i < kCount; ++i) totals[i] = nudged(totals[i], share, ~lone_[i / 32] >> i % 32);
  }
};

}  // namespace gemm
