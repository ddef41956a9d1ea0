// The one argument struct of every kernel, and the order in which kernels walk the work.
// arguments.py packs it, and every source asserts that the two agree. The source defines gemm::Function first, and the
// constants that Python needs too, such as kBatchRank.
#pragma once

// Under NVRTC, offsetof is no constant expression, and older releases lack __builtin_offsetof.
#define GEMM_OFFSETOF(type, field) __INTADDR__(&((type*)0)->field)

namespace gemm {

using i64 = long long;

constexpr int kExtraSlots = Function::kExtras ? Function::kExtras : 1;

constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }
constexpr int smaller(int a, int b) { return a < b ? a : b; }
constexpr int power_of_two_from(int n) { return n <= 1 ? 1 : 2 * power_of_two_from(ceil_div(n, 2)); }

// The same value, which the compiler may not look into. What derives from it is then computed where it is used,
// and holds no registers across a main loop.
template <class T>
T opaque(T value) {
  if constexpr (sizeof(T) == 8) asm volatile("" : "+l"(value));
  else asm volatile("" : "+r"(value));
  return value;
}

// Values that move in one instruction.
template <int kCount>
struct alignas(4 * kCount) Floats {
  float values[kCount];

  float& operator[](int i) { return values[i]; }
  float operator[](int i) const { return values[i]; }
};

inline unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// After a shuffle the compiler keeps the address, and does not derive it from a slow special register at every step.
template <class Shared>
Shared& dynamic_shared() {
  extern __shared__ __align__(128) char memory[];
  return *static_cast<Shared*>(__cvta_shared_to_generic(__shfl_sync(~0u, shared_address(memory), 0)));
}

// Divides numbers under 2^31 by a multiplication.
struct Divisor {
  unsigned value, multiplier, shift;

  // Leaves the quotient in `n` and returns the remainder.
  int take(int& n) const {
    int quotient = (unsigned long long)unsigned(n) * multiplier >> shift, remainder = n - quotient * value;
    n = quotient;
    return remainder;
  }
};

// One matrix of the batch, innermost dimension first.
struct BatchIndex {
  int at[kBatchRank];

  template <class Stride>
  Stride offset(const Stride (&strides)[kBatchRank]) const {
    return at[0] * strides[0] + at[1] * strides[1] + at[2] * strides[2];
  }
};

// In elements. Both operands have k as their column: `a` is m x k and `b` is n x k.
struct Strides {
  i64 row, col, batch[kBatchRank];
};

// A unit of work: one tile of the result over one slice of k.
struct Work {
  BatchIndex batch;
  int row, col, slice, k_begin, k_count;
};

struct Arguments {
  // These change from call to call.
  const float *a, *b, *c;
  void* out;
  char* workspace;
  float alpha, beta;
  i64 extras[kExtraSlots];  // Function's operands: a pointer, or a scalar's bits

  // These are fixed by the plan.
  Strides a_strides, b_strides, c_strides, out_strides, partial_strides, extra_strides[kExtraSlots];
  i64 partial_size;           // elements from one slice's partial sums to the next
  i64 regions[kRegionSlots];  // bytes from the workspace to each of the family's regions
  i64 packed[kRegionSlots];   // bytes from `b` to the same regions as gemm.pack filled them, or all 0
  int m, n, k, batch[kBatchRank];
  int a_slots[kBatchRank], b_slots[kBatchRank];  // batch strides that count an operand's distinct matrices
  int work_count, slice_length, full_bands;
  int a_is_hot, b_is_hot;  // it is tiny, and many blocks read it
  int b_along_k;           // its neighbours in k lie closer in memory than those in n
  int out_is_ragged;       // its lines are contiguous, and tiles end within their sectors
  Divisor tiles, band_tiles, band_rows, last_band_rows, slices, groups, middle_batch, blocks;
  int chain_length;        // of k, after which a sum starts afresh and goes to a second level
  int first_col, end_col;  // the columns of the result that this launch is for
  int gram_parts;          // in which each pair of operands is compared, or 0 unless the result is square
  struct {
    int units, under, takers;
  } triangle;  // the order of a single Gram matrix's tiles, or all 0

  // Split-K's partial sums start the workspace.
  template <class T>
  T* partials() const {
    return reinterpret_cast<T*>(workspace);
  }

  template <class T>
  T* region(int slot) const {
    return reinterpret_cast<T*>(workspace + regions[slot]);
  }

  bool b_is_packed() const { return packed[0] != 0; }

  template <class T>
  const T* packed_region(int slot) const {
    return reinterpret_cast<const T*>(reinterpret_cast<const char*>(b) + packed[slot]);
  }

  // The first matrix of the batch that uses an operand's distinct matrix number `slot`.
  BatchIndex matrix(int slot, const int (&slots)[kBatchRank]) const {
    BatchIndex index;
#pragma unroll
    for (int i = 0; i < kBatchRank; ++i) index.at[i] = slots[i] ? slot / slots[i] % batch[i] : 0;
    return index;
  }

  // Tiles go down bands of rows, so that the blocks that run together share their operands in L2.
  Work work(int index, int tile_m, int tile_n, int group = 1) const {
    Work work;
    int band = tiles.take(index), within = band_tiles.take(band);
    int row = (band < full_bands ? band_rows : last_band_rows).take(within);
    work.row = (band * band_rows.value + row) * tile_m;
    work.col = within * tile_n;
    work.slice = slices.take(index);
    work.k_begin = work.slice * slice_length;
    work.k_count = min(slice_length, k - work.k_begin);
    work.batch.at[0] = groups.take(index) * group;
    work.batch.at[1] = middle_batch.take(index);
    work.batch.at[2] = index;
    return work;
  }
};

// From Hopper on, a kernel may start while the one before it drains. Call this before touching global memory.
inline void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace gemm
