"""The library inside JAX. Importing this module imports JAX."""

from gemm.frameworks.jax.switch import SWITCH as _SWITCH

__all__ = ["disable", "enable", "enabled", "is_enabled"]

enable, disable, is_enabled, enabled = _SWITCH.enable, _SWITCH.disable, _SWITCH.is_enabled, _SWITCH.enabled
