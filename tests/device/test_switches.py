"""What the three switches have in common: on and off, and the report."""

import threading
from importlib import import_module

import pytest
from support import on_tensor_cores, optional, python

import gemm
from gemm.calls import reports

pytestmark = on_tensor_cores


@pytest.fixture(params=["torch", "jax", "cupy"])
def framework(request):
    """Its switch, and a function that squares a matrix of ones of any side and dtype."""
    name, module = request.param, optional(request.param)

    def square(side, dtype="float32"):
        if name == "torch":
            x = import_module("tensors").full((side, side)).to(getattr(module, dtype))
        else:
            x = (module.numpy if name == "jax" else module).ones((side, side), dtype)
        assert (module.numpy.matmul(x, x, precision="highest") if name == "jax" else x @ x)[1, 1] == side

    if name == "jax":
        import_module("gemm.frameworks.jax.switch")._register("cpu")
    return getattr(gemm, name), square


def test_it_is_on_while_enable_or_any_block_holds(framework):
    switch, square = framework
    first, second, states = switch.enabled(), switch.enabled(), []
    first.__enter__(), second.__enter__(), switch.enable(), switch.enable()
    for step in (lambda: first.__exit__(None, None, None), switch.disable, lambda: second.__exit__(None, None, None)):
        step()
        with gemm.report() as report:
            square(1344)
        states.append((switch.is_enabled(), [row.taken for row in report.rows]))
    assert states == [(True, [True]), (True, [True]), (False, [])]


def test_a_report_tells_the_kernel_or_the_reason(framework):
    switch, square = framework
    with gemm.report() as outer, switch.enabled():
        square(8)
        with gemm.report() as inner:
            square(8), square(64, "float16"), square(1344)
            (thread := threading.Thread(target=square, args=(1344,))).start()
            thread.join()
    kernel = str(gemm.plan(1344, 1344, 1344).config)
    assert [(row.shapes[0], row.taken, row.detail, row.calls) for row in outer.rows] == [
        ((1344, 1344), True, kernel, 2),
        ((8, 8), False, "too short to gain", 2),
        ((64, 64), False, "not float32", 1),
    ]
    assert [row.calls for row in inner.rows] == [2, 1, 1]
    assert all(words in str(outer) for words in ("Taken: 2", f"(1344, 1344) by (1344, 1344)  {kernel}", "Left: 3"))


def test_a_report_stays_short_and_bounded_and_loses_no_call(monkeypatch):
    monkeypatch.setattr(reports, "MAX_ROWS", 100)
    with pytest.raises(ZeroDivisionError), gemm.report() as report:
        assert "gemm.torch" in str(report)
        for length in range(500):
            reports.note("decode", [(1, 64), (64, length)], False, "why")
        raise ZeroDivisionError
    assert (len(report.rows), sum(row.calls for row in report.rows), reports.opened) == (101, 500, [])
    assert len(str(report).splitlines()) == 3 + reports.PRINTED_ROWS


@pytest.mark.parametrize("name", ["jax", "cupy"])
def test_enable_starts_neither_the_driver_nor_the_framework(name):
    optional(name)
    code = f"""
import sys, gemm
from gemm.runtime import device
with gemm.report():
    gemm.{name}.enable()
jax = sys.modules.get("jax")
print(device.device_count.cache_info().currsize, bool(jax and jax._src.xla_bridge.backends_are_initialized()))
"""
    assert python(code).stdout == "0 False\n"
