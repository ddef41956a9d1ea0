"""A product with labelled axes as a batch of matrices. An operand is copied only where strides will not do."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from gemm.frameworks.jax.product import Labels, Product
from gemm.problem.dtypes import name_of
from gemm.problem.layout import Layout
from gemm.runtime.framework import Array

LEAST_SIDE = 256  # a batch of shorter matrices is slower than a copy that makes one matrix of them


class Arranged(NamedTuple):
    """One operand of the custom call."""

    number: int  # among the product's operands
    order: list[int]  # of its axes in memory
    layout: Layout


def arranged(product: Product, operands: Sequence[Array]) -> tuple[list[Arranged], Labels]:
    """The custom call's operands, and the labels of its result's axes in memory."""
    labels, result, sizes = product.operands, product.result, product.sizes(operands)
    swapped = bool(result) and result[-1] not in labels[1] and not set(result) <= set(labels[0])
    left, right = (1, 0) if swapped else (0, 1)
    rows, cols = (_side(product, labels[own], labels[1 - own], sizes) for own in (left, right))
    batch = tuple(label for label in result if label not in rows + cols)
    larger = max(labels[:2], key=lambda own: prod(sizes[label] for label in own))
    ordering = labels[right] if product.options.request.batch_invariant else larger
    summed = tuple(label for label in ordering if label not in result)

    def one(index: int, *matrix: Labels) -> Arranged:
        own = labels[index]
        groups = [tuple(label for label in group if label in own) for group in (*zip(batch), *matrix)]
        stored = own
        if not (all(_is_run(group, own) for group in groups) and set(own[-1:]) <= {*groups[-2], *groups[-1]}):
            stored = sum(groups, ())
        dense = Layout.dense(tuple(sizes[label] for label in stored), name_of(operands[index].dtype))
        shape = tuple(prod(sizes[label] for label in group) for group in groups)
        strides = tuple(dense.strides[stored.index(group[-1])] if group else 0 for group in groups)
        return Arranged(index, [own.index(label) for label in stored], Layout(shape, strides, dense.dtype))

    beside = [one(index, rows, cols) for index in range(2, len(labels))]
    return [one(left, rows, summed), one(right, summed, cols), *beside], batch + rows + cols


def _side(product: Product, own: Labels, other: Labels, sizes: dict[int, int]) -> Labels:
    """An operand's rows or columns: the last label that it alone brings to the result, and all that merge with it."""
    free = tuple(label for label in product.result if label not in other)
    whole = product.result, *product.operands[2:]
    ends = [free[start:] for start in range(len(free) + 1)]
    sides = [side for side in ends if all(_is_run(side, x) or set(side).isdisjoint(x) for x in whole)]
    as_stored = next(side for side in sides if _is_run(side, own))
    return as_stored if prod(sizes[label] for label in as_stored) >= LEAST_SIDE else sides[0]


def _is_run(part: Labels, labels: Labels) -> bool:
    return any(labels[start : start + len(part)] == part for start in range(len(labels) + 1))
