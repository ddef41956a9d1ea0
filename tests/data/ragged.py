"""For compute-sanitizer on Hopper: each kernel family at ragged sizes, on allocations that end with their arrays.

The argument `short` leaves out the long sums, on which racecheck takes minutes.
"""

import sys

import numpy as np
from cuda.bindings import driver

import gemm
from gemm.runtime.calling import checked
from gemm.runtime.device import get_device
from gemm.runtime.memory import download

BATCH, LONG = 2, "short" not in sys.argv
SIZES = [(131, 69, 261, False), (132, 68, 264, True), (131, 68, 264, False)] + [(9, 7, 8300, False)] * LONG
KERNELS = [
    {"tile": "64x64x8_32x64x8_2", "split_k": 1},
    {"tile": "128x128x8_32x64x8_4", "split_k": 3},
    {"tile": "small_8x16x16x16", "split_k": 1},
    {"tile": "small_1x16x16x128", "split_k": 2},
    {"tile": "mma_128x128", "split_k": 1},
    {"tile": "mma_64x32_swapped", "split_k": 3},
    {"tile": "mma_128x64_packed_swapped", "precision": "bf16x6", "split_k": 1},
    {"tile": "mma_128x128_packed", "precision": "f16x3", "split_k": 1},
    {"tile": "tensor_128x128", "split_k": 1},
    {"tile": "tensor_64x64", "split_k": 1},
    {"tile": "tensor_128x16_swapped", "split_k": 3},
    {"tile": "tensor_128x192_packed_swapped", "precision": "bf16x6", "split_k": 1},
    {"tile": "tensor_128x64_packed_swapped", "batch_invariant": True, "split_k": 2},
    {"tile": "tensor_128x256_packed", "precision": "f16x3", "split_k": 1},
]


def upload(x):
    pointer = int(checked(driver.cuMemAlloc(max(x.nbytes, 1))))
    checked(driver.cuMemcpyHtoD(pointer, x.ctypes.data, x.nbytes))
    return pointer


with get_device():
    for options in KERNELS:
        for m, n, k, transposed in SIZES:
            plan = gemm.plan(m, n, k, trans_a=transposed, trans_b=transposed, batch=BATCH, **options)
            a, b, out = (np.ones(BATCH * size, np.float32) for size in (m * k, k * n, m * n))
            a[-1] = np.inf
            pointers = [upload(x) for x in (a, b, out)]
            plan.run(*pointers, c=pointers[2], workspace=upload(np.empty(plan.workspace_size, np.uint8)))
            download(pointers[2], out, 0)
            assert (out[:-n] == k + 1).all()
            assert np.isinf(out[-n:]).all()
        # A Gram matrix, with a second level under bf16x6.
        side, k = 141, 4200 if LONG and "packed" in options["tile"] else 261
        plan, x = gemm.plan(side, side, k, trans_b=True, **options), np.ones(side * k, np.float32)
        out = upload(result := np.zeros(side * side, np.float32))
        plan.run(upload(x), upload(x), out, workspace=upload(np.empty(plan.workspace_size, np.uint8)))
        assert (download(out, result, 0) == k).all()
    gemm.elementwise(lambda x, y: x + y)(np.ones((3, 1029), np.float32), np.ones(1029, np.float32))
print("done")
