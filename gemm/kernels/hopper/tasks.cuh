// The order in which a persistent block takes its tiles. Every warp of the block walks it alike.
#pragma once
#include "split/gram.cuh"

namespace gemm {

struct Task : Work {
  int index;
  bool mirrored;  // it is of a Gram matrix: only what lies on and under the diagonal counts, and is stored twice
};

template <int kM, int kN>
struct Tasks {
  // `gram` says whether any matrix of the batch may be one, and with a triangle's order, that the only one is.
  template <class Body>
  static void each(const Arguments& args, bool gram, Body body) {
    for (int index = blockIdx.x; index < (gram && args.triangle.units ? args.triangle.units : args.work_count);
         index += gridDim.x) {
      Task task{args.work(index, kM, kN), index, false};
      task.col += args.first_col;
      if (gram && !settle(args, index, task)) continue;
      body(task);
    }
  }

 private:
  // False if the task has nothing to do.
  static bool settle(const Arguments& args, int index, Task& task) {
    if (args.triangle.units) {
      task = {args.work(0, kM, kN), index, true};
      return place_in_triangle(args, index, task);
    }
    task.mirrored = Gram::holds(args, task.batch);
    return !(task.mirrored && task.col >= task.row + kM);
  }

  // Column by column, the tiles under the diagonal; then those on it, which may be half the work, and so go to the
  // blocks that would otherwise end first, `triangle.takers` at a time.
  static bool place_in_triangle(const Arguments& args, int index, Task& task) {
    task.col = args.first_col;
    if (int round = index - args.triangle.under; round >= 0) {
      int place = args.blocks.take(round);
      task.col += (round * args.triangle.takers + place) * kN;
      task.row = task.col / kM * kM;
      return place < args.triangle.takers && task.col < args.end_col;
    }
#pragma unroll 1
    for (int tiles; index >= (tiles = ceil_div(args.m, kM) - task.col / kM - 1); task.col += kN) index -= tiles;
    task.row = (task.col / kM + 1 + index) * kM;
    return true;
  }
};

}  // namespace gemm
