"""The one argument struct of every kernel, as a table. Each source asserts that arguments.cuh agrees with it."""

import struct
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

from gemm.problem.function import Function
from gemm.problem.problem import BATCH_RANK, ceil_div

REGION_SLOTS = 6  # the most regions that a family may have in the workspace
_STRIDES = 2 + BATCH_RANK
_DIVISOR = 3

Value = int | tuple[int, ...]


class Field(NamedTuple):
    name: str
    code: str  # the struct module's
    length: int = 1


def _each(names: str, code: str, length: int = 1) -> tuple[Field, ...]:
    return tuple(Field(name, code, length) for name in names.split())


def _packer(fields: Iterable[Field], padding: int = 0) -> struct.Struct:
    return struct.Struct("<" + "".join(f"{field.length}{field.code}" for field in fields) + "x" * padding)


_HEAD = (*_each("a b c out workspace", "Q"), *_each("alpha beta", "f"))
HEAD = _packer(_HEAD)


class Arguments:
    """In three parts: HEAD and `extras` are packed at every run, and the fixed fields once for a launch."""

    def __init__(self, slots: int) -> None:
        extras = Field("extras", "Q", slots)
        self._fixed = (
            *_each("a_strides b_strides c_strides out_strides partial_strides", "q", _STRIDES),
            Field("extra_strides", "q", slots * _STRIDES),
            Field("partial_size", "q"),
            *_each("regions packed", "q", REGION_SLOTS),
            *_each("m n k", "i"),
            *_each("batch a_slots b_slots", "i", BATCH_RANK),
            *_each("work_count slice_length full_bands a_is_hot b_is_hot b_along_k out_is_ragged", "i"),
            *_each("tiles band_tiles band_rows last_band_rows slices groups middle_batch blocks", "I", _DIVISOR),
            *_each("chain_length first_col end_col gram_parts", "i"),
            Field("triangle", "i", 3),
        )
        self.fields = (*_HEAD, extras, *self._fixed)
        self._in_order = itemgetter(*(field.name for field in self._fixed))
        self.extras = _packer([extras])
        self.fixed = _packer(self._fixed, -_packer(self.fields).size % 8)
        self.fixed_offset = HEAD.size + self.extras.size
        self.size = self.fixed_offset + self.fixed.size
        offsets = {field.name: _packer(self.fields[:i]).size for i, field in enumerate(self.fields)}
        facts = [f"GEMM_OFFSETOF(gemm::Arguments, {name}) == {offset}" for name, offset in offsets.items()]
        self.assertions = "".join(
            f"static_assert({fact});\n" for fact in (*facts, f"sizeof(gemm::Arguments) == {self.size}")
        )

    def pack_fixed(self, values: Mapping[str, Value]) -> bytes:
        flat: list[Any] = []
        for value in self._in_order(values):
            if type(value) is tuple:
                flat += value
            else:
                flat.append(value)
        return self.fixed.pack(*flat)


def arguments_for(function: Function) -> Arguments:
    return _with_slots(max(len(function.extra_bytes), 1))  # C++ has no empty arrays


_with_slots = cache(Arguments)


@lru_cache(maxsize=4096)
def divisor(value: int) -> tuple[int, int, int]:
    """The fields of a Divisor."""
    shift = 31 + max(value - 1, 0).bit_length()
    return value, ceil_div(1 << shift, max(value, 1)), shift
