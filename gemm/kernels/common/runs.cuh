// Loads and stores one thread's runs of elements in arrays shaped like the result. Elements travel as 32-bit words.
#pragma once
#include "common/arguments.cuh"

namespace gemm {

// A place in the result: which matrix after the first, which line, and where along the line.
struct Place {
  int group, line, position;

  Place operator-(Place other) const { return {group - other.group, line - other.line, position - other.position}; }
};

// An array's address and strides, in bytes.
struct Grid {
  i64 origin, group, line, position;

  i64 offset(Place at) const { return at.group * group + at.line * line + at.position * position; }
  bool aligned(int bytes) const { return position == bytes && (origin | group | line) % (4 * bytes) == 0; }
};

// Predicated accesses of kCount elements of kBytes. Written as `if`, each would be a branch around its address
// arithmetic.
#define GEMM_IF(instruction) "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p " instruction "; }"
#define GEMM_ACCESS(type)                                                                                       \
  if constexpr (kStore && kCount == 4)                                                                          \
    asm volatile(GEMM_IF("st.global.v4." type " [%1], {%2, %3, %4, %5}")::"r"(inside), "l"(address), "r"(w[0]), \
                 "r"(w[1]), "r"(w[2]), "r"(w[3])                                                                \
                 : "memory");                                                                                   \
  else if constexpr (kStore)                                                                                    \
    asm volatile(GEMM_IF("st.global." type " [%1], %2")::"r"(inside), "l"(address), "r"(w[0]) : "memory");      \
  else if constexpr (kCount == 4)                                                                               \
    asm volatile(GEMM_IF("ld.global.v4." type " {%1, %2, %3, %4}, [%5]")                                        \
                 : "+r"(inside), "+r"(w[0]), "+r"(w[1]), "+r"(w[2]), "+r"(w[3])                                 \
                 : "l"(address)                                                                                 \
                 : "memory");                                                                                   \
  else asm volatile(GEMM_IF("ld.global." type " %1, [%2]") : "+r"(inside), "+r"(w[0]) : "l"(address) : "memory");

template <bool kStore, int kBytes, int kCount>
void access_if(int inside, i64 address, unsigned* w) {
  if constexpr (kBytes == 4) {
    GEMM_ACCESS("u32")
  } else if constexpr (kBytes == 2) {
    GEMM_ACCESS("u16")
  } else {
    GEMM_ACCESS("u8")
  }
}

// Run i starts `step(i)` past `first`; `room` is how far the result reaches from `first`. With kVectors, runs are
// four long, start at a multiple of four, and lie wholly inside or outside.
template <bool kVectors, int kRuns, int kLength, class Step>
struct Runs {
  using Words = unsigned[kRuns][kLength];
  Place first, room;
  Step step;

  template <class Visit>
  static void each(Visit visit) {
#pragma unroll
    for (int i = 0; i < kRuns; ++i)
#pragma unroll
      for (int j = 0; j < kLength; ++j) visit(i, j);
  }

  // What repeats is read once.
  template <int kBytes, bool kSameAlong = false, bool kSameAcross = false>
  void load(Grid grid, Words& words) const {
    if (kSameAlong) grid.position = 0;
    if (kSameAcross) grid.line = 0;
    auto original = [&](int i) {
      int earliest = i;
#pragma unroll
      for (int j = i - 1; j >= 0; --j)
        if (Place apart = step(i) - step(j);
            !apart.group && (kSameAcross || !apart.line) && (kSameAlong || !apart.position))
          earliest = j;
      return earliest;
    };
    auto is_original = [&](int i) { return original(i) == i; };
    each([&](int i, int j) { words[i][j] = 0; });
    if (kVectors && !kSameAlong && grid.aligned(kBytes))
      access<false, kBytes, kVectors ? 4 : 1, kLength>(grid, words, is_original);
    else access<false, kBytes, 1, kSameAlong ? 1 : kLength>(grid, words, is_original);
    each([&](int i, int j) { words[i][j] = words[original(i)][kSameAlong ? 0 : j]; });
  }

  template <int kBytes>
  void store(Grid grid, Words& words) const {
    if (kVectors) grid.position = kBytes;
    access<true, kBytes, kVectors ? 4 : 1, kLength>(grid, words, [](int) { return true; });
  }

 private:
  // The address moves by differences between runs, which repeat.
  template <bool kStore, int kBytes, int kCount, int kUpTo, class Wanted>
  void access(const Grid& grid, Words& words, Wanted wanted) const {
    i64 address = grid.origin + grid.offset(first);
    Place before{};
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      if (!wanted(i)) continue;
      Place at = step(i);
      address = opaque(address + grid.offset(at - before));
      before = at;
#pragma unroll
      for (int j = 0; j < kUpTo; j += kCount) {
        bool inside =
            (at.group < room.group) & (at.line < room.line) & (at.position + (kVectors ? 0 : j) < room.position);
        access_if<kStore, kBytes, kCount>(inside, address + j * grid.position, words[i] + j);
      }
    }
  }
};

}  // namespace gemm
