"""Every private name of CuPy's that the library uses. A missing one fails at import; test_cupy_switch.py tests each."""

import cupy
from cupy import _core

_linalg = _core._routines_linalg
_FULL = _linalg.COMPUTE_TYPE_DEFAULT, _linalg.COMPUTE_TYPE_FP32

# Where CuPy's public functions look up its compiled ones at each call, by whatever name a program holds them.
MATMUL = [(_core, "matmul"), (cupy.matmul._ops_register, "_default_func")]  # plain, and with a ufunc's options
TENSORDOT = [(_core, "tensordot_core")]


def allows_less_than_float32() -> bool:
    """As CUPY_TF32 does."""
    return _linalg.get_compute_type("f") not in _FULL
