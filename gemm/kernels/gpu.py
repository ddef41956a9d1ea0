"""What the kernel families and dispatch know of a GPU."""

from typing import NamedTuple

DEFAULT_ARCH = "sm_90"  # what is compiled and explained where no GPU is at hand
FULL_RATE = 2048  # an H100's tensor rate
MOST_MMA_RATE = 1280  # all that mma.sync gets of it
RESERVED_SHARED_BYTES = 1024  # that the driver takes beside each block's own


class Gpu(NamedTuple):
    name: str
    capability: int  # 90 for sm_90
    sms: int
    megahertz: int
    gigabytes_per_second: int
    shared_bytes: int  # the most that one block may have
    tensor_rate: int  # products of 16-bit values, summed in float32, in one SM's cycle; 0 if they are of no use to us
    real_capability: int = 0  # under GEMM_ARCH, which gives it an older generation's kernels

    @property
    def arch(self) -> str:
        return f"sm_{self.capability}"

    @property
    def starts_kernels_early(self) -> bool:
        """Whether it has programmatic dependent launch. Every kernel then waits for the ones before it by itself."""
        return self.capability >= 90

    @property
    def is_probed(self) -> bool:
        """Whether its tensor cores have bfloat16, and so are tried before their first product."""
        return self.capability >= 80

    @property
    def has_wgmma(self) -> bool:
        """Hopper's own way to the tensor cores, which later generations dropped."""
        return self.capability == 90

    @property
    def target(self) -> str:
        """The architecture to compile for. Hopper's own instructions need the suffix."""
        if self.real_capability:
            return f"{self.arch}_on_sm_{self.real_capability}"
        return "sm_90a" if self.has_wgmma else self.arch

    @property
    def generation(self) -> str:
        """Whose cost weights and tensor-core kernels it has."""
        return "sm_90" if self.has_wgmma else "sm_80"

    @property
    def lanes(self) -> int:
        """Float32 multiply-adds in one SM's cycle."""
        return 64 if (self.real_capability or self.capability) <= 80 else 128

    @property
    def mma_rate(self) -> int:
        return min(self.tensor_rate, MOST_MMA_RATE)

    @property
    def tensor_lead(self) -> float:
        """How many products of pieces its own tensor-core kernels make in the time of one float32 product."""
        return (self.tensor_rate if self.has_wgmma else self.mma_rate) / self.lanes

    @property
    def splitting_pays(self) -> bool:
        """Whether f16x3, the leanest split, can outrun the CUDA cores."""
        return self.tensor_lead > 3

    @property
    def favours_bf16x6(self) -> bool:
        """Whether that takes the place of the SIMT tiles."""
        return self.tensor_lead >= 9

    def blocks_within(self, shared_bytes: int) -> int:
        """How many blocks with that much shared memory fit an SM."""
        return max((self.shared_bytes + RESERVED_SHARED_BYTES) // (shared_bytes + RESERVED_SHARED_BYTES), 1)
