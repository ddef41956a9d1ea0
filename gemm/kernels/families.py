"""The list of kernel families."""

from typing import Any

from gemm.kernels.ampere.family import Ampere
from gemm.kernels.family import Config, Family
from gemm.kernels.hopper.family import Hopper
from gemm.kernels.simt.family import Simt
from gemm.kernels.small.family import Small
from gemm.kernels.small.tile import SmallTile

AnyConfig = Config[Any]

# By the type of their tiles. Of configs with the same predicted time, the earlier family's is chosen.
FAMILIES: dict[type, Family[Any]] = {family.tile_type: family for family in (Hopper(), Ampere(), Small(), Simt())}

VECTOR_TILE = SmallTile(1, 32, 1, 128)  # one kernel that multiplies any matrix by a vector, on any GPU


def family_of(tile: object) -> Family[Any]:
    return FAMILIES[type(tile)]


def find_tile(tile: object) -> object:
    """The valid tile that a tile or its name stands for."""
    if not isinstance(tile, (str, *FAMILIES)):
        raise TypeError(f"tile must be a gemm.Tile or a tile's name, not {tile!r}")
    for family in FAMILIES.values():
        if (found := family.parse(str(tile))) is not None:
            return found
    raise ValueError(f"{tile!r} is not a tile's name: they look like '128x128x8_32x64x8_2'; `gemm tiles` lists them")
