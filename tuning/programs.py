"""Short programs in plain PyTorch, for `gemm bench --programs`.

Each builds what it needs and returns its work, which takes a number, and meets other sizes for each number.
"""

import random
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

DEVICE = "cuda"

Work = Callable[[int], Tensor]
Cache = list[tuple[Tensor, Tensor]]


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads, self.norms = width // 64, nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x: Tensor, past: tuple[Tensor, Tensor] | None) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        q, k, v = self.qkv(self.norms[0](x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        if past is None:
            y = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        else:  # one token, by products of a new shape at each step
            k, v = torch.cat((past[0], k), 2), torch.cat((past[1], v), 2)
            y = (q @ k.mT / 8).softmax(-1) @ v
        x = x + self.mix(y.transpose(1, 2).flatten(2))
        return x + self.mlp(self.norms[1](x)), (k, v)


class Gpt2(nn.Module):  # type: ignore[misc]
    """GPT-2 small's layers and sizes, with random weights."""

    def __init__(self, layers: int = 12, width: int = 768, words: int = 50257) -> None:
        super().__init__()
        self.embed, self.head = nn.Embedding(words, width), nn.Linear(width, words, bias=False)
        self.blocks, self.norm = nn.ModuleList(Block(width) for _ in range(layers)), nn.LayerNorm(width)

    def forward(self, tokens: Tensor, past: Cache | None = None) -> tuple[Tensor, Cache]:
        x, cache = self.embed(tokens), []
        for number, block in enumerate(self.blocks):
            x, own = block(x, past[number] if past else None)
            cache.append(own)
        return self.head(self.norm(x)), cache


def _gpt2(*shape: int) -> tuple[Gpt2, Tensor]:
    with torch.device(DEVICE):
        model = Gpt2()
        return model, torch.randint(model.embed.num_embeddings, shape)


def training() -> Work:
    """GPT-2, 20 training steps on 8 sequences of up to 1,024 tokens."""
    model, tokens = _gpt2(8, 1025)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def work(number: int) -> Tensor:
        losses = []
        for length in random.Random(number).sample(range(768, 1025), 20):
            logits = model(tokens[:, :length])[0]
            loss = functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1 : length + 1].flatten())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        return torch.stack(losses)

    return work


def inference() -> Work:
    """GPT-2, one sequence at a time, of 40 lengths up to 1,024."""
    model, tokens = _gpt2(1, 1024)
    lengths = random.Random(0).sample(range(8, 1025), 1000)

    def work(number: int) -> Tensor:
        with torch.no_grad():
            return torch.cat([model(tokens[:, :n])[0][0, -1, :64].clone() for n in lengths[40 * number :][:40]])

    return work


def decoding() -> Work:
    """GPT-2, 300 tokens one by one, on a growing cache."""
    model, tokens = _gpt2(1, 4096)

    def work(number: int) -> Tensor:
        with torch.no_grad():
            logits, cache = model(tokens[:, : (start := 16 + 300 * number)])
            for position in range(start, start + 300):
                logits, cache = model(tokens[:, position : position + 1], cache)
        return logits

    return work


def batches() -> Work:
    """Newton-Schulz steps on changing batches of matrices, from 3 to 32 a side."""
    stacks = [torch.randn(2**22 // side**2, side, side, device=DEVICE) / side for side in (3, 4, 5, 8, 9, 16, 32)]

    def work(number: int) -> Tensor:
        rng, results = random.Random(number), []
        for stack in stacks * 10:
            x = stack[: rng.randrange(len(stack) // 2, len(stack))]
            for _ in range(5):
                x = torch.baddbmm(x, x @ x.mT, x, alpha=-0.5, beta=1.5)
            results.append(x[0].flatten().clone())
        return torch.cat(results)

    return work


PROGRAMS = {program.__name__: program for program in (training, inference, decoding, batches)}
