"""The user's constraints on the choice of kernel."""

import re
from typing import NamedTuple

from gemm.errors import flag, integer
from gemm.kernels.families import AnyConfig, family_of, find_tile
from gemm.kernels.family import ARITHMETICS, MAX_SPLIT_K

# What the user may ask for, and the arithmetics that each allows.
PRECISIONS = {
    "float32": ("ieee", "bf16x6", "guarded"),
    "ieee": ("ieee",),
    "bf16x6": ("bf16x6",),
    "f16x3": ("f16x3",),
}
_SPELLINGS = {spelling: name for name in ARITHMETICS for spelling in (name, ARITHMETICS[name])}
_KERNEL_NAME = re.compile(r"\s*(\S+)\s*\(([^,]*)(?:, split-K (\d{1,18}))?\)\s*")


class Request(NamedTuple):
    precision: str = "float32"
    tile: object = None
    split_k: int | None = None
    arithmetic: str | None = None  # of a kernel that is named in full
    batch_invariant: bool = False

    @classmethod
    def of(
        cls, precision: object = "float32", tile: object = None, split_k: object = None, batch_invariant: object = False
    ) -> "Request":
        """`tile` is a tile, its name, or a kernel's name as a Config prints it."""
        request = cls._of_kernel(precision, tile, split_k)
        return request._replace(batch_invariant=True) if flag("batch_invariant", batch_invariant) else request

    @classmethod
    def _of_kernel(cls, precision: object, tile: object, split_k: object) -> "Request":
        if not isinstance(precision, str) or precision not in PRECISIONS:
            raise ValueError(f"precision must be one of {', '.join(map(repr, PRECISIONS))}, not {precision!r}")
        split = None if split_k is None else integer("split_k", split_k, 1, MAX_SPLIT_K)
        if tile is None:
            return cls(precision, None, split)
        if not (isinstance(tile, str) and (match := _KERNEL_NAME.fullmatch(tile))):
            found = find_tile(tile)
            return cls(precision, found, split or family_of(found).named_split_k)
        if (arithmetic := _SPELLINGS.get(match[2])) is None:
            raise ValueError(f"{tile!r} names no arithmetic: they are {', '.join(ARITHMETICS.values())}")
        if precision not in ("float32", arithmetic):
            raise ValueError(f"tile {tile!r} conflicts with precision {precision!r}")
        named = integer("split_k", int(match[3]), 1, MAX_SPLIT_K) if match[3] else None
        if split and named and split != named:
            raise ValueError(f"tile {tile!r} conflicts with split_k={split}")
        return cls(precision, find_tile(match[1]), split or named or 1, arithmetic)

    @property
    def arithmetics(self) -> tuple[str, ...]:
        return (self.arithmetic,) if self.arithmetic else PRECISIONS[self.precision]

    @property
    def is_catalogued(self) -> bool:
        """Whether its kernel comes from the catalogue."""
        return self.tile is None and self.precision == "float32" and not self.batch_invariant

    @property
    def arguments(self) -> tuple[str, str | None, int | None, bool]:
        """Plain values from which `of` gives this request again."""
        tile = None if self.tile is None else f"{self.tile}{f' ({self.arithmetic})' if self.arithmetic else ''}"
        return self.precision, tile, self.split_k, self.batch_invariant

    def exactly(self, config: AnyConfig) -> "Request":
        return Request(self.precision, *config, self.batch_invariant)


DEFAULT, INVARIANT = Request(), Request(batch_invariant=True)
