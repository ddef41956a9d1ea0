"""The library inside PyTorch. Importing this module imports PyTorch."""

from gemm.torch.routing import disable, enable, enabled, is_enabled

__all__ = ["disable", "enable", "enabled", "is_enabled"]
