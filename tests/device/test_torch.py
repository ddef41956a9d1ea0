"""The PyTorch operator, on the GPU if there is one and on host tensors otherwise."""

import pytest
from support import SHAPES, integers, python
from tensors import DEVICE, torch

import gemm


def tensors(*shapes, grad=False):
    return [
        torch.tensor(integers(*shape, seed=i, top=2), device=DEVICE, requires_grad=grad)
        for i, shape in enumerate(shapes)
    ]


def ours(a, b, c):
    return gemm.matmul(a, b, c=c, alpha=2, beta=3)


def theirs(a, b, c):
    return 2 * a @ b + 3 * c


def same(transform, *arguments):
    torch.testing.assert_close(transform(ours)(*arguments), transform(theirs)(*arguments), rtol=0, atol=0)


@pytest.mark.parametrize("shapes", SHAPES)
def test_first_and_second_derivatives(shapes):
    def twice(function):
        def derivatives(*inputs):
            first = torch.autograd.grad(function(*inputs).square().sum() / 8, inputs, create_graph=True)
            return first, torch.autograd.grad(sum(x.sum() for x in first), inputs)

        return derivatives

    same(twice, *tensors(*shapes, grad=True))


@pytest.mark.parametrize("axes", [(0, None, None), (None, 1, None), (None, None, 0), (2, 0, 1)])
def test_vmap_and_per_sample_gradients(axes):
    shapes = [
        shape if axis is None else (*shape[:axis], 4, *shape[axis:])
        for shape, axis in zip(SHAPES[0], axes, strict=True)
    ]
    same(lambda function: torch.vmap(function, axes), *tensors(*shapes))
    same(
        lambda function: torch.vmap(torch.func.grad(lambda *x: function(*x).square().sum(), (0, 1, 2)), axes),
        *tensors(*shapes),
    )


def test_forward_mode_is_not_dropped_after_a_plain_call():
    inputs, duals = tensors(*SHAPES[0]), torch.autograd.forward_ad
    ours(*inputs)
    same(lambda function: lambda *x: torch.func.jvp(function, x, x), *inputs)
    with duals.dual_level():
        same(lambda function: lambda a, *x: duals.unpack_dual(function(duals.make_dual(a, a), *x)).tangent, *inputs)


def test_gradients_flow_after_a_call_without_them():
    inputs = tensors(*SHAPES[0], grad=True)
    with torch.no_grad():
        assert not ours(*inputs).requires_grad
    assert ours(*inputs).requires_grad


@pytest.mark.parametrize("dynamic", [False, True])
def test_compile_keeps_one_graph(dynamic):
    def compiled(function):
        graph = torch.compile(function, fullgraph=True, backend="aot_eager", dynamic=dynamic)
        return lambda *inputs: torch.autograd.grad(graph(*inputs).square().sum(), inputs)

    torch.compiler.reset()
    for shapes in SHAPES[:3]:
        same(compiled, *tensors(*shapes, grad=True))


def test_the_librarys_first_use_may_be_inside_compile():
    code = """
import gemm, torch
print(torch.compile(lambda x: gemm.matmul(x, x), fullgraph=True, backend="eager")(torch.ones(3)))
"""
    assert python(code).stdout == "tensor(3.)\n"


def test_an_epilogue_under_compile_runs_outside_the_graph():
    relu, (a, b) = gemm.elementwise(gemm.ops.relu), tensors((5, 7), (7, 3))
    assert torch.compile(lambda: gemm.matmul(a, b, epilogue=relu) + 1, backend="aot_eager")().equal((a @ b).relu() + 1)


def test_opcheck():
    from gemm.torch.operator import operator

    a, b, c = tensors(*SHAPES[3], grad=True)
    for arguments in ((a, b, c, 2.0, 3.0, "float32", None, None), (a, b, None, 1.0, 0.0, "ieee", None, 2)):
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}


def test_what_would_drop_a_gradient_is_refused():
    (a, b), relu = tensors((4, 4), (4, 4), grad=True), gemm.elementwise(gemm.ops.relu)
    for call in (
        lambda: gemm.matmul(a, b, epilogue=relu),
        lambda: gemm.matmul(a, b, out=a.detach()),
        lambda: relu(a),
        lambda: gemm.pack(b),
    ):
        with pytest.raises(ValueError, match="requires grad"):
            call()


def test_a_lazily_negated_tensor_keeps_its_sign():
    real, imaginary = tensors((4, 4), (4, 4))
    number = torch.complex(real, imaginary)
    assert gemm.matmul(number.imag, real).equal(imaginary @ real)
    assert gemm.matmul(number.conj().imag, real).equal(-imaginary @ real)


def test_writing_to_a_saved_tensor_is_noticed():
    a, out, weight = *tensors((4, 4), (4, 4)), *tensors((4, 4), grad=True)
    for _ in range(2):  # the second call takes the short path
        loss = (out * weight).sum()
        gemm.matmul(a, a, out=out)
        with pytest.raises(RuntimeError, match="inplace"):
            loss.backward()


def test_other_dtypes_and_layouts_are_named():
    (a,) = tensors((4, 4))
    with pytest.raises(TypeError, match=r"b is bfloat16.*\.float\(\)"):
        gemm.matmul(a, a.bfloat16())
    with pytest.raises(TypeError, match="dense"):
        gemm.matmul(a.to_sparse(), a)
