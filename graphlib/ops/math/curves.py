"""Functions of one number that `math` lacks, or refuses at infinity. They give the ranges of ops."""

from __future__ import annotations

import math
from collections.abc import Callable
from math import inf

_LARGEST_EXPONENT = 709
"""`math.exp` overflows above it."""


def exp(x: float) -> float:
    return inf if x > _LARGEST_EXPONENT else math.exp(x)


def log(x: float) -> float:
    return math.log(x) if x > 0 else -inf


def sigmoid(x: float) -> float:
    return 1 / (1 + exp(-x))


def softplus(x: float) -> float:
    return max(x, 0) + math.log1p(exp(-abs(x)))


def power(x: float, exponent: float) -> float:
    """For an `x` that is not negative."""
    return exp(exponent * log(x)) if exponent and x != 1 else 1


def elu(x: float, alpha: float) -> float:
    return x if x > 0 else alpha * math.expm1(x)


def if_finite(function: Callable[[float], float]) -> Callable[[float], float]:
    """`function`, made to give an infinity back as it is."""
    return lambda x: function(x) if math.isfinite(x) else x
