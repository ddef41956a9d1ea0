"""What gemm.pack gives."""

from dataclasses import dataclass
from typing import NoReturn

from gemm.runtime.framework import Array


@dataclass(frozen=True, eq=False)
class Packed:
    """Stands for b in `gemm.matmul`. Of its fields, `shape` and `nbytes` are for users."""

    values: Array  # the float32 copy, at the start of the one allocation
    offset: int  # bytes from there to what a kernel family prepared, or 0 where none did
    shape: tuple[int, ...]
    nbytes: int
    from_host: bool = False  # then it may meet host arrays, though it is on a GPU

    def __deepcopy__(self, memo: object) -> "Packed":
        return self  # it never changes, and a copy of the values alone would lose what lies behind them

    def __reduce__(self) -> NoReturn:
        raise TypeError("a packed operand cannot be saved: save the array, and pack it after loading")

    def __repr__(self) -> str:
        return f"Packed(shape={self.shape}, nbytes={self.nbytes})"
