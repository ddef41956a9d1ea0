import pytest
from kernels import every_kernel, options
from support import integers
from tensors import allocations, captured, cuda, dirty_bytes, full, on_host

import gemm
from gemm.problem.problem import TRANSPOSES
from gemm.runtime import cache


@every_kernel
def test_an_exact_dirty_workspace_between_guards(kernel):
    plan = gemm.plan(8, 8, 4097, **options(kernel, 4097) | {"split_k": 7})
    assert (plan.config.arithmetic == "guarded") == (kernel == "guarded")
    memory, out = dirty_bytes(plan.workspace_size + 512), full((8, 8))
    for _ in range(2):
        plan.run(full((8, 4097)), full((4097, 8)), out.fill_(float("nan")), workspace=memory[256:-256])
        assert (out == 4097).all()
    assert (memory[:256] == 0xFF).all()
    assert (memory[-256:] == 0xFF).all()


@every_kernel
@pytest.mark.parametrize("layout", TRANSPOSES)
def test_padded_batches_as_arrays_and_as_pointers(kernel, layout):
    m, n, k, trans_a, trans_b = 70, 45, 270, layout[0] == "T", layout[1] == "T"
    a, b = cuda(integers(3, 280, 283)), cuda(integers(280, 281))
    x, y = a[:, :k, :m] if trans_a else a[:, :m, :k], b[:n, :k] if trans_b else b[:k, :n]
    expected = (x.mT if trans_a else x) @ (y.mT if trans_b else y)
    strides = {"lda": 283, "ldb": 281, "ldc": 50, "batch_strides": (280 * 283, 0, 70 * 50)}
    plan = gemm.plan(m, n, k, trans_a=trans_a, trans_b=trans_b, batch=3, **strides, **options(kernel, k))
    workspace, padded = dirty_bytes(plan.workspace_size), full((3, m, 50), 9)
    out = padded[..., :n]
    for _ in range(2):  # the second round takes the short path
        assert plan.run(x, y, out, c=b[0, :n], workspace=workspace).equal(expected + b[0, :n])
        plan.run(
            *(t.data_ptr() for t in (x, y, out)), c=out.data_ptr(), alpha=2, beta=-1, workspace=workspace.data_ptr()
        )
        assert out.equal(expected - b[0, :n])
    assert (padded[..., n:] == 9).all()


def test_run_allocates_nothing_and_replays_in_a_graph():
    plan, a, out = gemm.plan(64, 64, 9000, trans_b=True), full((64, 9000)), full((64, 64))
    workspace = dirty_bytes(plan.workspace_size)
    with captured() as graph:
        before = allocations()
        plan.run(a, a, out, workspace=workspace)
        assert allocations() == before
    a.fill_(2)
    graph.replay()
    assert (out == 36000).all()


def test_blocks_of_one_matrix_update_in_place():
    matrix = cuda(integers(96, 96))
    expected = matrix[32:, 32:] - matrix[32:, :32] @ matrix[:32, 32:]
    plan = gemm.plan(64, 64, 32, lda=96, ldb=96, ldc=96)
    assert plan.run(matrix[32:, :32], matrix[:32, 32:], matrix[32:, 32:], c=matrix[32:, 32:], alpha=-1).equal(expected)


def test_a_plan_with_an_epilogue():
    scaled = gemm.elementwise(lambda x, bias, scale: ((x + bias) * scale).astype("float16"))
    a, bias, out = cuda(integers(40, 40, top=2)), cuda(integers(40)), full((40, 40)).half()
    plan = gemm.plan(40, 40, 40, epilogue=scaled, epilogue_args=(bias, 1.0))
    for scale in (0.5, 2.0):
        assert plan.run(a, a, out, epilogue_args=(bias, scale)).equal(((a @ a + bias) * scale).half())
    for shift in (bias, bias + 1):  # the second round takes the short path
        plan.run(a.data_ptr(), a.data_ptr(), out.data_ptr(), epilogue_args=(shift.data_ptr(), 1.0))
        assert out.equal((a @ a + shift).half())
        assert plan.run(a, a, out.zero_(), epilogue_args=(shift.data_ptr(), 1.0)).equal((a @ a + shift).half())
    with pytest.raises(TypeError, match="float32, float"):
        plan.run(a, a, out, epilogue_args=(bias.half(), 1.0))
    with pytest.raises(ValueError, match="2 epilogue_args"):
        plan.run(a, a, out)


def test_bad_runs_raise_and_leave_out_alone():
    plan, a, out = gemm.plan(32, 32, 32, tile=gemm.tiles()[0], split_k=2), full((34, 32))[1:33], full((32, 32), 5)
    size = plan.workspace_size
    workspace = dirty_bytes(size + 256)
    plan.run(a, a, a.clone(), workspace=workspace[:size])
    for changes, error, words in [
        ({"workspace": None}, ValueError, f"{size} bytes"),
        ({"workspace": workspace[: size - 1]}, ValueError, f"{size} contiguous"),
        ({"workspace": workspace[4 : size + 4]}, ValueError, "multiple of 256"),
        ({"a": a.T}, ValueError, r"strides \(1, 32\).*strides \(32, 1\)"),
        ({"b": a[:16]}, ValueError, r"\(16, 32\)"),
        ({"a": a.half()}, TypeError, "a is float16"),
        ({"a": on_host(a)}, TypeError, "on the host"),
        ({"a": out}, ValueError, "out overlaps a"),
        ({"b": a.data_ptr() - 2}, ValueError, "multiple of 4 bytes"),
        ({"b": 0}, ValueError, "pointer b"),
        ({"a": a.clone().requires_grad_()}, ValueError, "requires grad"),
        ({"beta": 1.0}, ValueError, "c=out"),
    ]:
        with pytest.raises(error, match=words):
            plan.run(**{"a": a, "b": a, "out": out, "workspace": workspace[:size]} | changes)
    assert (out == 5).all()


def test_a_batch_that_shares_b_gets_matmuls_kernel():
    plan = gemm.plan(4, 1024, 1024, batch=1024, batch_strides=(4096, 0, 4096))
    assert plan.config == gemm.plan(4096, 1024, 1024).config


def test_run_compiles_nothing_whatever_c_repeats_over(monkeypatch):
    plan = gemm.plan(4, 96, 80, batch=50, batch_strides=(320, 0, 384))
    a, b, out, workspace = (
        cuda(integers(50, 4, 80)),
        cuda(integers(80, 96)),
        full((50, 4, 96)),
        dirty_bytes(plan.workspace_size),
    )
    monkeypatch.delattr(cache, "cubin")
    for shape in ((96,), (4, 96), (50, 1, 96), (4, 1), (50, 4, 96), ()):
        c = cuda(integers(*shape))
        assert plan.run(a, b, out, c=c, workspace=workspace).equal(a @ b + c)


def test_an_epilogue_array_that_broadcasts_another_way_is_refused(monkeypatch):
    add, a = gemm.elementwise(lambda x, y: x + y), cuda(integers(40, 40))
    plan = gemm.plan(40, 40, 40, epilogue=add, epilogue_args=(a[0],))
    monkeypatch.delattr(cache, "cubin")
    assert plan.run(a, a, a.clone(), epilogue_args=(a[:, 0],)).equal(a @ a + a[:, 0])
    with pytest.raises(ValueError, match=r"no kernel that broadcasts epilogue_args\[0\] of shape \(40, 1\)"):
        plan.run(a, a, a.clone(), epilogue_args=(a[:, :1],))
