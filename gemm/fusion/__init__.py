"""Elementwise functions: traced from Python, then lowered to CUDA or evaluated by NumPy."""
