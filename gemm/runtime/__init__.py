"""Compiling, caching, loading and launching, on cuda-python."""
