// The one way from a finished sum to memory: alpha * sum + beta * c, or a split-K partial sum.
#pragma once
#include "arguments.cuh"
#include "cutlass/epilogue/thread/linear_combination.h"

namespace gemm {

// A place in the result: which matrix after the first, which line, and where along the line.
struct Place {
  int group, line, position;
};

// Predicated accesses. Written as `if`, each would become a branch around its address arithmetic.
inline float load_if(bool inside, const float* from) {
  float value = 0;
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global.f32 %0, [%1]; }" : "+f"(value) : "l"(from), "r"(int(inside)) : "memory");
  return value;
}

template <bool kVector>
void store_if(bool inside, float* to, const float* v) {
  if constexpr (kVector)
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p st.global.v4.f32 [%0], {%2, %3, %4, %5}; }"
                 ::"l"(to), "r"(int(inside)), "f"(v[0]), "f"(v[1]), "f"(v[2]), "f"(v[3]) : "memory");
  else
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p st.global.f32 [%0], %2; }" ::"l"(to), "r"(int(inside)), "f"(v[0]) : "memory");
}

// The result from one matrix of the batch on. Lines are rows, or columns if kTransposed.
template <bool kTransposed = false, class Combine = cutlass::epilogue::thread::LinearCombination<float, 1>>
class Output {
 public:
  // `slice` is negative where the sums are whole.
  Output(const Arguments& args, const BatchIndex& batch, int slice)
      : args_(args),
        combine_(slice < 0 ? typename Combine::Params(args.alpha, args.beta) : typename Combine::Params(1.0f, 0.0f)),
        c_(args.c + batch.offset(args.c_strides.batch)),
        limit_{args.batch[0] - batch.at[0], kTransposed ? args.n : args.m, kTransposed ? args.m : args.n} {
    const Strides& strides = slice < 0 ? args.out_strides : args.partial_strides;
    out_ = slice < 0 ? args.out : args.region<float>(args.regions.partials) + slice * args.partial_size;
    out_ += batch.offset(strides.batch);
    steps_ = Steps::of(strides);
    aligned_ = limit_.position % 4 == 0 && strides.aligned(out_, steps_.line, steps_.position);
  }

  Output(const Arguments& args, const Work& work) : Output(args, work.batch, args.slices.value > 1 ? work.slice : -1) {}

  // Stores kRuns runs of kLength sums. Run i starts `step(i)` past `first`. What lies outside the result is dropped.
  template <bool kAligned, int kRuns, int kLength, class Step>
  void store(Place first, Step step, float (&sums)[kRuns][kLength]) const {
    static_assert(!kAligned || kLength == 4, "a vector store takes four sums");
    Place room{limit_.group - first.group, limit_.line - first.line, limit_.position - first.position};
    // Calls visit(sum, pointer, inside) for every `every`th sum of each run. Pointers move by differences, which repeat.
    auto each = [&](auto* pointer, Steps steps, int every, auto visit) {
      pointer += steps(first);
#pragma unroll
      for (int i = 0; i < kRuns; ++i) {
        Place at = step(i), before = step(i ? i - 1 : 0);
        pointer = opaque(pointer + steps({at.group - before.group, at.line - before.line, at.position - before.position}));
#pragma unroll
        for (int j = 0; j < kLength; j += every)
          visit(sums[i] + j, pointer + j * steps.position,
                (at.group < room.group) & (at.line < room.line) & (at.position + (kAligned ? 0 : j) < room.position));
      }
    };
    // All of `c` is read before anything is written: it may be `out`, so the compiler cannot overlap the two.
    if (combine_.is_source_needed())
      each(c_, Steps::of(args_.c_strides), 1, [&](float* sum, const float* c, bool inside) { *sum = combine_(*sum, load_if(inside, c)); });
    else
      each(c_, Steps{}, 1, [&](float* sum, const float*, bool) { *sum = combine_(*sum); });
    each(out_, steps_, kAligned ? 4 : 1, [&](float* sum, float* out, bool inside) { store_if<kAligned>(inside, out, sum); });
  }

  // Stores runs as vectors where the result allows it.
  template <int kRuns, int kLength, class Step>
  void store_runs(Place first, Step step, float (&sums)[kRuns][kLength]) const {
    if (kLength == 4 && aligned_) store<kLength == 4>(first, step, sums);
    else store<false>(first, step, sums);
  }

  // Stores kGroups x kLines x kWidth sums from shared memory, kThreads threads side by side along the lines.
  template <int kGroups, int kLines, int kWidth, int kPitch, int kThreads>
  void store_tile(const float* tile, int line, int position, int thread) const {
    constexpr int kVector = kWidth % 4 == 0 ? 4 : 1;
    if (kVector == 4 && aligned_) drain<kGroups, kLines, kWidth, kPitch, kThreads, kVector>(tile, line, position, thread);
    else drain<kGroups, kLines, kWidth, kPitch, kThreads, 1>(tile, line, position, thread);
  }

 private:
  struct Steps {
    i64 group, line, position;

    static Steps of(const Strides& s) { return {s.batch[0], kTransposed ? s.col : s.row, kTransposed ? s.row : s.col}; }
    i64 operator()(Place at) const { return at.group * group + at.line * line + at.position * position; }
  };

  template <int kGroups, int kLines, int kWidth, int kPitch, int kThreads, int kLength>
  void drain(const float* tile, int line, int position, unsigned thread) const {
    constexpr int kAcross = kWidth / kLength, kCount = kGroups * kLines * kAcross, kRuns = ceil_div(kCount, kThreads);
    if (kCount < kThreads && thread >= kCount) return;
    // Every size is a power of two, so the place of a sum of indices is the sum of their places.
    auto place = [](unsigned i) { return Place{int(i / kAcross / kLines), int(i / kAcross % kLines), int(i % kAcross * kLength)}; };
    auto step = [&](int i) { return place(i * kThreads); };
    auto in_tile = [](Place at) { return (at.group * kLines + at.line) * kPitch + at.position; };
    using Run = cutlass::AlignedArray<float, kLength>;
    Place first = place(thread);
    float sums[kRuns][kLength];
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      Run run = *reinterpret_cast<const Run*>(tile + in_tile(first) + in_tile(step(i)));
#pragma unroll
      for (int j = 0; j < kLength; ++j) sums[i][j] = run[j];
    }
    store<kLength == 4>({first.group, line + first.line, position + first.position}, step, sums);
  }

  const Arguments& args_;
  Combine combine_;
  const float* c_;
  Place limit_;
  float* out_;
  Steps steps_;
  bool aligned_;  // runs of four that start at a multiple of four may be stored as vectors
};

}  // namespace gemm
