// A consumer's main loops: they add `depth` of k from the rings to the thread's totals.
#pragma once
#include "hopper/step.cuh"
#include "hopper/ring.cuh"
#include "split/nudge.cuh"

namespace gemm {

// The slower ways to sum under bf16x6, which some data need.
struct Care {
  bool symmetric, in_halves;
};

template <class Config, class Shared, class HasPanel>
struct Summer {
  static constexpr int kPanel = Config::kPanel, kPanels = Config::kPanels;
  using A = RawTile<Config::kRows, Config::kAlongKA>;
  using Sums = float[kPanel / 2];
  using Totals = Sums[kPanels];

  const Arguments& args;
  Shared& shared;
  Ring<Config::kRawStages>& raw;
  Ring<Config::kPlaneStages>& planes;
  HasPanel has_panel;

  // The guard lets no copy through, so f16x3 need not look for one, and is nudged as it is stored.
  void sum(F16x3, int depth, float upper_scale, float lower_scale, Totals& totals) {
    Splitter splitter{{upper_scale, lower_scale}};
    each_panel<Step<Config, F16x3, false>>(depth, splitter, [&](auto& step, int, int panel) {
      Sums sums;
      multiply(step, sums);
      add(sums, totals[panel]);
    });
  }

  void sum(Bf16x6, int depth, Care care, Totals& totals) {
    Splitter splitter{{1 / kBf16Unscale, 1 / kBf16Unscale}};
    auto by = [&](auto step) {
      if (care.in_halves) sum_in_halves<decltype(step)>(depth, splitter, totals);
      else sum_and_nudge<decltype(step)>(depth, splitter, totals);
    };
    if (!Config::kPresplit && care.symmetric) by(Step<Config, Bf16x6, !Config::kPresplit>());
    else by(Step<Config, Bf16x6, false>());
  }

 private:
  struct Splitter {
    float scales[2];
    unsigned offset = opaque(A::at(upper_row(), threadIdx.x % 4 * 8));
  };

  // Products of one sign are all cut the same way. A short sum has no rounding errors to hide that behind, so the
  // tensor cores add half as many of its products at a time.
  template <class Pieces>
  void sum_in_halves(int depth, const Splitter& splitter, Totals& totals) {
    each_panel<Pieces>(depth, splitter, [&](auto& step, int, int panel) {
      constexpr bool kAtOnce = kPanel * Config::kResident <= 64;  // where there are registers for both
      Sums sums[1 + kAtOnce], &first = sums[0], &second = sums[kAtOnce];
      planes.await_full();
      step.template start<0, 2>(shared.planes[planes.stage], first);
      if (!kAtOnce) step.await(first), add(first, totals[panel]);
      step.template start<2, 2>(shared.planes[planes.stage], second);
      step.await(second);
      planes.release();
      planes.advance();
      if (kAtOnce) step.await(first), add(first, totals[panel]);
      add(second, totals[panel]);
    });
  }

  template <class Pieces>
  void sum_and_nudge(int depth, const Splitter& splitter, Totals& totals) {
    bool nudges = args.k > kShortDepth;
    TwoTerms<kPanel / 2> terms[kPanels];
    for (auto& own : terms) own.start(nudges ? Bf16x6::kDepth : depth);
    if constexpr (Config::kPresplit) {
      each_panel<Pieces>(depth, splitter, [&](auto& step, int k, int panel) {
        Sums sums;
        multiply(step, sums);
        if (k == terms[panel].next()) terms[panel].look(depth, totals[panel], sums);
        add(sums, totals[panel]);
      });
    } else {  // a step is short, and cannot spare the time for another branch
      for (int k = 0; k < depth;) {
        Sums sums;
        int end = min(terms[0].next() + Bf16x6::kDepth, depth);
        for (;;) {
          multiply(fetch<Pieces>(splitter), sums);
          if ((k += Bf16x6::kDepth) >= end) break;
          add(sums, totals[0]);
        }
        if (k - Bf16x6::kDepth == terms[0].next()) terms[0].look(depth, totals[0], sums);
        add(sums, totals[0]);
      }
    }
    if (!nudges) return;
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel)
      terms[panel].nudge(totals[panel], nudge_share<Bf16x6::kDepth, false>(depth));
  }

  // Calls body(step, k, panel).
  template <class Pieces, class Body>
  void each_panel(int depth, const Splitter& splitter, Body body) {
    for (int k = 0; k < depth; k += Pieces::kDepth) {
      Pieces step = fetch<Pieces>(splitter);
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel)
        if (has_panel(panel)) body(step, k, panel);
    }
  }

  // The next step of `a`, from the ring.
  template <class Pieces>
  Pieces fetch(const Splitter& splitter) {
    Pieces step;
#pragma unroll
    for (int k = 0; k < Pieces::kDepth; k += kRawDepth, raw.advance()) {
      float values[2][8];
      raw.await_full();
#pragma unroll
      for (int half = 0; half < 2; ++half)
        A::template read<8>(shared.raw[raw.stage], splitter.offset, 8 * half, 0, values[half]);
      raw.release();
      step.split(values, splitter.scales, k);
    }
    return step;
  }

  // By the next panel in the ring.
  template <class Pieces>
  void multiply(const Pieces& step, Sums& sums) {
    planes.await_full();
    step.start(shared.planes[planes.stage], sums);
    step.await(sums);
    planes.release();
    planes.advance();
  }

  // The CUDA cores keep the totals.
  static void add(const Sums& sums, Sums& totals) {
#pragma unroll
    for (int i = 0; i < kPanel / 2; ++i) totals[i] += sums[i];
  }
};

}  // namespace gemm
