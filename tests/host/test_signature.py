"""Whatever the strides, the Problem addresses the elements that numpy.matmul would."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from gemm.problem.layout import Layout
from gemm.problem.overlap import Overlap, share_memory
from gemm.problem.signature import Signature, problem_of


def view(shape, rng, writable=False):
    """The addresses of a random view's elements, and its layout."""
    order, strides, reach = (
        rng.permutation(len(shape)) if rng.random() < 0.4 else range(len(shape))[::-1],
        [0] * len(shape),
        1,
    )
    for axis in order:
        strides[axis] = reach * int(rng.choice([1, 1, 1, 1, 1, 2, -1, 1 if writable else 0]))
        reach = max(reach, abs(strides[axis]) * shape[axis])
    return addresses(shape, strides), Layout(tuple(shape), tuple(strides))


def addresses(shape, strides):
    return sum((index * stride for index, stride in zip(np.indices(shape), strides, strict=True)), np.zeros(shape, int))


def value(address, salt):
    return (address * 7919 + salt) % 101


@given(mutually_broadcastable_shapes(signature=np.matmul.signature, max_dims=5, max_side=3), st.integers(0, 2**32))
def test_the_folded_problem_computes_numpys_product(shapes, seed):
    rng = np.random.default_rng(seed)
    (a_at, a), (b_at, b) = (view(shape, rng) for shape in shapes.input_shapes)
    out_at, out = view(shapes.result_shape, rng, writable=True)
    c_at, c = view(shapes.result_shape[rng.integers(len(out.shape) + 1) :], rng)
    expected = value(a_at, 1) @ value(b_at, 2) + value(c_at, 3)

    p, found = problem_of(Signature(a, b, c, out)).folded(), {}
    for index in product(*(range(axis.size) for axis in p.outer)):
        starts = [
            sum(i * axis.strides[array] // 4 for i, axis in zip(index, p.outer, strict=True)) for array in range(4)
        ]
        views = [(p.out, p.m, p.n), (p.c, p.m, p.n), (p.a, p.m, p.k), (p.b, p.n, p.k)]
        z, w, x, y = (
            at + addresses((*p.batch, *size), (*s.batch, s.row, s.col))
            for at, (s, *size) in zip(starts, views, strict=True)
        )
        found |= zip(z.flat, (value(x, 1) @ value(y, 2).swapaxes(-1, -2) + value(w, 3)).flat, strict=True)
    assert found == dict(zip(np.ravel(out_at), np.ravel(expected), strict=True))


def test_a_shared_operand_turns_the_batch_into_rows():
    problem = problem_of(Signature(Layout.dense((4096, 1, 2048)), Layout.dense((1, 2048, 2048)))).folded()
    assert (problem.m, problem.n, problem.count) == (4096, 2048, 1)


@given(st.lists(st.integers(1, 4), max_size=3), st.integers(-40, 40), st.integers(0, 2**32))
def test_shared_memory_is_found_exactly(shape, distance, seed):
    rng = np.random.default_rng(seed)
    (first_at, first), (second_at, second) = view(shape, rng), view(shape[::-1], rng)
    assert share_memory(first, second, 4 * distance) == bool(
        set(np.ravel(first_at + distance)) & set(np.ravel(second_at))
    )
    assert first.overlaps_itself() == (len(set(np.ravel(first_at))) < first.size)


@pytest.mark.parametrize(("c", "name"), [(0, None), (4, "c"), (1 << 20, None)])
def test_blocks_of_one_matrix_do_not_overlap_but_a_shifted_c_does(c, name):
    block, out = Layout((8, 8), (16, 1)), 1 << 30
    assert Overlap(Signature(block, block, block, block)).find(out - 32, out - 512, out + c, out, ()) == name
