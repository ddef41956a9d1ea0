"""The GPU models of configs/gpus.csv, and the older generations that GEMM_ARCH makes of a GPU."""

import re
from functools import cache

from gemm import configs
from gemm.kernels.gpu import DEFAULT_ARCH, Gpu


@cache
def known_gpus() -> dict[str, Gpu]:
    """By the words that every name of the model has."""
    rows = {row.pop("model"): row for row in configs.rows("gpus.csv")}
    return {model: Gpu(row.pop("name"), **{key: int(row[key]) for key in row}) for model, row in rows.items()}


@cache
def typical_gpus() -> dict[str, Gpu]:
    """The first of each architecture stands for it."""
    found: dict[str, Gpu] = {}
    for gpu in known_gpus().values():
        found.setdefault(gpu.arch, gpu)
    return found


def typical_gpu(arch: str = DEFAULT_ARCH) -> Gpu:
    """By an architecture's name or a model's."""
    found = next((gpu for gpu in typical_gpus().values() if arch in (gpu.arch, gpu.target)), None) or model_of(arch)
    if not found:
        listed = f"{', '.join(typical_gpus())}, or a GPU of {', '.join(known_gpus())}"
        raise ValueError(f"arch must be one of {listed}, not {arch!r}")
    return found


def model_of(name: str) -> Gpu | None:
    return next((gpu for model, gpu in known_gpus().items() if re.search(rf"\b{model}\b", name, re.I)), None)


def as_older(gpu: Gpu, arch: str) -> Gpu:
    """The GPU with that generation's kernels and shared memory. Its name keeps its tuning apart."""
    if arch in ("", gpu.arch):
        return gpu
    possible = {
        name: older
        for name, older in typical_gpus().items()
        if older.capability < min(gpu.capability, 90) and older.shared_bytes <= gpu.shared_bytes
    }
    if arch not in possible:
        raise ValueError(f"GEMM_ARCH is {arch!r}, and {gpu.name} runs {', '.join([*possible, gpu.arch])}")
    return gpu._replace(
        name=f"{gpu.name} as {arch}",
        capability=possible[arch].capability,
        shared_bytes=possible[arch].shared_bytes,
        tensor_rate=gpu.tensor_rate if possible[arch].tensor_rate else 0,
        real_capability=gpu.capability,
    )
