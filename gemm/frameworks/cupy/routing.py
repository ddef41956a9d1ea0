"""What stands in for each of CuPy's products. Each takes the arguments of CuPy's own, after the switch's request."""

from itertools import zip_longest
from math import prod
from typing import Any

import numpy as np
from cupy import moveaxis, ndarray
from cupy.cuda import get_device_id

from gemm.calls.call import Call
from gemm.calls.offers import Offers, Outcome
from gemm.dispatch.request import Request
from gemm.dispatch.worth import LOWER_PRECISION, OTHER_DTYPE, UNUSUAL, against_sizes
from gemm.frameworks.cupy.arrays import CUPY
from gemm.frameworks.cupy.private import allows_less_than_float32
from gemm.runtime.framework import Array

_FLOAT32 = np.dtype(np.float32)


def _is_plain(call: Call) -> bool:
    return all(x.size and not any(step % x.itemsize for step in (*x.strides, x.data.ptr)) for x in call.arrays.values())


_OFFERS = Offers(CUPY, _is_plain)


def matmul(request: Request, a: Array, b: Array, out: Array = None) -> Outcome:
    if reason := _against_types(a, b):
        return None, reason
    left, right = a.shape, b.shape
    batch, m, n = 1, prod(left[:-1]), prod(right[:-2], start=right[-1]) if len(right) > 1 else 1
    if len(left) > 2 < len(right):  # otherwise one matrix meets the whole batch as one
        batch, m, n = prod(map(max, zip_longest(left[-3::-1], right[-3::-1], fillvalue=1))), left[-2], right[-1]
    if reason := against_sizes(request, batch, m, n, left[-1]) or _against_setting(request, a, b, out):
        return None, reason
    return _OFFERS.answer(request, a, b, None, out)


def dot(request: Request, a: Array, b: Array, out: Array = None) -> Outcome:
    if reason := _against_types(a, b):
        return None, reason
    left, right = a.shape, b.shape
    k, *others = (right[-2], *right[:-2], right[-1]) if len(right) > 1 else right
    shape, m, n = (*left[:-1], *others), prod(left[:-1]), prod(others)
    if reason := against_sizes(request, 1, m, n, k) or _against_setting(request, a, b, out):
        return None, reason
    if k != left[-1] or not (out is None or (out.shape == shape and out.flags.c_contiguous)):
        return None, UNUSUAL
    matrices = a.reshape(m, k), (moveaxis(b, -2, 0) if len(right) > 2 else b).reshape(k, n)
    if out is None:
        return _shaped(_OFFERS.answer(request, *matrices), shape)
    result, detail = _OFFERS.answer(request, *matrices, None, out.reshape(m, n))
    return None if result is None else out, detail


def tensordot(request: Request, a: Array, b: Array, out: Array, m: int, n: int, k: int, shape: Any) -> Outcome:
    """The summed axes come first in both. cupy.inner and cupy.kron come this way too."""
    if reason := _against_types(a, b) or against_sizes(request, 1, m, n, k) or _against_setting(request, a, b, None):
        return None, reason
    if out is not None:
        return None, UNUSUAL
    return _shaped(_OFFERS.answer(request, a.reshape(k, m).T, b.reshape(k, n)), tuple(shape))


def _shaped(outcome: Outcome, shape: tuple[int, ...]) -> Outcome:
    result, detail = outcome
    return outcome if result is None or result.shape == shape else (result.reshape(shape), detail)


def _against_types(a: Array, b: Array) -> str | None:
    if not (type(a) is type(b) is ndarray and a.ndim and b.ndim):
        return UNUSUAL
    return None if a.dtype == b.dtype == _FLOAT32 else OTHER_DTYPE


def _against_setting(request: Request, a: Array, b: Array, out: Array) -> str | None:
    """CuPy works on the current device, wherever the arrays are."""
    device = get_device_id()
    if not a.data.device_id == b.data.device_id == device:
        return UNUSUAL
    if out is not None and (type(out) is not ndarray or out.data.device_id != device):
        return UNUSUAL
    return LOWER_PRECISION if allows_less_than_float32() and not request.batch_invariant else None
