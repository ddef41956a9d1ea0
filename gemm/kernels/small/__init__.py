"""CUDA-core kernels for products with a short side."""
