"""The source of a product of pieces, as far as the tensor-core families have it in common."""

from gemm.kernels.common.source import Kernel, constants
from gemm.kernels.program import PRODUCT
from gemm.kernels.split import preparation
from gemm.kernels.split.tile import SplitTile


def kernel_of(
    tile: SplitTile, arithmetic: str, a_along_k: bool, out_along_rows: bool, invariant: bool, folder: str, settings: str
) -> Kernel:
    """The header in `folder` and its class are named after the tile's prefix. `settings` are the family's own.

    A swapped tile has its mirror image's kernel, unless the family's settings tell them apart.
    """
    text = f"""{preparation.CONSTANTS}{constants(kPatchFloats=tile.patch_floats)}#include "{folder}/{tile.prefix}.cuh"
struct Config {{
  static constexpr auto kArithmetic = gemm::Arithmetic::{arithmetic};
  static constexpr int kRows = {tile.rows}, kPanel = {tile.panel}, kSharedBytes = {tile.shared_bytes(arithmetic)};
  static constexpr bool kPresplit = {tile.presplit:d}, kTransposedOut = {not out_along_rows:d};
  static constexpr bool kAlongKA = {a_along_k:d}, kInvariant = {invariant:d};
  {settings}
}};
"""
    name = f"{PRODUCT}_{tile.mirrored() if tile.swapped else tile}_{arithmetic}{'_invariant' * invariant}"
    return Kernel.of(name, text, f"gemm::{tile.prefix.title()}<Config>::multiply", tile.threads, tile.resident)
