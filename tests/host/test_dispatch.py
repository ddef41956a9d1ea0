import struct
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import H100

import gemm
from gemm.dispatch import candidates, choice, cost
from gemm.dispatch.gpus import known_gpus
from gemm.dispatch.request import Request
from gemm.dispatch.shape import Shape
from gemm.kernels.ampere import mma
from gemm.kernels.common import arguments
from gemm.kernels.families import FAMILIES, find_tile
from gemm.kernels.family import Config
from gemm.kernels.hopper.tensor import TILES
from gemm.kernels.small.tile import SmallTile
from gemm.problem.problem import round_up
from gemm.tuning import workloads

sizes = st.integers(0, 22).flatmap(lambda bits: st.integers(2**bits // 2, 2**bits))


@given(
    sizes, sizes, sizes, st.sampled_from([1, 1, 3, 1000]), st.sampled_from(list(known_gpus().values())), st.booleans()
)
def test_every_problem_gets_a_program_that_fits_the_gpu(m, n, k, batch, gpu, ieee):
    if batch * (m * n + n * k + m * k) > 2**34:
        m, n = m % 4096, n % 4096
    problem = Shape(m, n, k, batch).storage.problem
    config = choice.choose(problem, gpu, Request("ieee" if ieee else "float32")).config
    assert config.precision in (("ieee",) if ieee or not gpu.splitting_pays else ("ieee", "bf16x6", "float32"))
    assert find_tile(str(config.tile)) == config.tile
    for step in candidates.program(problem, config, gpu).launches:
        assert 0 < step.blocks < 2**31
        assert step.shared_bytes <= gpu.shared_bytes


@given(sizes, sizes, sizes, st.sampled_from(TILES + mma.TILES))
def test_tensor_workspace_is_half_again_the_operands_plus_partial_sums(m, n, k, tile):
    m, n = m % 20000, n % 20000
    plan = gemm.plan(m, n, k, tile=tile, arch="sm_90")
    operands = 4 * (round_up(m, 256) + round_up(n, 384)) * round_up(k, 64)
    partials = 4 * plan.split_k * round_up(m, 4) * round_up(n, 4) * (plan.split_k > 1)
    assert plan.workspace_size <= 1.5 * operands + partials + (17 << 20) * (k > 4096) + 2048


@given(st.integers(1, 2**31 - 1), st.integers(0, 2**31 - 1))
def test_division_by_multiplication_is_exact(divisor, number):
    _, multiplier, shift = struct.unpack("3I", struct.pack("3I", *arguments.divisor(divisor)))
    for n in (number, number // divisor * divisor, max(number // divisor * divisor - 1, 0), 2**31 - 1):
        assert n * multiplier >> shift == n // divisor


def test_skipping_by_floors_keeps_the_models_choice():
    for case in workloads.drawn(150, 0):
        problem = case.shape.storage.problem
        configs = candidates.candidates(problem, H100, Request())
        assert candidates.fastest(problem, H100, configs) == candidates.ranked(problem, H100, configs)[0][1]


def test_every_valid_small_tile_meets_the_kernels_static_assertion():
    tiles = [
        tile for sizes in product([2**bits for bits in range(12)], repeat=4) if (tile := SmallTile(*sizes)).is_valid
    ]
    assert len(tiles) > 500
    assert all(tile.lanes >= 1 and 4 * tile.lanes <= tile.k for tile in tiles)


def test_a_simt_tile_is_run_as_named():
    for tile in gemm.tiles():
        plan = gemm.plan(16, 16, 100_000, tile=str(tile), arch="sm_90")
        assert (plan.tile, plan.split_k, plan.precision, plan.workspace_size) == (tile, 1, "ieee", 0)


def test_the_table_starts_with_seventeen_two_stage_tiles():
    assert len({tile for tile in gemm.tiles()[:17] if tile.stages == 2 and not tile.fault()}) == 17


def test_a_gpu_without_the_instructions_is_told_what_they_need():
    with pytest.raises(ValueError, match="sm_80 or newer, and Tesla T4 is sm_75"):
        gemm.plan(64, 64, 64, precision="bf16x6", arch="sm_75")
    with pytest.raises(ValueError, match="needs a Hopper GPU"):
        gemm.plan(64, 64, 64, tile="tensor_64x64", arch="sm_89")


def test_the_leanest_config_needs_no_workspace():
    problem = Shape(4096, 4096, 4096).storage.problem
    assert candidates.program(problem, choice.leanest(problem, H100, Request()).config, H100).workspace_size == 0


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"m": -1}, ValueError, "m must be"),
        ({"k": 2.0}, TypeError, "k must be an integer"),
        ({"n": 2**31}, ValueError, "n must be"),
        ({"lda": 3}, ValueError, "lda must be from 4"),
        ({"trans_a": "N"}, TypeError, "True or False"),
        ({"batch": 2, "batch_strides": (0, 0, 0)}, ValueError, "overlaps itself"),
        ({"batch_strides": (1, 2)}, ValueError, "batch_strides"),
        ({"arch": "sm_60"}, ValueError, "sm_75"),
        ({"device": 0}, ValueError, "not both"),
        ({"m": 2**30, "n": 2**30}, ValueError, "spans over"),
    ],
)
def test_bad_plans_are_refused(changes, error, words):
    with pytest.raises(error, match=words):
        gemm.plan(**{"m": 2, "n": 3, "k": 4, "arch": "sm_90"} | changes)


@pytest.mark.parametrize("family", FAMILIES.values(), ids=lambda family: family.name)
def test_every_tile_has_its_cost_weights(family):
    problems = [case.shape.storage.problem for case in workloads.drawn(6, 1)]
    for tile, problem in product(family.tiles(), problems):
        for arithmetic in family.arithmetics(tile):
            assert candidates.predict(problem, Config(tile, 3, arithmetic), H100) > 0
    with pytest.raises(LookupError, match="'new term' has no cost weight"):
        cost.microseconds({"serial": {"new term": 1.0}}, cost.weights_for(H100))
