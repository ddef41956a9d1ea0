// Adds split-K's partial sums in a fixed order and stores the result. With no slices it stores beta * c alone.
#pragma once
#include "common/epilogue.cuh"

namespace gemm {

inline void operator+=(float4& sum, float4 term) {
  sum = {sum.x + term.x, sum.y + term.y, sum.z + term.z, sum.w + term.w};
}

// Partial sums are row-major with rows padded to four. Each run of four columns is shared by blockDim.y threads.
inline void finish(const Arguments& args) {
  __shared__ float4 shared[kFinishThreads];
  constexpr int kInFlight = 4;
  int lanes = blockDim.y, slices = args.slices.value, across = ceil_div(args.n, 4);
  unsigned long long run = i64(blockIdx.x) * blockDim.x + threadIdx.x, rest = run;
  auto take = [&](unsigned size) {
    int remainder = rest % size;
    rest /= size;
    return remainder;
  };
  int col = take(across) * 4, row = take(args.m);
  BatchIndex batch{{take(args.batch[0]), take(args.batch[1]), take(args.batch[2])}};
  bool inside = rest == 0;
  await_earlier_kernels();

  const float4* partials = args.partials<float4>() + run;
  float4 sums[kInFlight] = {};
  if (inside)
    for (int first = threadIdx.y; first < slices; first += kInFlight * lanes) {
      float4 terms[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i)
        terms[i] = first + i * lanes < slices ? partials[(first + i * lanes) * (args.partial_size / 4)] : float4{};
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) sums[i] += terms[i];
    }
  sums[0] += sums[1], sums[2] += sums[3], sums[0] += sums[2];
  for (int half = lanes / 2; half > 0; half /= 2) {
    if (threadIdx.y >= half && threadIdx.y < 2 * half) shared[threadIdx.y * blockDim.x + threadIdx.x] = sums[0];
    __syncthreads();
    if (threadIdx.y < half) sums[0] += shared[(threadIdx.y + half) * blockDim.x + threadIdx.x];
  }
  if (!inside || threadIdx.y > 0) return;
  float total[1][4] = {{sums[0].x, sums[0].y, sums[0].z, sums[0].w}};
  Output<>(args, batch, -1).store_runs({0, row, col}, [](int) { return Place{}; }, total);
}

}  // namespace gemm
