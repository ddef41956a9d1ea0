"""The nearest orthogonal matrix by the Newton-Schulz iteration, which stalls early in TF32."""

import torch
from stopwatch import compare

import gemm

SIZE, STEPS = 4096, 12
torch.manual_seed(0)
identity = torch.eye(SIZE, device="cuda")
start = torch.linalg.qr(torch.randn(SIZE, SIZE, device="cuda")).Q * torch.linspace(0.2, 1, SIZE, device="cuda")


def eager() -> torch.Tensor:
    x = start
    for _ in range(STEPS):
        x = torch.addmm(x, x, x.T @ x, alpha=-0.5, beta=1.5)
    return x


def ours() -> torch.Tensor:
    x = start
    for _ in range(STEPS):
        x = gemm.matmul(x, gemm.matmul(x.T, x), c=x, alpha=-0.5, beta=1.5)
    return x


errors = [float((x.double().T @ x.double() - identity).abs().max()) for x in (eager(), ours())]
print(f"distance from orthogonal: PyTorch {errors[0]:.1e}, gemm {errors[1]:.1e}")
assert errors[1] < 1e-5
compare("Newton-Schulz", eager, ours, calls=1, rounds=3)
