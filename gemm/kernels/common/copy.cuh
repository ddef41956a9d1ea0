// Asynchronous copies of float32 operand tiles to shared memory, at any strides and alignment.
#pragma once
#include "common/arguments.cuh"

namespace gemm {

// Copies kFloats floats, or writes zeros without reading.
template <int kFloats>
void copy_or_zero(unsigned address, const float* from, bool inside) {
#if __CUDA_ARCH__ >= 800
  if constexpr (kFloats == 4)
    asm volatile(
        "{ .reg .pred p; setp.eq.u32 p, %2, 0; cp.async.cg.shared.global.L2::128B [%0], [%1], 16, p; }" ::"r"(address),
        "l"(from), "r"(int(inside))
        : "memory");
  else
    asm volatile(
        "{ .reg .pred p; setp.eq.u32 p, %2, 0; cp.async.ca.shared.global.L2::128B [%0], [%1], 4, p; }" ::"r"(address),
        "l"(from), "r"(int(inside))
        : "memory");
#else
  float* to = static_cast<float*>(__cvta_shared_to_generic(address));
  if constexpr (kFloats == 4)
    *reinterpret_cast<float4*>(to) = inside ? *reinterpret_cast<const float4*>(from) : float4{};
  else *to = inside ? *from : 0.0f;
#endif
}

inline void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for the whole block's copies, but for the last kPending commits.
template <int kPending = 0>
void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
  __syncthreads();
}

// Reads kGroups matrices' kRows x kDepth tiles from an operand. A line runs along k if kAlongK, else across the rows.
// Every size is a power of two.
template <int kGroups, int kRows, int kDepth, bool kAlongK, int kThreads>
class TileReader {
 public:
  static constexpr int kLines = kAlongK ? kRows : kDepth, kWidth = kAlongK ? kDepth : kRows;

  // The tile's corner is at `row` and `k`; `groups` and `rows` say how many exist from there on.
  // Vector copies bypass L1. So a `hot` operand takes scalar ones, or all blocks would queue at its few lines in L2.
  TileReader(const float* data, const Strides& strides, const BatchIndex& batch, int row, int k, int groups, int rows,
             bool hot)
      : strides_(strides),
        corner_(data + batch.offset(strides.batch) + row * strides.row + k * strides.col),
        groups_(groups),
        rows_(rows),
        vectors_(kWidth >= 4 && !hot && stride() == 1 &&
                 (reinterpret_cast<i64>(corner_) / 4 | line_stride() | strides.batch[0]) % 4 == 0) {}

  // Starts to copy the tile that lies `k` further on, of which `depth` columns exist. The rest becomes zero.
  // An element goes to tile[Where::index(group, line, position) ^ Where::swizzle(line)].
  template <class Where>
  void read(float* tile, int k, int depth, int thread) const {
    int lines = kAlongK ? rows_ : depth, width = kAlongK ? depth : rows_;
    const float* corner = corner_ + k * strides_.col;
    if (vectors_ && (width >= kWidth || width % 4 == 0))
      copy<Where, smaller(4, kWidth)>(tile, corner, lines, width, thread);
    else copy<Where, 1>(tile, corner, lines, width, thread);
  }

 private:
  i64 line_stride() const { return kAlongK ? strides_.row : strides_.col; }
  i64 stride() const { return kAlongK ? strides_.col : strides_.row; }

  template <class Where, int kFloats>
  void copy(float* tile, const float* from, int lines, int width, unsigned thread) const {
    constexpr int kAcross = kWidth / kFloats;
    constexpr int kPositions = smaller(kAcross, kThreads), kLinesAtOnce = smaller(kLines, kThreads / kPositions);
    constexpr int kGroupsAtOnce = smaller(kGroups, kThreads / kPositions / kLinesAtOnce);
    int position = thread % kPositions * kFloats, line = thread / kPositions % kLinesAtOnce,
        group = thread / kPositions / kLinesAtOnce;
    if (kPositions * kLinesAtOnce * kGroupsAtOnce < kThreads && group >= kGroupsAtOnce) return;
    unsigned to = opaque(shared_address(tile + (Where::index(group, line, position) ^ Where::swizzle(line))));
    lines = opaque(position < width ? lines - line : 0);
    i64 step = kFloats == 1 ? stride() : 1;
    from += (kGroups > 1 ? group * strides_.batch[0] : 0) + line * line_stride() + position * step;
#pragma unroll
    for (int g = 0; g < kGroups; g += kGroupsAtOnce, from += kGroupsAtOnce * strides_.batch[0]) {
      const float* start = from;
#pragma unroll
      for (int l = 0; l < kLines; l += kLinesAtOnce, start += kLinesAtOnce * line_stride())
#pragma unroll
        for (int p = 0; p < kWidth; p += kPositions * kFloats) {
          bool inside = (kGroups == 1 || g < groups_ - group) && l < lines && (p == 0 || p < width - position);
          copy_or_zero<kFloats>((to ^ 4 * Where::swizzle(l)) + 4 * Where::index(g, l, p), start + p * step, inside);
        }
    }
  }

  const Strides& strides_;
  const float* corner_;
  int groups_, rows_;
  bool vectors_;
};

}  // namespace gemm
