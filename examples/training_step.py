"""Forward and backward of unchanged float32 models, with PyTorch's products routed through gemm."""

import torch
from stopwatch import compare
from torch import nn

import gemm


def gradients(model: nn.Module, x: torch.Tensor, target: torch.Tensor) -> tuple[torch.Tensor, ...]:
    return torch.autograd.grad(nn.functional.mse_loss(model(x), target), list(model.parameters()))


def flat(parts: tuple[torch.Tensor, ...]) -> torch.Tensor:
    return torch.cat([part.flatten() for part in parts]).double()


torch.manual_seed(0)
layer = nn.TransformerEncoderLayer(1536, 12, 6144, dropout=0, activation="gelu", batch_first=True, device="cuda")
x, target = torch.randn(2, 16, 512, 1536, device="cuda")
compare(
    "transformer layer", lambda: gradients(layer, x, target), lambda: gradients(layer, x, target), gemm.torch.enabled
)

theirs = flat(gradients(layer, x, target))
with gemm.torch.enabled():
    ours = flat(gradients(layer, x, target))
exact = flat(gradients(layer.double(), x.double(), target.double()))
ratio = float((ours - exact).norm() / (theirs - exact).norm())
print(f"distance of the gradients from float64's: {ratio:.2f} of PyTorch's")
assert ratio <= 1.25

mlp = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10)).cuda()
x, target = torch.randn(32, 64, device="cuda"), torch.randn(32, 10, device="cuda")
compare("small MLP", lambda: gradients(mlp, x, target), lambda: gradients(mlp, x, target), gemm.torch.enabled, 100, 15)
