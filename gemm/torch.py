"""The library inside PyTorch. Importing this module imports PyTorch."""

from gemm.frameworks.torch.switch import SWITCH as _SWITCH

__all__ = ["disable", "enable", "enabled", "is_enabled"]

enable, disable, is_enabled, enabled = _SWITCH.enable, _SWITCH.disable, _SWITCH.is_enabled, _SWITCH.enabled
