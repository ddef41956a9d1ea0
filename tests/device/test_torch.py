"""The PyTorch operator, under autograd, transforms, tracing and torch.compile."""

import ast
import re
import sys

import pytest
from support import SHAPES, integers, python
from tensors import DEVICE, on_host, torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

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
    from gemm.frameworks.torch.operator import operator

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


def test_the_zero_tensor_of_a_flat_gradient_counts_as_zeros():
    def through_sign(function):
        return lambda *x: torch.autograd.grad(function(*x).sgn().sum(), x)

    def twice_through_l1(function):
        def second(*x):
            first = torch.autograd.grad(function(*x).abs().sum(), x, create_graph=True)
            return torch.autograd.grad(sum(g.square().sum() for g in first), x, materialize_grads=True)

        return second

    for transform in (through_sign, twice_through_l1):
        same(transform, *tensors(*SHAPES[0], grad=True))
    (a,) = tensors((4, 4))
    for _ in range(2):
        assert not gemm.matmul(a, torch._efficientzerotensor((4, 4), device=DEVICE)).any()


@pytest.mark.parametrize("size", [0, 60])
@pytest.mark.parametrize("name", ["a", "b", "c", "out", "epilogue_args"])
def test_a_storage_too_short_for_its_strides_is_refused(name, size):
    added, plan = gemm.elementwise(lambda x, y: x + y), gemm.plan(4, 4, 4)

    def arguments():
        return dict(zip(("a", "b", "c", "out", "epilogue_args"), tensors(*[(4, 4)] * 5), strict=True))

    def fused(a, b, epilogue_args, **rest):
        return gemm.matmul(a, b, epilogue=added, epilogue_args=(epilogue_args,), **rest)

    def planned(a, b, c, out, epilogue_args):
        return added(plan.run(a, b, out, c=c), epilogue_args)

    for call in (fused, planned):
        expected, short = call(**arguments()), arguments()
        short[name].untyped_storage().resize_(size)
        with pytest.raises(ValueError, match=f"reaches 64 bytes into a storage of {size}"):
            call(**short)
        assert call(**arguments()).equal(expected)


@pytest.mark.parametrize("options", [{}, {"pre_dispatch": True}, {"tracing_mode": "symbolic"}], ids=str)
def test_make_fx_records_the_operator_after_an_eager_call(options):
    def written(a, b, c):
        return gemm.matmul(a, b, c=c, alpha=2, beta=3, out=a.new_empty(5, 3))

    inputs = tensors(*SHAPES[0])
    others = [x + 1 for x in inputs]
    for function in (ours, written):
        function(*inputs)
        graph = make_fx(function, **options)(*inputs)
        assert "gemm.matmul" in graph.code
        assert graph(*others).equal(theirs(*others))


def test_what_a_trace_would_bake_in_is_refused():
    (a,), relu, plan = tensors((4, 4)), gemm.elementwise(gemm.ops.relu), gemm.plan(4, 4, 4)
    out = a.clone()

    def traced(function):
        make_fx(lambda x: function(x))(a)

    for function in (relu, lambda a: gemm.matmul(a, a, epilogue=relu), lambda a: plan.run(a, a, out), gemm.pack):
        function(a)
        with pytest.raises(ValueError, match="under a transform"):
            traced(function)


def test_a_mode_that_only_watches_sees_products_and_allows_epilogues():
    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), options=None):
            seen.append(str(operator))
            return operator(*arguments, **options or {})

    (a,), seen = tensors((4, 4)), []
    expected = gemm.matmul(a, a)
    with Watching():
        plain, fused = gemm.matmul(a, a), gemm.matmul(a, a, epilogue=gemm.ops.relu)
    assert seen.count("gemm.matmul.default") == 1
    assert plain.equal(expected)
    assert fused.equal(expected.relu())


def batched_gradients(function):
    def run(*inputs):
        result = function(*(inputs := [x.clone().requires_grad_() for x in inputs]))
        return torch.autograd.grad(result, inputs, *tensors((4, *result.shape)), is_grads_batched=True)

    return run


TRANSFORMS = {
    "linearize": lambda f: lambda *x: torch.func.linearize(f, *x)[1](*(t + 1 for t in x)),
    "functionalize": torch.func.functionalize,
    "functionalize of grad": lambda f: torch.func.functionalize(torch.func.grad(lambda *x: f(*x).square().sum())),
    "is_grads_batched": batched_gradients,
    "vectorized jacobian": lambda f: lambda *x: torch.autograd.functional.jacobian(f, x, vectorize=True),
    "hessian": lambda f: torch.func.hessian(lambda *x: f(*x).square().sum(), (0, 1)),
    "grad of grad": lambda f: torch.func.grad(lambda *x: torch.func.grad(lambda *y: f(*y).square().sum())(*x).sum(), 1),
    "grad under no_grad": lambda f: torch.no_grad()(torch.func.grad(lambda *x: f(*x).square().sum())),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("shapes", [SHAPES[0], SHAPES[1], SHAPES[5]])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_give_torch_matmuls_result(name, shapes):
    ours(*tensors(*shapes))
    same(TRANSFORMS[name], *tensors(*shapes))


def test_a_lazily_negated_out_is_refused_on_the_host_too():
    (a,) = tensors((4, 4))
    for place in (lambda x: x, on_host):
        with pytest.raises(ValueError, match="lazily negated"):
            gemm.matmul(place(a), place(a), out=place(torch.complex(a, a)).conj().imag)


@pytest.mark.parametrize(
    "options",
    [
        {"epilogue_args": (1.0,)},
        {"alpha": "2"},
        {"beta": 1.0},
        {"split_k": 2.0},
        {"precision": "x"},
        {"out": "gradient"},
    ],
    ids=str,
)
def test_compile_refuses_what_an_eager_call_does(options):
    (a,) = tensors((4, 4), grad="out" in options)
    options = {"out": torch.empty_like(a)} if "out" in options else options

    def call(a):
        return gemm.matmul(a, a, **options)

    with pytest.raises((TypeError, ValueError)) as eager:
        call(a)
    torch.compiler.reset()
    with pytest.raises(eager.type, match=re.escape(str(eager.value))):
        torch.compile(call, backend="aot_eager")(a)


def test_compile_never_walks_the_table_of_modules_which_any_import_changes(monkeypatch):
    from torch._dynamo.variables.builder import VariableBuilder

    wrap, walked, a = VariableBuilder._wrap, [], torch.ones(4, 4, device=DEVICE)
    monkeypatch.setattr(VariableBuilder, "_wrap", lambda self, x: walked.append(x is sys.modules) or wrap(self, x))
    torch.compiler.reset()
    assert (torch.compile(lambda x: gemm.matmul(x, x), backend="eager", fullgraph=True)(a) == 4).all()
    assert set(walked) == {False}


FUNCTION = "import gemm; relu = gemm.elementwise(lambda x: gemm.ops.relu(x - 2))"


@pytest.mark.parametrize("imports", [f"import torch; {FUNCTION}", f"{FUNCTION}; import torch"], ids=["after", "before"])
def test_compile_does_not_trace_into_the_library(imports):
    code = f"""
{imports}
from torch._dynamo import convert_frame
frames, real = set(), convert_frame._compile
convert_frame._compile = lambda code, *a, **k: frames.add((code.co_filename, code.co_name)) or real(code, *a, **k)
x = torch.ones(512, 512, device="{DEVICE}")

def loop(x, w):
    for _ in range(3):
        x = x @ w
        if x.isnan().any():
            break
    return relu(x) + gemm.matmul(x, gemm.pack(w), epilogue=relu)

results = [torch.compile(lambda x: relu(x), backend="eager")(6 * x)]
with gemm.torch.enabled():
    results += torch.compile(loop, backend="eager")(4 * x, x / 512), loop(4 * x, x / 512)
print([[result.unique().item() for result in results], [frame for frame in frames if frame[0] != "<string>"]])
"""
    results, frames = ast.literal_eval(python(code).stdout)
    assert results == [4.0] * 3
    # matmul becomes the operator. A function that is older than PyTorch's import is entered once, and no further.
    entries = ("matmul.py", *("elementwise.py", "entry.py") * (not imports.startswith("import torch")))
    assert [frame for frame in frames if not frame[0].endswith(entries)] == []


def test_a_lazily_negated_view_of_a_freed_storage_is_refused():
    (a,) = tensors((4, 4))
    for place in (lambda x: x, on_host):
        pairs = place(torch.complex(a, a))
        negated = pairs.conj().imag
        pairs.untyped_storage().resize_(0)
        with pytest.raises(ValueError, match="a reaches 128 bytes into a storage of 0"):
            gemm.matmul(negated, place(a))
