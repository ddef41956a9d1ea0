"""The GPUs of configs/gpus.csv, each of which stands for its architecture."""

from functools import cache

from gemm import configs
from gemm.kernels.gpu import DEFAULT_ARCH, Gpu


@cache
def typical_gpus() -> dict[str, Gpu]:
    gpus = [Gpu(row.pop("name"), **{key: int(row[key]) for key in row}) for row in configs.rows("gpus.csv")]
    return {gpu.arch: gpu for gpu in gpus}


def typical_gpu(arch: str = DEFAULT_ARCH) -> Gpu:
    for gpu in typical_gpus().values():
        if arch in (gpu.arch, gpu.target):
            return gpu
    raise ValueError(f"arch must be one of {', '.join(typical_gpus())}, not {arch!r}")
