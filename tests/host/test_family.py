"""A family that is added as docs/architecture.md says needs no change elsewhere."""

from dataclasses import dataclass

import numpy as np
import pytest
from support import REAL_GPU, integers

import gemm
from gemm.cli import main
from gemm.dispatch import catalogue, cost
from gemm.dispatch.gpus import typical_gpu
from gemm.kernels.common.builder import Builder
from gemm.kernels.common.schedule import Schedule, row_major, slice_length
from gemm.kernels.common.source import Kernel
from gemm.kernels.families import FAMILIES
from gemm.kernels.family import Family

KERNEL = """#include "common/epilogue.cuh"
static void toy(const gemm::Arguments& args) {}
"""


@dataclass(frozen=True)
class ToyTile:
    threads: int

    def __str__(self):
        return f"toy_{self.threads}"


class Toy(Family):
    name, tile_type = "toy", ToyTile

    def tiles(self):
        return [ToyTile(32)]

    def tiles_for(self, problem, gpu, among=None):
        return self.tiles()

    def splits(self, problem, tile, arithmetic, gpu):
        return [1]

    def fault(self, problem, config, gpu):
        return "k is odd" if problem.k % 2 else None

    def floor(self, problem, config, gpu):
        return 0.0

    def cost(self, problem, config, gpu):
        return {"serial": {"toy launch": 0.1}}

    def program(self, problem, config, gpu):
        oriented, swapped = row_major(problem)
        schedule = Schedule(oriented, 1, config.tile.threads, slice_length(problem.k, config.split_k, 1))
        builder = Builder(problem, schedule.slices)
        kernel = Kernel.of("gemm_multiply_toy", KERNEL, "toy", config.tile.threads)
        return builder.program([builder.launch(kernel, schedule, swapped, config.tile.threads)])


@pytest.fixture(autouse=True)
def toy(monkeypatch):
    monkeypatch.setitem(FAMILIES, ToyTile, Toy())
    monkeypatch.setitem(cost.shipped_weights("sm_80"), "toy launch", 1.0)
    part = {(ToyTile(32), "ieee"): ["NN"], **catalogue.part_for(typical_gpu("sm_80"))}
    monkeypatch.setattr(catalogue, "part_for", lambda gpu: part)
    monkeypatch.setattr(catalogue, "_by_family", catalogue._by_family.__wrapped__)
    monkeypatch.setattr(catalogue, "sources", catalogue.sources.__wrapped__)


def test_it_is_chosen_listed_named_and_compiled(capsys, tmp_path, real_compiler):
    assert str(gemm.plan(8, 8, 8, arch="sm_80").config) == "toy_32 (ieee)"
    assert "toy" not in str(gemm.plan(8, 8, 9, arch="sm_80").config)
    with pytest.raises(ValueError, match="k is odd"):
        gemm.plan(8, 8, 9, tile="toy_32", arch="sm_80")
    assert main(["export", "8", "8", "8", "--tile", "toy_32", "--output", str(tmp_path)]) == 0
    assert "toy_32" in capsys.readouterr().out


@pytest.mark.skipif(REAL_GPU, reason="its kernel is empty, and only the simulated GPU fills it in")
def test_it_runs_with_split_k_and_an_epilogue_and_is_tuned():
    a, b = integers(9, 20), integers(20, 70)
    result = gemm.matmul(a, b, tile="toy_32", split_k=3, epilogue=gemm.ops.relu)
    np.testing.assert_array_equal(result, np.maximum(a @ b, 0))
    assert "tuned" in (plan := gemm.tune(9, 70, 20)).reason
    assert plan.tile == ToyTile(32)
