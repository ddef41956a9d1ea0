"""A product on several devices: each multiplies its own shards, and shards of the summed axes are added up."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from gemm.frameworks.jax.custom_call import on_one_device
from gemm.frameworks.jax.product import Labels, Product
from gemm.runtime.framework import Array

MeshAxes = dict[int, tuple[str, ...]]  # that each label is sharded over


def partitioned(function: Callable[..., Array], product: Product, operands: Sequence[Array]) -> Array:
    """`function`, for XLA's partitioner to shard as the program's shardings suggest."""
    if any(jax.typeof(x).sharding.mesh.manual_axes for x in operands):  # under shard_map, where it cannot
        return function(*operands)
    whole = custom_partitioning(lambda *operands: function(*operands))
    rule = ", ".join(map(_factors, product.operands)) + " -> " + _factors(product.result)
    summed = tuple(_factors(product.summed).split())
    whole.def_partition(
        partial(_partition, product),
        lambda *given: _partition(product, *given)[2],
        sharding_rule=rule,
        **{"need_replication_factors" if product.options.function else "reduction_factors": summed},
    )
    return whole(*operands)


def with_explicit_axes(function: Callable[..., Array], product: Product, operands: Sequence[Array]) -> Array:
    """Where shardings are part of the operands' types, gives the result's type its own."""
    shardings = [jax.typeof(x).sharding for x in operands]
    mesh = next((x.mesh for x in shardings if AxisType.Explicit in x.mesh.axis_types), None)
    if mesh is None:
        return function(*operands)
    claims = [(labels, x.spec) for labels, x in zip(product.operands, shardings, strict=True)]
    axes = _assigned(
        claims, {label: size for label, size in product.sizes(operands).items() if label in product.result}, mesh
    )
    with jax.sharding.use_abstract_mesh(mesh):
        return jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=_spec(axes, product.result))(
            *operands
        )


def _partition(product: Product, mesh: Any, operands: Sequence[Any], result: Any) -> tuple[Any, ...]:
    labelled, sizes = (*product.operands, product.result), product.sizes(operands)
    if product.options.function:  # which needs whole sums
        sizes = {label: sizes[label] for label in product.result}
    *claims, wanted = (
        (labels, getattr(getattr(x, "sharding", None), "spec", ()))
        for labels, x in zip(labelled, (*operands, result), strict=True)
    )
    left, right = (dict(zip(*claim, strict=False)) for claim in claims[:2])
    shared = [label for label in product.summed if left.get(label) == right.get(label)]  # then nothing need be gathered
    axes = _assigned([(tuple(shared), [left.get(label) for label in shared]), wanted, *claims], sizes, mesh)
    across = tuple(name for label in product.summed for name in axes.get(label, ()))

    def on_shards(a: Array, b: Array, *beside: Array) -> Array:
        if not across:
            return on_one_device(a, b, *beside, product=product)
        total = jax.lax.psum(on_one_device(a, b, product=product.bare()), across)
        return (
            total + product.options.beta * spread(beside[0], product.operands[2], product.result)
            if product.options.beta
            else total
        )

    *shardings, out = (NamedSharding(mesh, _spec(axes, labels)) for labels in labelled)
    return mesh, on_shards, out, tuple(shardings)


def spread(x: Array, labels: Labels, result: Labels) -> Array:
    """`x` with the result's axes, of length 1 where it has none."""
    x = x.transpose([labels.index(label) for label in result if label in labels])
    return jnp.expand_dims(x, [axis for axis, label in enumerate(result) if label not in labels])


def _assigned(claims: Sequence[tuple[Labels, Any]], sizes: dict[int, int], mesh: Any) -> MeshAxes:
    """Grants each claim of a label in `sizes` to mesh axes that are still free and divide it."""
    axes: MeshAxes = {}
    for labels, spec in claims:
        for label, entry in zip(labels, spec, strict=False):
            names = (entry,) if isinstance(entry, str) else tuple(entry or ())
            free = not any(name in taken for taken in axes.values() for name in names)
            if names and free and label in sizes and sizes[label] % prod(mesh.shape[name] for name in names) == 0:
                axes.setdefault(label, names)
    return axes


def _spec(axes: MeshAxes, labels: Labels) -> PartitionSpec:
    return PartitionSpec(*map(axes.get, labels))


def _factors(labels: Labels) -> str:
    return " ".join(f"i{label}" for label in labels)
