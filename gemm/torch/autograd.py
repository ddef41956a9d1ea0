"""Gradients of gemm.matmul."""

from typing import Any

import torch

from gemm.dispatch import Request
from gemm.multiply import matmul


def differentiable(arrays: dict[str, Any], alpha: float, beta: float, request: Request, stream: Any) -> Any:
    raise NotImplementedError
