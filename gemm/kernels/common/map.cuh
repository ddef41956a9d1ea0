// An elementwise function on its own: the epilogue with no product before it.
#pragma once
#include "common/epilogue.cuh"

namespace gemm {

// kLanes threads share a unit of work, which is kRuns runs of kLength for each of them, along one row.
template <int kRuns, int kLength, int kLanes>
void map(const Arguments& args) {
  await_earlier_kernels();
  unsigned stride = gridDim.x * blockDim.x / kLanes;
  for (unsigned index = (blockIdx.x * blockDim.x + threadIdx.x) / kLanes; index < args.work_count; index += stride) {
    Work work = args.work(index, 1, kLength * kRuns * kLanes);
    float nothing[kRuns][kLength] = {};
    Output<>(args, work.batch, -1)
        .store_runs(
            {0, work.row, work.col + int(threadIdx.x % kLanes * kLength)},
            [](int i) { return Place{0, 0, kLength * kLanes * i}; }, nothing);
  }
}

}  // namespace gemm
