"""A linear layer whose bias and GELU are fused into the product, and a fused function on its own."""

import torch
from stopwatch import compare

import gemm


@gemm.elementwise
def bias_gelu(x, bias):
    return gemm.ops.gelu(x + bias)


x, weight, bias = (torch.randn(shape, device="cuda") for shape in ((65536, 128), (128, 1024), (1024,)))


def eager() -> torch.Tensor:
    return torch.nn.functional.gelu(x @ weight + bias)


def fused() -> torch.Tensor:
    return gemm.matmul(x, weight, epilogue=bias_gelu, epilogue_args=(bias,))


torch.testing.assert_close(fused(), eager(), atol=1e-4, rtol=1e-5)
compare("linear, bias and GELU", eager, fused, calls=10)

y = x @ weight
torch.testing.assert_close(bias_gelu(y, bias), eager())
compare("bias and GELU alone", lambda: torch.nn.functional.gelu(y + bias), lambda: bias_gelu(y, bias), calls=10)
