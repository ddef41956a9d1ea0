"""Arguments and layouts, through every kernel family."""

import numpy as np
import pytest
from kernels import every_kernel, multiply
from support import integers, on_real_gpu, optional
from tensors import cuda, full, on_host, torch

import gemm

relu_plus = gemm.elementwise(lambda x, y: gemm.ops.relu(x) + y)


def ints(*shape, seed=0):
    return cuda(integers(*shape, seed=seed))


def exact(a, b):
    return (a.double() @ b.double()).float()


@every_kernel
def test_a_zero_factor_hides_its_term(kernel):
    assert (multiply(kernel, full((2, 300)), full((300, 2)), c=full((2, 2), "nan"), beta=0) == 300).all()
    assert (multiply(kernel, full((2, 300), "nan"), full((300, 2)), c=full((2, 2)), alpha=0, beta=2) == 2).all()


@every_kernel
def test_empty_dimensions(kernel):
    a, b = full((3, 0)), full((0, 5))
    assert (multiply(kernel, a, b, out=full((3, 5), "nan"), alpha=float("inf")) == 0).all()
    assert (multiply(kernel, a, b, c=full((5,), -2), beta=3, epilogue=relu_plus, epilogue_args=(1.0,)) == 1).all()
    for shapes in (((0, 4), (4, 2)), ((3, 4), (4, 0)), ((0, 3, 4), (4, 2))):
        assert multiply(kernel, *map(full, shapes)).shape == torch.matmul(*map(full, shapes)).shape


@every_kernel
def test_out_may_overlap_an_operand(kernel):
    a = full((1000, 1000))
    assert (multiply(kernel, a, a, out=a) == 1000).all()
    base = ints(500, 300)
    expected = exact(base[:300], base[200:]) + base[101:401]
    assert multiply(kernel, base[:300], base[200:], c=base[101:401], out=base[100:400]).equal(expected)


@every_kernel
def test_a_strided_or_column_major_out(kernel):
    a, b, base = ints(130, 300), ints(300, 70), full((130, 140), -7)
    multiply(kernel, a, b, out=base[:, ::2])
    assert base[:, ::2].equal(exact(a, b))
    assert (base[:, 1::2] == -7).all()
    assert multiply(kernel, a, b, c=b[0], out=full((70, 130)).T).equal(exact(a, b) + b[0])


@every_kernel
def test_each_array_off_alignment_right_after_an_aligned_call(kernel):
    shapes = [(132, 320), (320, 136), (132, 136), (132, 136)]
    for shifted in (None, 0, 1, 2, 3):
        a, b, c, out = (
            ints(rows * cols + 1, seed=i)[i == shifted :][: rows * cols].view(rows, cols)
            for i, (rows, cols) in enumerate(shapes)
        )
        assert multiply(kernel, a, b, c=c, out=out).equal(exact(a, b) + c)


@every_kernel
def test_zero_negative_and_wide_strides(kernel):
    cupy = optional("cupy")
    a, b = cupy.asarray(integers(70, 600)), cupy.asarray(integers(600, 100))
    odd = cupy.lib.stride_tricks.as_strided(a, (1, 600), (28, 4))
    for x, y in (
        (a[:, ::-1], b[::-1]),
        (a[::2, ::2], b[::2, ::-3]),
        (cupy.broadcast_to(a[:1, :1], (70, 600)), b),
        (odd, b[:, 3]),
        (a, cupy.broadcast_to(b[:, :1], b.shape)),
    ):
        np.testing.assert_array_equal(multiply(kernel, x, y).get(), x.get() @ y.get())


@every_kernel
def test_batches_that_do_not_merge(kernel):
    a, b, c = ints(2, 1, 3, 1, 2, 20, 260), ints(3, 1, 2, 1, 260, 24, seed=1), ints(3, 1, 1, 1, 24)
    assert multiply(kernel, a, b, c=c).equal(exact(a, b) + c)
    heads = ints(2, 40, 3, 264).transpose(1, 2)
    assert multiply(kernel, heads, heads.mT).equal(exact(heads, heads.mT))


@every_kernel
def test_the_epilogue_comes_once_after_the_sum(kernel):
    a, b, rows = ints(2, 150, 300), ints(2, 300, 70), ints(2, 150, 1)
    assert multiply(kernel, a, b, alpha=2, c=b[0, 0], epilogue=relu_plus, epilogue_args=(rows,)).equal(
        (2 * exact(a, b) + b[0, 0]).relu() + rows
    )


@on_real_gpu
def test_a_broadcast_operand_is_not_expanded():
    a, b = full((4096, 1, 2048)), full((1, 2048, 2048))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    result = gemm.matmul(a, b)
    assert torch.cuda.max_memory_allocated() - before < 2 * (a.nbytes + b.nbytes)
    assert (result == 2048).all()


def test_bad_device_arrays_raise_before_anything_runs():
    a, out = full((4, 4)), full((4, 4), 5)
    gemm.matmul(a, a, out=out.clone())
    for x, y, target, error, words in [
        (a, a.double(), out, TypeError, r"b is float64.*\.float\(\)"),
        (a, on_host(a), out, TypeError, r"b is on the host and a is on a GPU.*\.cuda\(\)"),
        (np.ones((4, 4), "f"), a, out, TypeError, "a is on the host"),
        (a, a, out[:3], ValueError, r"\(3, 4\).*\(4, 4\)"),
        (a, a, out[:1].expand(4, 4), ValueError, "overlaps itself"),
    ]:
        with pytest.raises(error, match=words):
            gemm.matmul(x, y, out=target)
    assert (out == 5).all()
