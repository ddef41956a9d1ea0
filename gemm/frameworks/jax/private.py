"""Every private name of JAX's that the library uses. A missing one fails at import; test_jax_switch.py tests each."""

from collections.abc import Callable
from typing import Any

from jax._src.dispatch import prim_requires_devices_during_lowering as needs_devices  # which partitioning does
from jax._src.interpreters import mlir
from jax._src.sharding_impls import ShardingContext
from jax._src.xla_bridge import backends_are_initialized as has_started

__all__ = ["has_started", "needs_devices"]


def lowering_of(primitive: Any, platform: str) -> Callable[..., Any]:
    own = mlir._platform_specific_lowerings[platform]
    return (own.get(primitive) or mlir._lowerings[primitive]).rule  # type: ignore[no-any-return]


def is_exporting(context: Any) -> bool:
    """Whether the program may be run by another process."""
    return bool(context.module_context.lowering_parameters.for_export)


def is_partitioned(context: Any) -> bool:
    """Whether XLA has yet to share the operation out among devices, outside any shard_map."""
    axes = context.module_context.axis_context
    return isinstance(axes, ShardingContext) and axes.num_devices > 1


def is_partly_manual(context: Any) -> bool:
    """Whether the operation is under a shard_map that leaves some of the mesh's axes to XLA."""
    axes = context.module_context.axis_context
    return not isinstance(axes, ShardingContext) and not axes.manual_axes.issuperset(axes.mesh.axis_names)


def permutation_behind(value: Any) -> list[int] | None:
    """Of the transpose that gives this MLIR value, if one does."""
    operation = getattr(value.owner, "operation", None)
    if operation is None or operation.name != "stablehlo.transpose":
        return None
    return list(operation.attributes["permutation"])
