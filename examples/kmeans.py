"""The assignment step of k-means: all squared distances from one fused product."""

import torch
from stopwatch import compare

import gemm


@gemm.elementwise
def squared_distance(dot, point_norm, centre_norm):
    return gemm.ops.maximum(point_norm + centre_norm - 2 * dot, 0)


torch.manual_seed(0)
centres = torch.randn(1024, 128, device="cuda")
labels = torch.randint(len(centres), (65536,), device="cuda")
points = centres[labels] + 0.5 * torch.randn(len(labels), 128, device="cuda")
norms = points.square().sum(1, keepdim=True), centres.square().sum(1)


def eager() -> torch.Tensor:
    return (norms[0] + norms[1] - 2 * (points @ centres.T)).clamp_min(0)


def fused() -> torch.Tensor:
    return gemm.matmul(points, centres.T, epilogue=squared_distance, epilogue_args=norms)


torch.testing.assert_close(fused(), eager(), atol=1e-3, rtol=1e-5)
assert fused().argmin(1).equal(labels)
compare("squared distances", eager, fused, calls=10)
compare("nearest centres", lambda: eager().argmin(1), lambda: fused().argmin(1), calls=10)
