"""A product on several devices: each multiplies its own shards, and shards of the summed axes are added up."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import NamedSharding, PartitionSpec

from gemm.frameworks.jax.product import Labels, Product
from gemm.runtime.framework import Array

Multiply = Callable[..., Array]  # takes the operands, and the keyword `product`
MeshAxes = dict[int, tuple[str, ...]]  # that each label is sharded over


def by_partitioner(multiply: Multiply, product: Product, operands: Sequence[Array]) -> Array:
    """Leaves it to XLA to work out the shardings."""
    if any(jax.typeof(x).sharding.mesh.manual_axes for x in operands):  # under shard_map, where it cannot
        return multiply(*operands, product=product)

    def partition(mesh: Any, shapes: Sequence[Any], result: Any) -> tuple[Any, ...]:
        specs = [getattr(getattr(x, "sharding", None), "spec", ()) for x in (*shapes, result)]
        on_shards, (*shardings, out) = _sharded(multiply, product, product.sizes(shapes), mesh, specs)
        return mesh, on_shards, out, tuple(shardings)

    whole = custom_partitioning(lambda *operands: multiply(*operands, product=product))
    summed = tuple(_factors(product.summed).split())
    whole.def_partition(
        partition,
        lambda *given: partition(*given)[2],
        sharding_rule=", ".join(map(_factors, product.operands)) + " -> " + _factors(product.result),
        **{"need_replication_factors" if product.options.function else "reduction_factors": summed},
    )
    return whole(*operands)


def by_types(multiply: Multiply, product: Product, operands: Sequence[Array]) -> Array:
    """Shards it over a mesh's explicit axes, which are part of the operands' types."""
    types = [jax.typeof(x) for x in operands]
    if (mesh := _mesh_of(types)) is None:
        return multiply(*operands, product=product)
    specs = [*(x.sharding.spec for x in types), ()]
    on_shards, (*shardings, out) = _sharded(multiply, product, product.sizes(operands), mesh, specs)
    in_specs, names = tuple(x.spec for x in shardings), set(mesh.explicit_axes)
    mapped = jax.shard_map(on_shards, mesh=mesh, in_specs=in_specs, out_specs=out.spec, axis_names=names)
    return mapped(*jax.sharding.reshard(list(operands), shardings))


def as_they_lie(product: Product, types: Sequence[Any]) -> list[Any] | None:
    """The operands' shards, if their types and the result's tell them, and nothing need move but sums to add up."""
    mesh = _mesh_of(types)
    axes: dict[int, Any] = {}
    if mesh is None or mesh.auto_axes or any(x.sharding.spec.unreduced or x.sharding.spec.reduced for x in types):
        return None
    for labels, x in zip((*product.operands, product.result), types, strict=True):
        if any(axes.setdefault(label, own) != own for label, own in zip(labels, x.sharding.spec, strict=True)):
            return None
    claimed = [name for entry in axes.values() for name in _names(entry)]
    if len(set(claimed)) < len(claimed):
        return None
    return [jax.ShapeDtypeStruct(x.sharding.update(mesh=mesh).shard_shape(x.shape), x.dtype) for x in types[:-1]]


def _mesh_of(types: Sequence[Any]) -> Any:
    return next((x.sharding.mesh for x in types if x.sharding.mesh.explicit_axes), None)


def _sharded(
    multiply: Multiply, product: Product, sizes: dict[int, int], mesh: Any, specs: Sequence[Any]
) -> tuple[Callable[..., Array], list[NamedSharding]]:
    """What each device does, and the shardings that it needs. Those and `specs` are the operands' and the result's."""
    labelled, beta = (*product.operands, product.result), product.options.beta
    if product.options.function:  # which needs whole sums
        sizes = {label: sizes[label] for label in product.result}
    *claims, wanted = (dict(zip(*pair, strict=False)) for pair in zip(labelled, specs, strict=True))
    shared = {label: axes for label in product.summed if (axes := claims[0].get(label)) == claims[1].get(label)}
    axes = _assigned([shared, wanted, *claims], sizes, mesh)  # by how much each saves gathering
    across = tuple(name for label in product.summed for name in axes.get(label, ()))

    def on_shards(a: Array, b: Array, *beside: Array) -> Array:
        if not across:
            return multiply(a, b, *beside, product=product)
        total = jax.lax.psum(multiply(a, b, product=product.bare()), across)
        return total + beta * spread(beside[0], product.operands[2], product.result) if beta else total

    return on_shards, [NamedSharding(mesh, PartitionSpec(*map(axes.get, labels))) for labels in labelled]


def spread(x: Array, labels: Labels, result: Labels) -> Array:
    """`x` with the result's axes, of length 1 where it has none."""
    x = x.transpose([labels.index(label) for label in result if label in labels])
    return jnp.expand_dims(x, [axis for axis, label in enumerate(result) if label not in labels])


def _assigned(claims: Sequence[dict[int, Any]], sizes: dict[int, int], mesh: Any) -> MeshAxes:
    """Grants each claim of a label in `sizes` to mesh axes that are still free and divide it."""
    axes: MeshAxes = {}
    for claim in claims:
        for label, entry in claim.items():
            names = _names(entry)
            free = not any(name in taken for taken in axes.values() for name in names)
            if names and free and label in sizes and sizes[label] % prod(mesh.shape[name] for name in names) == 0:
                axes.setdefault(label, names)
    return axes


def _names(entry: Any) -> tuple[str, ...]:
    """The mesh axes in one entry of a PartitionSpec."""
    return (entry,) if isinstance(entry, str) else tuple(entry or ())


def _factors(labels: Labels) -> str:
    return " ".join(f"i{label}" for label in labels)
