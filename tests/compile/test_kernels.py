"""Every kernel compiles, with no GPU. Those marked `exhaustive` take minutes, and run with `-m exhaustive`."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import H100, python

import gemm
from gemm.dispatch import candidates, catalogue
from gemm.dispatch.gpus import typical_gpu, typical_gpus
from gemm.dispatch.shape import Shape
from gemm.fusion.operators import OPERATORS
from gemm.kernels.ampere import mma, probe
from gemm.kernels.common import map as elementwise
from gemm.kernels.families import FAMILIES, VECTOR_TILE, family_of
from gemm.kernels.family import Config
from gemm.kernels.hopper.tensor import TILES
from gemm.problem.dtypes import ITEMSIZES
from gemm.problem.layout import Layout
from gemm.problem.problem import TRANSPOSES
from gemm.problem.signature import Signature, problem_of
from gemm.runtime import cache, compiling, nvrtc

pytestmark = pytest.mark.usefixtures("real_compiler")
ELF = b"\x7fELF"


def source(tile, layout="NN", arithmetic="ieee", gpu=H100, batch_invariant=False):
    problem = Shape(512, 512, 512, transposes=layout, batch_invariant=batch_invariant).storage.problem
    return candidates.program(problem, Config(tile, 1, arithmetic), gpu).launches[-1].source


@pytest.mark.exhaustive
@pytest.mark.parametrize("tile", gemm.tiles(), ids=str)
def test_every_table_entry_compiles_for_every_layout(tile):
    sources = [source(tile, layout) for layout in TRANSPOSES]
    for text in sources:
        assert cache.cubin(text, "sm_90a").startswith(ELF)
        for shape in (tile.threadblock, tile.warp):
            assert "GemmShape<{}, {}, {}>".format(*shape) in text
    assert len(set(sources)) == 4


def spills(log):
    return set(re.findall(r"(\d+) bytes spill", log)) != {"0"}


# Between them these have every catalogue. The lesser GPUs of an architecture have a part of its typical one's.
CATALOGUED = [*typical_gpus().values(), *map(typical_gpu, ("H20", "RTX PRO 6000"))]


@pytest.mark.exhaustive
@pytest.mark.parametrize("part", range(4))
@pytest.mark.parametrize("target", sorted({gpu.target for gpu in CATALOGUED}))
def test_every_catalogue_compiles_and_no_kernel_spills(target, part):
    sources = dict.fromkeys(text for gpu in CATALOGUED if gpu.target == target for text in catalogue.sources(gpu))
    assert not [text[-600:] for text in list(sources)[part::4] if spills(nvrtc.compile_source(text, target).log)]


@pytest.mark.exhaustive
@pytest.mark.parametrize("gpu", typical_gpus().values(), ids=lambda gpu: gpu.arch)
def test_cuda_core_kernels_compile_for_every_architecture(gpu):
    plans = [gemm.plan(*sizes, precision="ieee", arch=gpu.arch) for sizes in ((4096, 4096, 4096), (1, 4096, 4096))]
    deepest = max(gemm.tiles(), key=lambda tile: tile.stages)
    for text in (*(text for plan in plans for text in plan.sources), source(deepest, "NT", gpu=gpu)):
        assert cache.cubin(text, gpu.target).startswith(ELF)


@pytest.mark.exhaustive
@pytest.mark.parametrize("tile", mma.TILES, ids=str)
def test_mma_kernels_use_amperes_instructions_alone(tile):
    compiled = nvrtc.compile_source(source(tile, "NT", "bf16x6"), "sm_80")
    assert all(name in compiled.ptx for name in ("mma.sync.aligned.m16n8k16", "cp.async", "ldmatrix"))
    assert not spills(compiled.log)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("tile", "arithmetic"),
    [(tile, arithmetic) for tile in TILES for arithmetic in family_of(tile).arithmetics(tile)],
    ids=str,
)
def test_tensor_kernels_use_wgmma_and_do_not_spill(tile, arithmetic):
    for layout in ("NN", "TT"):  # with the swapped tiles, these cover both orders of a and of out
        compiled = nvrtc.compile_source(source(tile, layout, arithmetic), "sm_90a")
        assert "wgmma.mma_async" in compiled.ptx
        assert not spills(compiled.log)
        assert "Potential Performance Loss" not in compiled.log  # serialised wgmma, or setmaxnreg ignored


@pytest.mark.exhaustive
@pytest.mark.parametrize("tile", [tile for tile in (*TILES, *mma.TILES) if tile.presplit or tile.rows == 64], ids=str)
def test_batch_invariant_kernels_do_not_spill_where_registers_are_fewest(tile):
    target = "sm_90a" if tile in TILES else "sm_80"
    assert not spills(nvrtc.compile_source(source(tile, "NT", "bf16x6", batch_invariant=True), target).log)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "tile", [(8, 32, 8, 16), (128, 128, 32, 32), (256, 128, 64, 64), (16, 64, 16, 32), (64, 256, 64, 64)], ids=str
)
def test_a_tile_that_passes_the_rule_compiles(tile):
    tile = gemm.Tile((*tile[:2], 8), (*tile[2:], 8), 3)
    assert tile.fault() is None
    assert all(cache.cubin(source(tile, layout), "sm_80").startswith(ELF) for layout in ("NT", "TN"))


@pytest.mark.parametrize("family", FAMILIES.values(), ids=lambda family: family.name)
def test_a_kernel_of_each_family_compiles(family):
    tile = family.tiles()[-1]
    assert cache.cubin(source(tile, "NT", family.arithmetics(tile)[0]), "sm_90a").startswith(ELF)


def test_the_probe_is_assembled_for_a_newer_gpu_from_an_older_ones_instructions():
    compiled = nvrtc.compile_source(probe.SOURCE, "sm_80_on_sm_90")
    assert (".target sm_80" in compiled.ptx, "for 'sm_90'" in compiled.log) == (True, True)


def test_an_argument_struct_that_differs_from_its_table_does_not_compile():
    text = source(VECTOR_TILE)
    assert "beta) == 44" in text
    with pytest.raises(gemm.CompileError, match="static assertion"):
        nvrtc.compile_source(text.replace("beta) == 44", "beta) == 48"), "sm_80")


def test_every_operator_and_cast_compiles_on_every_type():
    def everything(*arguments):
        total = 0.0
        for x in arguments:
            for name, operator in OPERATORS.items():
                y = x if "float" in operator.cuda else x.astype("int32")
                total = total + getattr(gemm.ops, name)(*[y] * operator.arity)
            total = total + sum(x.astype(dtype) for dtype in ITEMSIZES)
        return total

    function = gemm.elementwise(everything).lowered(tuple(ITEMSIZES), (False,) * 5, fused=False)
    extras = tuple(Layout.dense((5,), dtype) for dtype in ITEMSIZES)
    problem = problem_of(Signature(None, None, extras=extras, function=function))
    assert cache.cubin(elementwise.program(problem, lambda *_: (1, 256)).sources[0], "sm_75").startswith(ELF)


def test_a_fused_epilogue_does_not_spill():
    bias_gelu = gemm.elementwise(lambda x, bias: gemm.ops.gelu(x + bias))
    plan = gemm.plan(4096, 4096, 4096, epilogue=bias_gelu, epilogue_args=(np.ones(4096, "f"),), arch="sm_90")
    log = nvrtc.compile_source(plan.program.launches[-1].source, "sm_90a").log
    assert not spills(log)


def test_a_compile_error_carries_the_log():
    with pytest.raises(gemm.CompileError, match="my_mistake"):
        nvrtc.compile_source("my_mistake;", "sm_80")
    with pytest.raises(gemm.CompileError, match="my_mistake"):
        list(compiling.compile_all(["", "my_mistake;"], "sm_80"))


def test_sixteen_processes_share_an_empty_cache(tmp_path):
    code = "from gemm.runtime import cache; print(cache.cubin('__global__ void nothing() {}', 'sm_80').hex())"
    with ThreadPoolExecutor(16) as pool:
        images = set(pool.map(lambda _: python(code, simulated=False, GEMM_CACHE_DIR=tmp_path).stdout, range(16)))
    assert len(images) == len(list(tmp_path.iterdir())) == 1
