"""What the kernel families and dispatch know of a GPU."""

from dataclasses import dataclass

DEFAULT_ARCH = "sm_90"  # what is compiled and explained where no GPU is at hand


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
    def starts_kernels_early(self) -> bool:
        """Whether it has programmatic dependent launch. Every kernel then waits for the ones before it by itself."""
        return self.capability >= 90

    @property
    def target(self) -> str:
        """The architecture to compile for. Hopper's own instructions need the suffix."""
        return "sm_90a" if self.capability == 90 else self.arch
