// A ring of shared-memory stages between producer and consumer warps.
// The barriers are plain PTX, because CUTLASS's header for them takes a second to compile.
#pragma once
#include "common/arguments.cuh"

namespace gemm {

class Barrier {
  i64 state_;

 public:
  unsigned address() const { return shared_address(&state_); }

  void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }
  void arrive() { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory"); }

  void await(int phase) const {
    asm volatile(
        "{ .reg .pred done; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1, 10000000;"
        " @done bra OVER; bra AGAIN; OVER: }" ::"r"(address()),
        "r"(phase)
        : "memory");
  }
};

template <int kStages>
struct RingBarriers {
  Barrier full[kStages], empty[kStages];

  void init(int producers, int consumers) {
    for (int i = 0; i < kStages; ++i) full[i].init(producers), empty[i].init(consumers);
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
};

// One thread's place in the ring.
template <int kStages>
struct Ring {
  RingBarriers<kStages>& barriers;
  int stage = 0, phase = 0;

  void advance() {
    if (++stage == kStages) stage = 0, phase ^= 1;
  }
  void await_full() const { barriers.full[stage].await(phase); }
  void await_empty() const { barriers.empty[stage].await(phase ^ 1); }

  // One arrival a thread.
  void filled_when_copies_land() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barriers.full[stage].address())
                 : "memory");
  }

  // One arrival a warp, after plain stores that the tensor cores will read.
  void filled_by_warp() const {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncwarp();
    if (threadIdx.x % 32 == 0) barriers.full[stage].arrive();
  }

  // One arrival, and the bytes when they land.
  void fill(void* to, const char* from, int bytes) const {
    unsigned full = barriers.full[stage].address();
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(full), "r"(bytes) : "memory");
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                     shared_address(to)),
                 "l"(from), "r"(bytes), "r"(full)
                 : "memory");
  }

  // One arrival a thread. Electing a lane is no faster, and racecheck cannot follow it.
  void release() const { barriers.empty[stage].arrive(); }
};

}  // namespace gemm
