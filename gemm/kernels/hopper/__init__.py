"""Kernels on Hopper's wgmma."""
