"""JAX's arrays, gemm.matmul as its primitive, and the switch for its own products."""
