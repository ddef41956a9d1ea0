"""PyTorch's tensors, gemm.matmul as its operator, and the switch for its own products."""
