"""The kernel families, by the type of their tiles."""

from typing import Any

from gemm.families import simt, small, tensor
from gemm.families.base import Config, Family
from gemm.tile import Tile

__all__ = ["FAMILIES", "Config", "Family", "family_of", "find_tile"]

FAMILIES: dict[type, Family] = {tensor.TensorTile: tensor, small.SmallTile: small, Tile: simt}


def family_of(tile: Any) -> Family:
    return FAMILIES[type(tile)]


def find_tile(tile: Any) -> Any:
    """The valid tile that a tile or its name stands for."""
    if not isinstance(tile, (str, *FAMILIES)):
        raise TypeError(f"tile must be a gemm.Tile or a tile's name, not {tile!r}")
    for family in FAMILIES.values():
        if (found := family.parse(str(tile))) is not None:
            return found
    raise ValueError(f"{tile!r} is not a tile's name: they look like '128x128x8_32x64x8_2'; `gemm tiles` lists them")
