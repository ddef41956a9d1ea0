"""No problem needs over 1 GiB of workspace: long sums have their second level in place, and b is prepared in parts."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernels import multiply
from support import integers, on_tensor_cores
from tensors import cuda, full, launches

import gemm
from gemm.kernels.split import preparation

sizes = st.integers(0, 24).flatmap(lambda bits: st.integers(2**bits // 2 + 1, 2**bits))


@settings(max_examples=60)
@given(sizes, sizes, sizes, st.sampled_from([1, 1, 7, 4096]), st.sampled_from(["float32", "bf16x6", "ieee"]))
def test_any_problem_fits_a_gibibyte(m, n, k, batch, precision):
    while batch * max(m * n, n * k, m * k) > 2**35:
        m, n, k = (max(size // 2, 1) for size in (m, n, k))
    assert gemm.plan(m, n, k, batch=batch, precision=precision, arch="sm_90").workspace_size <= 1 << 30


@pytest.mark.parametrize("sizes", [(16384, 16384, 16384), (8192, 8192, 65536), (50000, 50000, 50000)])
def test_the_largest_products_stay_guarded_and_unsplit(sizes):
    plan = gemm.plan(*sizes, arch="sm_90")
    assert (plan.precision, plan.split_k, plan.workspace_size <= 1 << 30) == ("float32", 1, True)


@on_tensor_cores
@pytest.mark.parametrize("kernel", ["tensor", "tensor short", "tensor packed", "guarded"])
def test_a_long_sum_needs_no_split(kernel):
    a, b = cuda(integers(2, 150, 13000)), cuda(integers(13000, 300))
    for split_k in (1, 2):
        assert multiply(kernel, a, b, split_k=split_k).equal((a.double() @ b.double()).float())


@on_tensor_cores
@pytest.mark.parametrize("kernel", ["tensor packed", "guarded"])
@pytest.mark.parametrize("split_k", [1, 2])
def test_b_in_parts(kernel, split_k, monkeypatch):
    monkeypatch.setattr(preparation, "PLANES_BYTES", 1 << 20)
    a, b = cuda(integers(2, 700, 320)), cuda(integers(2, 320, 900, seed=1))
    for x, y, given_b in ((a, b, b), (a[0], b[0], gemm.pack(b[0])), (0 * a[0] + 1, b[0], gemm.pack(b[0]))):
        with launches() as names:
            result = multiply(kernel, x, given_b, split_k=split_k, out=full((*x.shape[:-1], 900), "nan"))
        assert names.count("multiply") > 1
        assert result.equal((x.double() @ y.double()).float())
