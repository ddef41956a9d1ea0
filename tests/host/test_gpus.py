"""The choice follows what each GPU can do."""

import json

import pytest
from support import H100

import gemm
from gemm.cli import main
from gemm.dispatch import candidates, catalogue, choice, cost, measured, tuned, worth
from gemm.dispatch.gpus import as_older, known_gpus, model_of, typical_gpu
from gemm.dispatch.request import DEFAULT
from gemm.dispatch.shape import Shape
from gemm.kernels.ampere.mma import TILES
from gemm.kernels.families import family_of, find_tile

LARGE = Shape(8192, 8192, 8192).storage.problem


@pytest.mark.parametrize(
    ("model", "family"),
    [("A100", "mma"), ("B200", "mma"), ("H100", "tensor"), *((x, "simt") for x in ("RTX 4090", "rtx 5090", "T4"))],
)
def test_a_large_product_gets_tensor_cores_where_they_pay(model, family, capsys):
    assert main(["explain", "8192", "8192", "8192", "--gpu", model, "--json"]) == 0
    assert family_of(find_tile(json.loads(capsys.readouterr().out)["tile"])).name == family
    assert bool(worth.against_kernel(choice.choose(LARGE, typical_gpu(model), DEFAULT).config)) == (family == "simt")


@pytest.mark.parametrize("model", ["H20", "L40S", "RTX 4090"])
def test_slow_tensor_cores_never_get_bf16x6_unasked(model):
    assert "bf16x6" not in {arithmetic for _, arithmetic in catalogue.part_for(typical_gpu(model))}
    assert gemm.plan(512, 512, 512, precision="bf16x6", arch=model).precision == "bf16x6"


@pytest.mark.parametrize("gpu", known_gpus().values(), ids=known_gpus())
def test_no_kernel_of_a_catalogue_exceeds_its_gpus_shared_memory(gpu):
    for offer, layouts in catalogue.part_for(gpu).items():
        for transposes in layouts:
            deep = Shape(512, 512, 2**16, transposes=transposes).storage.problem
            launches = candidates.program(deep, candidates.Config(offer[0], 1, offer[1]), gpu).launches
            assert max(launch.shared_bytes for launch in launches) <= gpu.shared_bytes, offer


def test_every_mma_tile_fits_99_kb():
    assert max(tile.footprint for tile in TILES) <= 99 << 10


def test_a_model_is_known_by_whole_words_of_its_name():
    assert all(model_of(gpu.name) == gpu for gpu in known_gpus().values())
    assert model_of("NVIDIA A100 80GB PCIe MIG 1g.10gb") == typical_gpu("A100")
    assert [model_of(name) for name in ("NVIDIA A10G", "NVIDIA GH200 480GB", "NVIDIA L40")] == [None] * 3


def test_an_older_generation_has_its_own_kernels_memory_weights_and_tuning():
    older = as_older(H100, "sm_89")
    assert (older.target, older.shared_bytes, older.starts_kernels_early) == ("sm_89_on_sm_90", 99 << 10, False)
    assert cost.weights_for(older) == cost.shipped_weights("sm_80") != cost.weights_for(H100)
    assert tuned.model_path(older.name) != tuned.model_path(H100.name)
    assert as_older(H100, "sm_90") is H100
    with pytest.raises(ValueError, match=r"runs sm_75, sm_86, sm_89$"):
        as_older(typical_gpu("L4"), "sm_80")  # which has more shared memory


def test_the_users_weights_decide_for_that_model_alone():
    slow = {name: 100 * weight for name, weight in cost.weights_for(H100).items() if "f16 step" in name}
    before = choice.choose(LARGE, H100, DEFAULT).config
    measured.write(H100.name, "costs", {name: weight for name, weight in slow.items() if "bf16" not in name})
    assert choice.choose(LARGE, H100, DEFAULT).config.arithmetic == "bf16x6"
    assert choice.choose(LARGE, typical_gpu("H200"), DEFAULT).config == before
