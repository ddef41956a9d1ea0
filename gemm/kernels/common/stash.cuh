// A thread's sums, set aside in local memory, where they take no register from a main loop.
#pragma once
#include "common/arguments.cuh"

namespace gemm {

// The most terms in one chain of multiply-adds. A longer chain of one sign rounds its small terms away, and drifts.
// So the CUDA-core kernels stash their sums at the end of each chain, and add them again at the end of the next.
constexpr int kChain = 4096;

template <int kCount>
class Stash {
  float values_[kCount];

 public:
  // Hidden twice. The compiler would hold the address across a main loop; and if it could follow it, it would use
  // vector accesses, which tie the sums to the register banks of their factors and slow the multiply-adds.
  float* data() {
    unsigned offset = opaque(unsigned(__cvta_generic_to_local(values_)));
    return opaque(static_cast<float*>(__cvta_local_to_generic(offset)));
  }

  // Takes sum(i) for each.
  template <class Sum>
  void keep(Sum sum) {
    float* values = data();
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = sum(i);
  }

  // Calls visit(i, value) with each.
  template <class Visit>
  void each(Visit visit) {
    float* values = data();
#pragma unroll
    for (int i = 0; i < kCount; ++i) visit(i, values[i]);
  }
};

}  // namespace gemm
