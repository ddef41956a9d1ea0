"""gemm.matmul on host arrays: through the GPU if there is one, and by the reference if not."""

import copy
import pickle

import numpy as np
import pytest
from support import error_over_bound, integers, normal, python

import gemm

ones = lambda *shape: np.ones(shape, np.float32)  # noqa: E731


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((5,), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 3, 5), (5,)),
        ((2, 1, 3, 5), (4, 5, 6)),
        ((0, 5), (5, 2)),
        ((3, 0), (0, 5)),
        ((0, 2, 2), (2, 2)),
    ],
)
def test_shapes_follow_numpy(a, b):
    a, b = integers(*a), integers(*b, seed=1)
    result = gemm.matmul(a, b)
    assert type(result) is type(a @ b)
    np.testing.assert_array_equal(result, a @ b, strict=True)


def test_c_broadcasts_and_may_be_out():
    a, b, bias, out = normal(7, 5), normal(5, 3), normal(3), normal(3, 7).T
    before = out.copy()
    assert error_over_bound(gemm.matmul(a, b, c=bias), a, b, bias, 1, 1) <= 1
    assert gemm.matmul(a, b, c=out, out=out, alpha=0.7, beta=2) is out
    assert error_over_bound(out, a, b, before, 0.7, 2) <= 1


def test_a_zero_factor_hides_its_term():
    assert (gemm.matmul(ones(2, 3), ones(3, 2), c=ones(2, 2) * np.nan, beta=0) == 3).all()
    assert (gemm.matmul(ones(2, 3) * np.nan, ones(3, 2), c=ones(2, 2), alpha=0, beta=2) == 2).all()


def test_negative_and_zero_strides():
    a = np.arange(6, dtype=np.float32).reshape(2, 3)[:, ::-1]
    assert gemm.matmul(a, np.array([1, 10, 100], np.float32)).tolist() == [12, 345]
    assert gemm.matmul(a, np.broadcast_to(np.float32(2), (3, 2))).tolist() == [[6, 6], [24, 24]]


def test_a_packed_operand_is_a_snapshot():
    a, b = integers(9, 300), integers(300, 70)
    expected, packed = a @ b, gemm.pack(b)
    b[:] = 0
    np.testing.assert_array_equal(gemm.matmul(a, copy.deepcopy(packed)), expected)
    with pytest.raises(TypeError, match="pack it after loading"):
        pickle.dumps(packed)


def read_only(x):
    x.flags.writeable = False
    return x


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"a": ones(2, 3)}, ValueError, r"\(2, 3\).*\(2, 2\).*inner"),
        ({"a": ones(5, 3, 1), "b": ones(3, 1, 4)}, ValueError, "batch dimensions"),
        ({"a": ones()}, ValueError, "at least one dimension"),
        ({"a": np.ones((2, 2))}, TypeError, "a is float64.*astype"),
        ({"b": np.ones((2, 2), np.float16)}, TypeError, "b is float16"),
        ({"b": np.ones((2, 2), ">f4")}, TypeError, "b is >f4"),
        ({"c": np.ones(2, np.int32)}, TypeError, "c is int32"),
        ({"a": [[1.0, 2.0]]}, TypeError, "a is a list"),
        ({"b": None}, TypeError, "b is a NoneType"),
        ({"a": np.ma.ones((2, 2), np.float32)}, TypeError, "masked"),
        ({"out": ones(3, 1)}, ValueError, r"\(3, 1\).*\(2, 2\)"),
        ({"out": np.ones((2, 2))}, TypeError, "out is float64"),
        ({"out": read_only(ones(2, 2))}, ValueError, "read-only"),
        ({"out": np.lib.stride_tricks.as_strided(ones(3), (2, 2), (4, 4))}, ValueError, "overlaps itself"),
        ({"c": ones(3)}, ValueError, "c has shape"),
        ({"beta": 1}, ValueError, "c=out"),
        ({"alpha": "2"}, TypeError, "real numbers"),
        ({"alpha": 1e39}, ValueError, "fit float32"),
        ({"precision": "tf32"}, ValueError, "precision must be one of"),
        ({"tile": "big"}, ValueError, "not a tile's name"),
        ({"tile": [128, 128]}, TypeError, "gemm.Tile"),
        (
            {"tile": gemm.Tile((96, 128, 8), (32, 64, 8))},
            ValueError,
            r"\(96, 128, 8\).*\(32, 64, 8\).*128x128x8_32x64x8_2",
        ),
        ({"tile": gemm.tiles()[0], "precision": "bf16x6"}, ValueError, "bf16x6"),
        ({"split_k": 0}, ValueError, "split_k"),
        ({"split_k": 2.5}, TypeError, "split_k"),
        ({"epilogue": abs}, TypeError, "gemm.elementwise"),
        ({"epilogue_args": (1.0,)}, ValueError, "needs an epilogue"),
        ({"a": np.broadcast_to(ones(), (2**31, 2))}, ValueError, "no dimension may pass"),
    ],
)
def test_bad_input_names_its_cause_and_leaves_out_alone(changes, error, words):
    arguments = {"a": ones(2, 2), "b": ones(2, 2), "out": ones(2, 2)} | changes
    with pytest.raises(error, match=words):
        gemm.matmul(arguments.pop("a"), arguments.pop("b"), **arguments)
    assert (arguments["out"] == 1).all()


def test_without_a_gpu_one_warning_and_no_plans(no_gpu):
    code = "import gemm, numpy as np\nx = np.ones(2, 'f')\ngemm.matmul(x, x)\ngemm.matmul(x, x)"
    assert (
        python(code, simulated=False, CUDA_VISIBLE_DEVICES="", PYTHONWARNINGS="always").stderr.count("NoGpuWarning")
        == 1
    )
    for needs_one in (
        lambda: gemm.plan(2, 2, 2),
        lambda: gemm.tune(2, 2, 2),
        lambda: gemm.plan(2, 2, 2, arch="sm_90").run(4, 4, 4),
    ):
        with pytest.raises(gemm.NoGpuError, match="needs an NVIDIA GPU"):
            needs_one()


def test_every_public_name_resolves():
    assert all(getattr(gemm, name).__name__.endswith(name) for name in gemm.__all__)


def test_import_loads_no_framework_and_writes_nothing(tmp_path):
    loaded = python(
        "import gemm, sys; gemm.matmul, gemm.plan; print(*sys.modules)",
        simulated=False,
        GEMM_CACHE_DIR=tmp_path / "cache",
    ).stdout.split()
    assert not {"torch", "cupy", "jax", "scipy", "cutlass_library", "cuda.core", "rich"} & set(loaded)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["relu", "exp", "abs", "gelu"])
def test_an_operator_is_an_epilogue_as_it_is(name):
    a, operator = np.eye(3, dtype="f") - 0.5, getattr(gemm.ops, name)
    np.testing.assert_allclose(gemm.matmul(a, a, epilogue=operator), operator(a @ a), rtol=1e-6)


def test_only_b_can_be_packed():
    packed = gemm.pack(a := ones(2, 2))
    for call in (lambda: gemm.matmul(packed, a), lambda: gemm.matmul(a, a, c=packed), lambda: gemm.pack(packed)):
        with pytest.raises(TypeError, match="only b"):
            call()
