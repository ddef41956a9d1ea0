// A ring of shared-memory stages between producer and consumer warps.
#pragma once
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

  // One arrival. Each block of the cluster fetches its share of the bytes for all of them.
  template <int kCluster>
  void fill(void* to, const char* from, int bytes) const {
    Barrier::arrive_and_expect_tx(barriers.full + stage, bytes);
    unsigned share = bytes / kCluster, offset = blockIdx.x % kCluster * share;
    unsigned address = cute::cast_smem_ptr_to_uint(to) + offset, barrier = cute::cast_smem_ptr_to_uint(barriers.full + stage);
    if constexpr (kCluster == 1)
      asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                   ::"r"(address), "l"(from), "r"(share), "r"(barrier) : "memory");
    else
      asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], %2, [%3], %4;"
                   ::"r"(address), "l"(from + offset), "r"(share), "r"(barrier), "h"(uint16_t((1 << kCluster) - 1)) : "memory");
  }

  // One arrival a warp, at every block that fills the stage.
  template <int kCluster = 1>
  void release() const {
    __syncwarp();
    unsigned lane = threadIdx.x % 32;
    if constexpr (kCluster > 1) Barrier::arrive(barriers.empty + stage, lane, lane < kCluster);
    else if (lane == 0) Barrier::arrive(barriers.empty + stage);
  }
};

}  // namespace gemm
