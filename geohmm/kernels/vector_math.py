"""Elementary functions of vectors, to float32 accuracy, and the block transpose."""

from typing import Any

import numpy as np

from geohmm.kernels.jit import helper
from geohmm.kernels.lanes import BLOCK, WIDTH, binary_exponent, power_of_two, transpose_block, where

LN2 = float(np.log(2))
ROUNDER = 1.5 * 2**23  # adding this to a float32 drops its fraction


@helper
def at_least(value: Any, floor: Any) -> Any:
    """NaN stays NaN, here and in the functions below."""
    return where(value < floor, floor, value)


@helper
def at_most(value: Any, ceiling: Any) -> Any:
    return where(value > ceiling, ceiling, value)


@helper
def exp(x: Any) -> Any:
    """For x from -87 to 88."""
    whole = x * (1 / LN2) + ROUNDER - ROUNDER
    r = x - whole * LN2
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return series * power_of_two(where(whole == whole, whole, 0))


@helper
def log(x: Any) -> Any:
    """For x from 1e-37 to 1e37, by the series of artanh."""
    whole = binary_exponent(x * 2**0.5)
    mantissa = x * power_of_two(0 - whole)
    r = (mantissa - 1) / (mantissa + 1)
    square = r * r
    return whole * LN2 + r * (2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7))))


@helper
def transpose(
    source: np.ndarray, start: int, step: int, target: np.ndarray, target_start: int, target_step: int
) -> None:
    """Transpose 32 x 32 floats; the arguments are those of `transpose_block`."""
    for block in range((WIDTH // BLOCK) ** 2):
        i, j = block // (WIDTH // BLOCK) * BLOCK, block % (WIDTH // BLOCK) * BLOCK
        transpose_block(
            source, start + i * step + j, step, target, target_start + j * target_step + i, target_step
        )
