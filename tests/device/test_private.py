"""What the library takes each of PyTorch's private names to do. A new release that changes one fails here."""

import pytest
from tensors import DEVICE, full, new_stream, on, torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

from gemm.frameworks.torch import private


def test_same_metadata_sees_all_but_the_memory():
    x = full((4, 6))
    matches = private.same_metadata(x)
    assert matches(full((5, 6))[1:])
    others = [x.double(), x[:3], full((6, 4)).T, x.clone().requires_grad_(), torch._neg_view(x), x.to("meta"), None, 3]
    others += [torch.nn.Parameter(x, False), torch._efficientzerotensor((4, 6), device=DEVICE), x.to_sparse()]
    assert not any(map(matches, others))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("trace", "is_tracing"),
    [
        (lambda f, x: make_fx(f)(x), True),
        (lambda f, x: make_fx(f, pre_dispatch=True)(x), True),
        (lambda f, x: torch.jit.trace(f, x, check_trace=False), True),
        (lambda f, x: torch.func.grad(f)(x), False),
        (lambda f, x: torch.func.jvp(f, (x,), (x,)), False),
    ],
)
def test_no_replay_serves_under_a_trace_or_a_transform(trace, is_tracing):
    plain, seen = full((3,)), []
    matches = private.same_metadata(plain)

    def function(x):
        replays = matches(plain) and private.watched_stream(0) is not None
        seen.append((replays, private.is_tracing(), private.is_tracing() or private.is_watching()))
        return x.sum()

    function(plain), trace(function, plain.clone())
    assert seen == [(True, False, False), (False, is_tracing, True)]


def test_modes_and_wrappers_are_seen():
    x = full((3, 3))
    with FlopCounterMode(display=False):
        assert (private.is_watching(), private.is_tracing(), private.watched_stream(0)) == (True, False, None)
    with torch.autograd.forward_ad.dual_level():
        assert private.in_forward_mode()
    seen = [private.is_wrapper(x)]
    for transform in (torch.vmap, torch.func.functionalize, torch._vmap_internals._vmap):
        transform(lambda y: seen.append(private.is_wrapper(y)) or y)(x)
    assert seen == [False, True, True, True]


def test_the_quick_forms_agree_with_the_public_ones():
    with on(stream := new_stream()):
        assert private.current_stream(0) == stream
    with private.on_device(0):
        x = private.empty_strided((2, 3), (1, 2), torch.int32)
        assert (x.shape, x.stride(), x.dtype, x.device.type) == ((2, 3), (1, 2), torch.int32, DEVICE)
        assert private.current_device() == 0
    private.increment_version((x,))
    assert x._version == 1
    assert private.float32_precision("cuda", "matmul") == torch.backends.cuda.matmul.fp32_precision


def test_skipped_frames_and_what_they_call_are_not_compiled():
    def inner(x):
        return x + torch.compiler.is_dynamo_compiling()

    def outer(x):
        return inner(x)

    outer._torchdynamo_disable = True
    private.skip_frames(outer)
    assert torch.compile(lambda x: outer(x) + inner(x), backend="eager")(torch.zeros(())) == 1
