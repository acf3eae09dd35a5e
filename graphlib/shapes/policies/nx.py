"""Nx and Axon, as observed in Nx 0.13.1 and Axon 0.8.1."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from modelviz.graphlib.shapes import dtypes
from modelviz.graphlib.shapes.dtypes import (
    BITS,
    BOOL,
    COMPLEX,
    FLOATS,
    INTEGERS,
    REAL,
    SIGNED,
    UNSIGNED,
    DType,
)
from modelviz.graphlib.shapes.policies.policy import Policy, Rule
from modelviz.graphlib.shapes.tensor import Tensor


def merge(a: DType, b: DType) -> DType:
    """`Nx.Type.merge`. Nx has no bool, so one counts as u8.

    >>> merge("i64", "f16"), merge("u32", "i8"), merge("f64", "c64")
    ('f16', 'i64', 'c128')
    """
    if a is None or b is None or a == b:
        return a if a == b else None
    if a not in BITS or b not in BITS:
        return None
    low, high = sorted(("u8" if dtype == "bool" else dtype for dtype in (a, b)), key=_order)
    if high in COMPLEX and low == "f64":
        return "c128"
    if high in SIGNED and low in UNSIGNED:
        return f"i{min(64, max(BITS[high], 2 * BITS[low]))}"
    return high


def _order(dtype: str) -> tuple[int, int, bool]:
    kind = next(rank for rank, kind in enumerate((UNSIGNED, SIGNED, FLOATS, COMPLEX)) if dtype in kind)
    return kind, BITS[dtype], dtype != "bf16"


def _promote(tensors: Sequence[Tensor]) -> DType:
    return reduce(merge, (tensor.dtype for tensor in tensors))


def _accumulated(dtype: str) -> str:
    if dtype in INTEGERS | BOOL:
        return f"{'i' if dtype in SIGNED else 'u'}{max(32, BITS[dtype])}"
    return dtype


RULES = {
    "same": Rule(dtypes.ALL),
    "number": Rule(),
    "real-number": Rule(REAL),
    "float": Rule(gives=dtypes.as_float),
    "real-float": Rule(REAL, dtypes.as_float),
    "integer": Rule(INTEGERS | BOOL),
    "accumulate": Rule(gives=_accumulated),
    "truth": Rule(gives="u8"),
    "ordering": Rule(REAL, "u8"),
    "contraction": Rule(),
    "weights": Rule(),
    "norm": Rule(),
    "recurrent": Rule(mixing="weights"),
    "magnitude": Rule(gives=dtypes.real_part),
    "distance": Rule(gives=dtypes.real_part),
    "component": Rule(gives=lambda dtype: dtypes.real_part(dtypes.as_float(dtype))),
    "complex": Rule(gives=dtypes.as_complex),
    "predicate": Rule(),
    "probabilities": Rule(REAL),
    "rfft": Rule(REAL, dtypes.as_complex),
    "irfft": Rule(gives=lambda dtype: dtypes.real_part(dtypes.as_complex(dtype))),
}

NX = Policy("nx", "last", truth="u8", index_dtype="i32", integer_scalar="i32", promote=_promote, rules=RULES)
