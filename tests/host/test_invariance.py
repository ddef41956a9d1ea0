"""Contract point 9, in the choice of kernel and in users' files."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import H100

import gemm
from gemm.cli import main
from gemm.dispatch import tuned
from gemm.dispatch.choice import MAX_WORKSPACE
from gemm.dispatch.gpus import known_gpus
from gemm.dispatch.shape import Shape
from gemm.tuning import search, workloads

sizes = st.floats(0, 15).map(lambda bits: round(2**bits))
heights = st.tuples(sizes, st.sampled_from([1, 1, 7]), st.booleans(), st.booleans())


def plan(m, n, k, arch="sm_90", **options):
    return gemm.plan(m, n, k, arch=arch, **{"batch_invariant": True} | options)


def order(config):
    return type(config.tile), config.split_k, config.arithmetic


@given(sizes, sizes, st.lists(heights, min_size=2, max_size=4), st.sampled_from(list(known_gpus())))
def test_the_order_of_summation_follows_from_n_and_k_within_the_workspace(n, k, calls, gpu):
    plans = [plan(m, n, k, gpu, batch=batch, trans_a=trans_a, trans_b=trans_b) for m, batch, trans_a, trans_b in calls]
    assert len({order(x.config) for x in plans}) == 1
    assert max(x.workspace_size for x in plans) <= MAX_WORKSPACE


def test_a_batch_of_columns_does_not_become_one_matrix():
    shared = {"batch": 50_000, "batch_strides": (0, 4096, 64)}
    assert order(plan(64, 1, 4096, **shared).config) == order(plan(64, 1, 4096).config)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"precision": "f16x3"}, "needs ieee or bf16x6, and not f16x3"),
        ({"tile": "tensor_128x256_packed (f16x3 or bf16x6)"}, "needs ieee or bf16x6"),
        ({"tile": "small_8x16x16x16"}, "not batch-invariant"),
        ({"precision": "bf16x6", "arch": "sm_75"}, "needs .*sm_80"),
        ({"tile": "tensor_128x128", "precision": "ieee"}, "conflicts"),
        ({"batch_invariant": "no"}, "batch_invariant must be True or False"),
    ],
    ids=str,
)
def test_what_cannot_be_invariant_is_refused(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        plan(512, 512, 512, **options)


def test_a_precision_a_tile_and_a_split_may_be_named():
    assert plan(512, 512, 512, precision="ieee").tile in gemm.tiles()
    assert plan(512, 512, 512, tile=gemm.tiles()[0]).precision == "ieee"
    assert plan(512, 512, 512, "RTX 4090", tile="mma_128x128_packed").precision == "bf16x6"
    assert plan(512, 512, 512, split_k=5).split_k == 5


@pytest.mark.parametrize("exhaustive", [False, True])
def test_the_tuner_tries_only_kernels_of_one_order(exhaustive):
    configs = search.configs_for(Shape(200, 768, 3072, batch_invariant=True), H100, exhaustive)
    assert len(configs) > 2
    assert {order(config) for config in configs} == {order(plan(1, 768, 3072).config)}


def test_a_tuning_entry_serves_only_if_it_keeps_the_order(tmp_path):
    entry = {"n": 768, "k": 3072, "tile": "tensor_128x8", "split_k": plan(1, 768, 3072).split_k, "arithmetic": "bf16x6"}
    own = entry | {"batch_invariant": True}
    entries = [entry | {"m": 100}, own | {"m": 200}, own | {"m": 300, "split_k": 2}]
    gemm.load_tuning(tuned.update(tmp_path / "t.json", H100.name, entries).path)
    assert "tuned" in plan(200, 768, 3072).reason
    assert "tuned" not in plan(100, 768, 3072).reason + plan(200, 768, 3072, batch_invariant=False).reason
    with pytest.warns(gemm.TuningWarning, match="another order"):
        assert "tuned" not in plan(300, 768, 3072).reason


def test_a_recording_of_the_first_release_gains_the_column(tmp_path):
    path, x = tmp_path / "seen.csv", np.ones((8, 8), np.float32)
    path.write_text("m,n,k,batch,layout,precision,lda,ldb,ldc,shared\n8,8,8,1,NN,float32,,,,\n5,6,7,1,NT,ieee,,,,\n")
    with gemm.record(path):
        gemm.matmul(x, x), gemm.matmul(x, x, batch_invariant=True)
    shapes = [str(case.shape) for case in workloads.read_cases(path)]
    assert shapes == ["8x8x8 NN", "5x6x7 NT ieee", "8x8x8 NN batch-invariant"]


def test_commands_take_a_flag_or_a_column(tmp_path, capsys):
    (path := tmp_path / "shapes.csv").write_text("M;N;K;Batch invariant\n4096;4096;4096;Yes\n4096;4096;4096;\n")
    for words, expected in (([], ["bf16x6", "float32"]), (["--batch-invariant"], ["bf16x6"])):
        assert main(["explain", str(path), "--arch", "sm_90", "--json", *words]) == 0
        assert [row["precision"] for row in json.loads(capsys.readouterr().out)] == expected
