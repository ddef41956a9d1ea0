// Iterators that feed CUTLASS's two-stage main loop 16 bytes at a time. Its own load value by value, each under a
// predicate, which takes a tenth of the loop's instructions.
#pragma once
#include "common/arguments.cuh"
#include "common/cute.cuh"
#include "cutlass/gemm/threadblock/mma_pipelined.h"

namespace gemm {

// For one operand's kRows x kDepth tiles. Shared memory has them as [k][row].
template <int kRows, int kDepth, bool kAlongK, int kThreads>
struct Vectors {
  static constexpr int kWidth = kAlongK ? kDepth : kRows, kCount = kRows * kDepth / 4,
                       kMine = ceil_div(kCount, kThreads);
  using Values = cutlass::Array<float, 4 * kMine>;

  // Where there are more threads than vectors, several move the same one.
  static unsigned first(unsigned thread, int i) { return 4 * (thread % kCount + i * kThreads); }
  static int row(unsigned thread, int i) { return kAlongK ? first(thread, i) / kWidth : first(thread, i) % kWidth; }
  static int k(unsigned thread, int i) { return kAlongK ? first(thread, i) % kWidth : first(thread, i) / kWidth; }

  // Whether every vector is aligned, and lies wholly inside the operand or past its `rows`.
  static bool fit(const float* corner, i64 pitch, int rows, int depth) {
    return (reinterpret_cast<i64>(corner) / 4 | pitch) % 4 == 0 && depth % kDepth == 0 &&
           (kAlongK || rows >= kRows || rows % 4 == 0);
  }

  // Nothing needs a mask: past the last row or the last tile it reads that again, and no stored sum depends on it.
  class Reader {
    const float* from_[kMine];
    i64 step_;
    int left_;

   public:
    using Element = float;
    using Fragment = Values;

    Reader(const float* corner, i64 pitch, int rows, int depth, int thread)
        : step_(kAlongK ? kDepth : kDepth * pitch), left_(depth / kDepth) {
#pragma unroll
      for (int i = 0; i < kMine; ++i) {
        int inside = min(row(thread, i), kAlongK ? rows - 1 : rows - 4);
        from_[i] = corner + (kAlongK ? inside * pitch + k(thread, i) : k(thread, i) * pitch + inside);
      }
    }

    void load(Values& values) const {
#pragma unroll
      for (int i = 0; i < kMine; ++i) {
        float* v = values.data() + 4 * i;
        asm volatile("ld.global.L2::128B.v4.f32 {%0, %1, %2, %3}, [%4];"
                     : "=f"(v[0]), "=f"(v[1]), "=f"(v[2]), "=f"(v[3])
                     : "l"(from_[i]));
      }
    }

    void operator++() {
      i64 step = --left_ > 0 ? step_ : 0;
#pragma unroll
      for (auto& from : from_) from += step;
    }

    void clear_mask(bool) {}
  };

  class Writer {
    float* to_;
    int pitch_;

   public:
    using Element = float;

    template <class Ref>
    Writer(Ref stages, int thread) : pitch_(stages.stride(0)) {
      to_ = stages.data() + k(thread, 0) * pitch_ + row(thread, 0);
    }

    void store(const Values& values) {
#pragma unroll
      for (int i = 0; i < kMine; ++i) {
        float* to = to_ + k(0, i) * pitch_ + row(0, i);
        const float* v = values.data() + 4 * i;
        if (kAlongK) to[0] = v[0], to[pitch_] = v[1], to[2 * pitch_] = v[2], to[3 * pitch_] = v[3];
        else *reinterpret_cast<float4*>(to) = {v[0], v[1], v[2], v[3]};
      }
    }

    void operator++() { to_ += kDepth * pitch_; }
    void add_tile_offset(cutlass::MatrixCoord stages) { to_ += (stages.row() + stages.column()) * kDepth * pitch_; }
  };
};

}  // namespace gemm
