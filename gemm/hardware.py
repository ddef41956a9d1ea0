"""What dispatch knows of a GPU."""

from dataclasses import dataclass
from functools import cache

from gemm import configs


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: int  # 90 for sm_90
    sms: int
    megahertz: int
    gigabytes_per_second: int
    shared_bytes: int  # the most that one block may have

    @property
    def arch(self) -> str:
        return f"sm_{self.capability}"

    @property
    def is_hopper(self) -> bool:
        return self.capability == 90

    @property
    def starts_kernels_early(self) -> bool:
        """Whether it has programmatic dependent launch. Every kernel then waits for the ones before it by itself."""
        return self.capability >= 90

    @property
    def target(self) -> str:
        """The architecture to compile for."""
        return "sm_90a" if self.is_hopper else self.arch


@cache
def typical_gpus() -> dict[str, Gpu]:
    gpus = [Gpu(row.pop("name"), **{key: int(row[key]) for key in row}) for row in configs.rows("gpus.csv")]
    return {gpu.arch: gpu for gpu in gpus}


def typical_gpu(arch: str) -> Gpu:
    """The GPU that stands for an architecture where none is at hand."""
    gpus = typical_gpus()
    name = "sm_90" if arch == "sm_90a" else arch
    if name not in gpus:
        raise ValueError(f"arch must be one of {', '.join(gpus)}, not {arch!r}")
    return gpus[name]
