"""What tests in several folders share."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import simulator

from gemm.dispatch.gpus import typical_gpu
from gemm.problem import reference
from gemm.runtime.device import get_device

ROOT = Path(__file__).parent.parent
H100 = typical_gpu("sm_90")
ULP, error_over_bound = reference.UNIT, reference.error_over_bound
REAL_GPU = not os.environ.get("GEMM_TEST_SIMULATED") and simulator.has_real_gpu()
THOROUGH = bool(os.environ.get("GEMM_TEST_THOROUGH"))
# Of a, b and c: matrices, vectors on either side, and batches that broadcast.
SHAPES = [
    ((5, 7), (7, 3), (3,)),
    ((7,), (2, 7, 3), (2, 1)),
    ((2, 5, 7), (7,), ()),
    ((2, 1, 5, 7), (4, 7, 3), (5, 1)),
    ((7,), (7,), ()),
    ((2, 5, 7), (7, 3), (3,)),
]

CAPABILITY = get_device().gpu.capability if REAL_GPU else int(os.environ.get("GEMM_ARCH", "sm_90").removeprefix("sm_"))
on_tensor_cores = pytest.mark.skipif(CAPABILITY < 80, reason="needs the tensor cores of sm_80 or newer")
on_real_gpu = pytest.mark.skipif(not REAL_GPU, reason="needs an NVIDIA GPU")


def optional(name):
    """A module that the calling test file needs."""
    return pytest.importorskip(name, reason=f"needs {name}")


def has(name):
    return find_spec(name) is not None


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def integers(*shape, seed=0, top=8):
    return np.random.default_rng([seed, *shape]).integers(-top, top + 1, shape).astype(np.float32)


def python(code, *arguments, check=True, cwd=None, simulated=not REAL_GPU, **environment):
    """Runs code in a new process, which has the GPUs that this one has."""
    if simulated:
        frameworks = [name for name in ("jax", "cupy") if name in code]
        # PyTorch is simulated from where the code first imports it, as the order of imports can matter.
        code = re.sub(r"(?m)(import (\w+, )*torch(, \w+)*)", r"\1; simulator.install(['torch'])", code, count=1)
        code = f"import simulator; simulator.install({frameworks})\n{code}"
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    command = [sys.executable, "-c", code, *map(str, arguments)]
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, cwd=cwd)
    assert not (check and done.returncode), done.stderr
    return done


def outcome(function, *arguments, **options):
    """What a call returns, or the type and the words of its error."""
    try:
        return function(*arguments, **options)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
