"""The library inside PyTorch."""
