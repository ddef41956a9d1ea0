"""The calls that `gemm bench --switches` times, each in its framework's own words."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gemm.api.matmul import matmul

SIDE, TINY_SIDE = 3072, 16
LARGE_MLP, SMALL_MLP = (8192, 4096), (32, 128)  # the batch and the width
LAYERS, SCANNED_STEPS = 4, 100
ENCODER = 32, 256, 2048  # the batch, the tokens and the width


class Case(NamedTuple):
    name: str
    call: Callable[[], Any]
    wait: Callable[[Any], object]  # for a result
    to_host: Callable[[Any], Any]
    ours: Callable[[], Any] | None = None  # the same through gemm.matmul, in place of the switch


def _torch() -> Iterator[Case]:
    import torch

    from gemm.tuning.bench import DEVICE, normal, synchronize, tf32

    case = partial(Case, wait=lambda _: synchronize(), to_host=torch.Tensor.cpu)
    (a, b, c), (left, right, stack) = normal(3, SIDE, SIDE), normal(3, 8, SIDE // 2, SIDE // 2)
    width = ENCODER[2]
    layer = torch.nn.TransformerEncoderLayer(width, max(width // 128, 2), 4 * width, batch_first=True, device=DEVICE)
    encoder, tokens = torch.nn.TransformerEncoder(layer, 2).eval(), normal(*ENCODER)
    with tf32(False), torch.no_grad():
        yield case("_addmm_activation, ReLU", lambda: torch._addmm_activation(c[0], a, b.T))
        yield case("_addmm_activation, GELU", lambda: torch._addmm_activation(c[0], a, b.T, use_gelu=True))
        yield case("addmm_", lambda: c.addmm_(a, b, beta=2**-30))  # so that a repeat gives the same
        yield case("baddbmm_", lambda: stack.baddbmm_(left, right, beta=2**-30))
        yield case("addbmm", lambda: torch.addbmm(stack[0], left, right))
        yield case("nn.TransformerEncoder in eval mode", lambda: encoder(tokens))


def _cupy() -> Iterator[Case]:
    import cupy

    from gemm.tuning.bench import synchronize

    calls = {
        "@": lambda a, b: a @ b,
        "matmul": cupy.matmul,
        "dot": cupy.dot,
        "tensordot": partial(cupy.tensordot, axes=([1], [0])),
        "einsum": partial(cupy.einsum, "ij,jk->ik"),
    }
    for side in (SIDE, TINY_SIDE):
        a, b = map(cupy.asarray, np.random.default_rng(0).standard_normal((2, side, side), np.float32))
        for name, call in calls.items():
            yield Case(f"{name} at {side}^3", partial(call, a, b), lambda _: synchronize(), cupy.ndarray.get)


def _jax() -> Iterator[Case]:
    import jax

    def step(multiply: Callable[..., Any], x: Any, layers: list[Any]) -> list[Any]:
        def loss(layers: list[Any]) -> Any:
            y = x
            for weights, bias in layers:
                y = jax.nn.gelu(multiply(y, weights) + bias)
            return ((y - x) ** 2).mean()

        return jax.tree.map(lambda value, change: value - 0.1 * change, layers, jax.grad(loss)(layers))  # type: ignore[no-any-return]

    def scanned(multiply: Callable[..., Any], x: Any, layers: list[Any]) -> Any:
        return jax.lax.scan(lambda now, _: (step(multiply, x, now), None), layers, length=SCANNED_STEPS)[0]

    def cases(name: str, program: Callable[..., Any], batch: int, width: int) -> Iterator[Case]:
        first, *keys = jax.random.split(jax.random.key(0), 1 + LAYERS)
        x, bias = jax.random.normal(first, (batch, width)), jax.numpy.zeros(width)
        layers = [(jax.random.normal(key, (width, width)) / width**0.5, bias) for key in keys]
        theirs, ours = (
            partial(jax.jit(partial(program, multiply)), x, layers)
            for multiply in (partial(jax.numpy.matmul, precision="highest"), matmul)
        )
        case = Case(name, theirs, jax.block_until_ready, lambda trained: trained[0][1])  # a bias shows the gradients
        yield from (case, case._replace(name=f"{name}, through gemm.matmul", ours=ours))

    yield from cases("a large MLP's training step", step, *LARGE_MLP)
    yield from cases(f"{SCANNED_STEPS} steps of a small MLP in lax.scan", scanned, *SMALL_MLP)


FRAMEWORKS = {"torch": _torch, "cupy": _cupy, "jax": _jax}
