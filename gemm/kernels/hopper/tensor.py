"""The tiles of tensor.cuh, and what each makes of a block: its threads, registers, shared memory and source."""

from functools import cache, cached_property

from gemm.kernels.common.source import Kernel
from gemm.kernels.split.source import kernel_of
from gemm.kernels.split.split import FORMATS, RAW_DEPTH
from gemm.kernels.split.tile import WARP_ROWS, SplitTile, with_mirror_images
from gemm.problem.dtypes import FLOAT_BYTES
from gemm.problem.problem import power_of_two_from

WARPGROUP_THREADS, WARPGROUP_ROWS = 128, 64
BARRIER_BYTES = 16  # of one stage: full and empty


class TensorTile(SplitTile):
    prefix = "tensor"

    @cached_property
    def resident(self) -> int:
        """Two short blocks hide each other's waits."""
        return 128 // self.rows

    @property
    def threads(self) -> int:
        """A consumer warpgroup for every 64 rows, the loader, and the converter."""
        return WARPGROUP_THREADS * (self.rows // WARPGROUP_ROWS + 1 + (not self.presplit))

    @cached_property
    def stages(self) -> tuple[int, int]:
        """Of the raw ring and of the ring of pieces."""
        if self.presplit:
            return 4, 4
        return (4, 2) if self.rows == self.width == 64 else (4 if self.width > 64 else 5, 3)

    @cached_property
    def patch_floats(self) -> int:
        """plain.cuh's ring is deep where memory sets the pace."""
        return 800 if self.rows == 64 or self.width > 64 or self.presplit else 1200 if self.width == 64 else 2000

    def shared_bytes(self, arithmetic: str) -> int:
        """tensor.cuh draws the layout."""
        raw, planes = self.stages
        raw_rows = self.rows + (0 if self.presplit else power_of_two_from(self.width))
        return (
            raw * raw_rows * RAW_DEPTH * FLOAT_BYTES
            + planes * self.panel * FORMATS[arithmetic][0].step_bytes
            + self.rows // WARP_ROWS * self.patch_floats * FLOAT_BYTES
            + (raw + planes) * BARRIER_BYTES
        )


TILES = with_mirror_images(
    (
        *(TensorTile(64, width) for width in (16, 32, 64)),
        *(TensorTile(128, width) for width in (8, 16, 32, 64, 96, 128)),
        *(TensorTile(128, width, presplit=True) for width in (64, 128, 192, 256)),
    )
)


@cache
def kernel(tile: TensorTile, arithmetic: str, a_along_k: bool, out_along_rows: bool, invariant: bool) -> Kernel:
    mma = "cute::SM90::GMMA::MMA_64x{0}x16_F32{1}{1}_RS<kMajor, kMajor>"
    settings = f"""static constexpr int kPanels = {tile.panels}, kResident = {tile.resident};
  static constexpr int kRawStages = {tile.stages[0]}, kPlaneStages = {tile.stages[1]};
  static constexpr bool kSwapped = {invariant and tile.swapped:d};
  static constexpr auto kMajor = cute::SM90::GMMA::Major::K;
  using MmaBf16 = {mma.format(tile.panel, "BF16")};
  using MmaF16 = {mma.format(tile.panel, "F16")};"""
    return kernel_of(tile, arithmetic, a_along_k, out_along_rows, invariant, "hopper", settings)
