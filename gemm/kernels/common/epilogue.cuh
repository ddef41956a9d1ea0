// The one way from a finished sum to memory: Function(alpha * sum + beta * c, extras...), or a split-K partial sum.
#pragma once
#include "common/arguments.cuh"
#include "common/runs.cuh"

namespace gemm {

// The result from one matrix of the batch on. Lines are rows, or columns if kTransposed.
template <bool kTransposed = false>
class Output {
  static constexpr int kResultBytes = Function::kResultBytes;

 public:
  // `slice` is negative where the sums are whole.
  Output(const Arguments& args, const BatchIndex& batch, int slice)
      : args_(args),
        batch_(batch),
        whole_(slice < 0),
        alpha_(whole_ ? args.alpha : 1.0f),
        beta_(whole_ ? args.beta : 0.0f),
        limit_{args.batch[0] - batch.at[0], kTransposed ? args.n : args.m, kTransposed ? args.m : args.n},
        out_(whole_ ? grid(args.out, args.out_strides, kResultBytes)
                    : grid(args.partials<float>() + slice * args.partial_size, args.partial_strides, 4)),
        aligned_(out_.aligned(whole_ ? kResultBytes : 4)) {}

  Output(const Arguments& args, const Work& work) : Output(args, work.batch, args.slices.value > 1 ? work.slice : -1) {}

  // Stores kRuns runs of kLength sums. Run i starts `step(i)` past `first`, and the last reaches furthest along a line.
  // What lies outside the result is dropped.
  template <int kRuns, int kLength, class Step>
  void store_runs(Place first, Step step, float (&sums)[kRuns][kLength]) const {
    if (kLength == 4 && has_vectors(first.position + step(kRuns - 1).position + 4))
      store<kLength == 4>(first, step, sums);
    else store<false>(first, step, sums);
  }

  // Stores kGroups x kLines x kWidth sums from shared memory, kThreads threads side by side along the lines.
  template <int kGroups, int kLines, int kWidth, int kPitch, int kThreads>
  void store_tile(const float* tile, int line, int position, int thread) const {
    constexpr int kVector = kWidth % 4 == 0 ? 4 : 1;
    if (kVector == 4 && has_vectors(position + kWidth))
      drain<kGroups, kLines, kWidth, kPitch, kThreads, kVector>(tile, line, position, thread);
    else drain<kGroups, kLines, kWidth, kPitch, kThreads, 1>(tile, line, position, thread);
  }

 private:
  Grid grid(const void* data, const Strides& s, int bytes) const {
    return {reinterpret_cast<i64>(data) + batch_.offset(s.batch) * bytes, s.batch[0] * bytes,
            (kTransposed ? s.col : s.row) * bytes, (kTransposed ? s.row : s.col) * bytes};
  }

  // Whether every run of four before `end` is one aligned vector of the result, or wholly outside it.
  bool has_vectors(int end) const { return aligned_ && (end <= limit_.position || limit_.position % 4 == 0); }

  // Everything is read before anything is written: `c` may be `out`, so the compiler cannot overlap the two.
  template <bool kVectors, int kRuns, int kLength, class Step>
  void store(Place first, Step step, float (&sums)[kRuns][kLength]) const {
    Runs<kVectors, kRuns, kLength, Step> runs{first, limit_ - first, step};
    unsigned words[kRuns][kLength];
    if (beta_ != 0) {
      runs.template load<4>(grid(args_.c, args_.c_strides, 4), words);
      runs.each([&](int i, int j) {
        words[i][j] = __float_as_uint(fmaf(alpha_, sums[i][j], beta_ * __uint_as_float(words[i][j])));
      });
    } else {
      runs.each([&](int i, int j) { words[i][j] = __float_as_uint(alpha_ * sums[i][j]); });
    }
    if (whole_) {
      unsigned extras[kExtraSlots][kRuns][kLength];
      load_extras<0>(runs, extras);
      runs.each([&](int i, int j) {
        words[i][j] = Function::apply(words[i][j], [&](int extra) { return extras[extra][i][j]; });
      });
    }
    if (kResultBytes != 4 && whole_) runs.template store<kResultBytes>(out_, words);
    else runs.template store<4>(out_, words);
  }

  template <int kIndex, class Runs, class Words>
  void load_extras(const Runs& runs, Words& extras) const {
    if constexpr (kIndex < Function::kExtras) {
      constexpr Extra kExtra = Function::describe(kIndex);
      constexpr int kBytes = kExtra.bytes;
      i64 extra = args_.extras[kIndex];
      if constexpr (kBytes == 0) runs.each([&](int i, int j) { extras[kIndex][i][j] = extra; });
      else
        runs.template load<kBytes, kExtra.same_along_line, kExtra.same_across_lines>(
            grid(reinterpret_cast<void*>(extra), args_.extra_strides[kIndex], kBytes), extras[kIndex]);
      load_extras<kIndex + 1>(runs, extras);
    }
  }

  template <int kGroups, int kLines, int kWidth, int kPitch, int kThreads, int kLength>
  void drain(const float* tile, int line, int position, unsigned thread) const {
    constexpr int kAcross = kWidth / kLength, kCount = kGroups * kLines * kAcross, kRuns = ceil_div(kCount, kThreads);
    if (kCount < kThreads && thread >= kCount) return;
    // Every size is a power of two, so the place of a sum of indices is the sum of their places.
    auto place = [](unsigned i) {
      return Place{int(i / kAcross / kLines), int(i / kAcross % kLines), int(i % kAcross * kLength)};
    };
    auto step = [&](int i) { return place(i * kThreads); };
    auto in_tile = [](Place at) { return (at.group * kLines + at.line) * kPitch + at.position; };
    using Run = Floats<kLength>;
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
  BatchIndex batch_;
  bool whole_;
  float alpha_, beta_;
  Place limit_;
  Grid out_;
  bool aligned_;
};

// A write to part of a 32-byte sector that is not in L2 is slow. So where the lines of a tile do not end on sectors,
// fetch their ends early. The tile is kGroups x kLines x kWidth, and its lines are written kAtOnce elements at a time.
template <bool kTransposed, int kGroups, int kLines, int kWidth, int kAtOnce, int kThreads>
void prefetch_line_ends(const Arguments& args, const Work& work, unsigned thread) {
  if (!args.out_is_ragged) return;
  const Strides& s = args.out_strides;
  int first_line = kTransposed ? work.col : work.row, first = kTransposed ? work.row : work.col;
  int lines = (kTransposed ? args.n : args.m) - first_line,
      width = min(kWidth, (kTransposed ? args.m : args.n) - first);
#pragma unroll 1
  for (unsigned i = thread; i < kGroups * kLines; i += kThreads) {
    int group = i / kLines, line = i % kLines;
    if (line >= lines || group >= args.batch[0] - work.batch.at[0]) continue;
    i64 start =
        work.batch.offset(s.batch) + group * s.batch[0] + (first_line + line) * (kTransposed ? s.col : s.row) + first;
#pragma unroll 1
    for (int position = 0; position < width + kAtOnce - 1; position += kAtOnce)
      asm volatile("prefetch.global.L2 [%0];" ::"l"(static_cast<char*>(args.out) +
                                                    (start + min(position, width - 1)) * Function::kResultBytes));
  }
}

}  // namespace gemm
