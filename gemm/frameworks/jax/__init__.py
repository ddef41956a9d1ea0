"""JAX's arrays, and gemm.matmul as its primitive."""
