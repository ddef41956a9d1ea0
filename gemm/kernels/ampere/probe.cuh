// Shows how a GPU's tensor cores add, and how fast. Its instructions are plain PTX, because it comes before a
// program's first product, and CUTLASS's header for them takes a second to compile.
#pragma once

namespace gemm {

struct Trial {
  unsigned x[8], y[8];  // 16 values each
  float total;
  int is_f16;
};

struct Trials {
  Trial each[kTrials];
};

struct Findings {
  float sums[kTrials];
  float rate;  // products in one SM's cycle
};

#define GEMM_MMA(type)                                                                \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
               ".f32 {%0, %1, %2, %3}, {%4, %4, %5, %5}, {%6, %7}, {%0, %1, %2, %3};" \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
               : "r"(x0), "r"(x1), "r"(y0), "r"(y1))

// The upper and the lower rows of `a` are alike.
inline void add_products(unsigned x0, unsigned x1, unsigned y0, unsigned y1, bool is_f16, float (&sums)[4]) {
  if (is_f16) GEMM_MMA("f16");
  else GEMM_MMA("bf16");
}

// One block. The best of several rounds counts, because another process may take its turn in one.
inline void probe(const Trials& trials, Findings& findings) {
  constexpr int kRounds = 5, kRepeats = 128, kChains = 8, kProducts = 16 * 8 * 16;
#pragma unroll 1
  for (int i = 0; i < kTrials; ++i) {
    const Trial& trial = trials.each[i];
    const unsigned *x = trial.x + threadIdx.x % 4, *y = trial.y + threadIdx.x % 4;
    float sums[4] = {trial.total, trial.total, trial.total, trial.total};
    add_products(x[0], x[4], y[0], y[4], trial.is_f16, sums);
    if (threadIdx.x == 0) findings.sums[i] = sums[0];
  }
  unsigned bits = __shfl_xor_sync(~0u, threadIdx.x, 1);
  float chains[kChains][4], rate = 0;
#pragma unroll
  for (int i = 0; i < 4 * kChains; ++i) chains[i / 4][i % 4] = i;
#pragma unroll 1
  for (int round = 0; round < kRounds; ++round) {
    __syncthreads();
    long long start = clock64();
#pragma unroll 4
    for (int i = 0; i < kRepeats; ++i)
#pragma unroll
      for (auto& sums : chains) add_products(bits, bits, bits, bits, true, sums);
    __syncthreads();
    rate = fmaxf(rate, blockDim.x / 32 * float(kRepeats * kChains * kProducts) / (clock64() - start));
  }
#pragma unroll
  for (auto& sums : chains) rate += 0 * sums[0];  // or the assembler would drop the products
  if (threadIdx.x == 0) findings.rate = rate;
}

}  // namespace gemm
