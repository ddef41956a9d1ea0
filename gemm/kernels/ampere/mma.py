"""The tiles of mma.cuh, and what each makes of a block: its registers, shared memory and source."""

from functools import cache, cached_property

from gemm.kernels.common.source import Kernel
from gemm.kernels.split.source import kernel_of
from gemm.kernels.split.split import BF16X6, RAW_DEPTH, RAW_THREADS
from gemm.kernels.split.tile import SplitTile, with_mirror_images
from gemm.problem.dtypes import FLOAT_BYTES
from gemm.problem.problem import power_of_two_from

MAX_PATCH_FLOATS = 2000


class MmaTile(SplitTile):
    prefix = "mma"

    @property
    def threads(self) -> int:
        return RAW_THREADS

    @cached_property
    def resident(self) -> int:
        return 4 if self.rows == 64 or self.width <= 16 else 3 if self.width <= 64 and not self.presplit else 2

    @cached_property
    def stages(self) -> int:
        """A block that splits b refills a stage while it multiplies, and a wide tile takes long enough over that."""
        return 1 if self.width >= 64 and not self.presplit else 2

    @cached_property
    def patch_floats(self) -> int:
        return min(self.footprint // FLOAT_BYTES // (self.threads // 32), MAX_PATCH_FLOATS)

    def shared_bytes(self, arithmetic: str) -> int:
        return self.footprint

    @cached_property
    def footprint(self) -> int:
        """Bytes of shared memory, which has room for either format. mma.cuh draws the layout."""
        pieces = self.width * BF16X6.step_bytes
        if self.presplit:
            return self.stages * (self.rows * RAW_DEPTH * FLOAT_BYTES + pieces)
        return self.stages * (self.rows + power_of_two_from(self.width)) * RAW_DEPTH * FLOAT_BYTES + pieces


TILES = with_mirror_images(
    (
        *(MmaTile(64, width) for width in (16, 32, 64)),
        *(MmaTile(128, width) for width in (8, 16, 32, 64, 96, 128)),
        *(MmaTile(128, width, presplit=True) for width in (64, 128)),
    )
)


@cache
def kernel(tile: MmaTile, arithmetic: str, a_along_k: bool, out_along_rows: bool, invariant: bool) -> Kernel:
    settings = f"static constexpr int kStages = {tile.stages};"
    return kernel_of(tile, arithmetic, a_along_k, out_along_rows, invariant, "ampere", settings)
