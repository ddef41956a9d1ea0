"""How each generation's tensor cores add, in NumPy. The contract is proved and tested on these models."""

from typing import NamedTuple

import numpy as np

DEPTH = 16  # the k of one instruction
LEAST_EXPONENTS = {"float16": -14, "bfloat16": -126, "float32": -126}  # a subnormal value is aligned as if it had this


class Adder(NamedTuple):
    """It aligns a block of products and the sum so far to the largest, cuts each, adds them, and cuts the sum."""

    block: int  # products
    kept: int  # bits after the largest one's point

    def add(self, total: np.ndarray, x: np.ndarray, y: np.ndarray, dtype: str) -> np.ndarray:
        """The total and the products along the last axis. All are float64, and x and y hold values of that dtype."""
        products, exponents = x * y, _exponent(x, dtype) + _exponent(y, dtype)
        for start in range(0, products.shape[-1], self.block):
            block = np.s_[..., start : start + self.block]
            last = np.maximum(exponents[block].max(-1), _exponent(total, "float32")) - self.kept
            total = _cut(products[block], last[..., None]).sum(-1) + _cut(total, last)
            total = _cut(total, _exponent(total, "float32") - 23)
        return total


ADDERS = {"Ampere": Adder(8, 24), "Hopper": Adder(16, 25)}  # Ada adds as Ampere does, and Blackwell as Hopper


def _exponent(x: np.ndarray, dtype: str) -> np.ndarray:
    return np.where(x == 0, -2000, np.maximum(np.frexp(x)[1] - 1, LEAST_EXPONENTS[dtype]))


def _cut(x: np.ndarray, last: np.ndarray) -> np.ndarray:
    unit = 2.0 ** np.maximum(last, -1000)
    return np.asarray(np.trunc(x / unit) * unit)
