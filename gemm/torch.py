"""The library inside PyTorch. Importing this module imports PyTorch."""

from gemm.frameworks.torch.switch import disable, enable, enabled, is_enabled

__all__ = ["disable", "enable", "enabled", "is_enabled"]
