"""The library inside CuPy. Importing this module imports CuPy."""

from gemm.frameworks.cupy.switch import SWITCH as _SWITCH

__all__ = ["disable", "enable", "enabled", "is_enabled"]

enable, disable, is_enabled, enabled = _SWITCH.enable, _SWITCH.disable, _SWITCH.is_enabled, _SWITCH.enabled
