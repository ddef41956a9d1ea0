// A ring of shared-memory stages between producer and consumer warps.
#pragma once
#include "cute/arch/copy_sm90_tma.hpp"
#include "cutlass/arch/barrier.h"

namespace gemm {

template <int kStages>
struct RingBarriers {
  uint64_t full[kStages], empty[kStages];

  void init(int producers, int consumers) {
    for (int i = 0; i < kStages; ++i) {
      cutlass::arch::ClusterTransactionBarrier::init(full + i, producers);
      cutlass::arch::ClusterBarrier::init(empty + i, consumers);
    }
  }
};

// One thread's place in the ring.
template <int kStages>
struct Ring {
  using Barrier = cutlass::arch::ClusterTransactionBarrier;
  RingBarriers<kStages>& barriers;
  int stage = 0, phase = 0;

  void advance() {
    if (++stage == kStages) stage = 0, phase ^= 1;
  }
  void await_full() const { Barrier::wait(barriers.full + stage, phase); }
  void await_empty() const { Barrier::wait(barriers.empty + stage, phase ^ 1); }

  // One arrival a thread.
  void filled_when_copies_land() const { cutlass::arch::cpasync_barrier_arrive_noinc(barriers.full + stage); }

  // One arrival a warp, after plain stores that the tensor cores will read.
  void filled_by_warp() const {
    cutlass::arch::fence_view_async_shared();
    __syncwarp();
    if (threadIdx.x % 32 == 0) Barrier::arrive(barriers.full + stage);
  }

  // One arrival, and the bytes when they land.
  void fill(void* to, const char* from, int bytes) const {
    Barrier::arrive_and_expect_tx(barriers.full + stage, bytes);
    cute::SM90_BULK_COPY_G2S::copy(from, barriers.full + stage, to, bytes);
  }

  // One arrival a thread. Electing a lane is no faster, and racecheck cannot follow it.
  void release() const { Barrier::arrive(barriers.empty + stage); }
};

}  // namespace gemm
