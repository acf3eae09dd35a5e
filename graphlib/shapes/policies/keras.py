"""Keras 3, as observed in 3.16. tests/frontends/keras compares it with the real thing.

A 64-bit dtype stays where an input has one, as on the TensorFlow backend. JAX and PyTorch narrow it.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from modelviz.graphlib.shapes import dtypes
from modelviz.graphlib.shapes.dtypes import BOOL, FLOATS, INTEGERS, REAL, SIGNED, DType
from modelviz.graphlib.shapes.policies import nx, torch
from modelviz.graphlib.shapes.policies.policy import Policy, Rule
from modelviz.graphlib.shapes.tensor import Tensor

NARROWED = {"i64": "i32", "u64": "u32", "f64": "f32", "c128": "c64"}


def _join(a: DType, b: DType) -> DType:
    return "f32" if "u64" in (a, b) and {a, b} & SIGNED else torch.promote_types(a, b)


def _promote(tensors: Sequence[Tensor]) -> DType:
    """`keras.backend.result_type`. A bare number only counts if it is of a higher category."""
    strong = [x.dtype for x in tensors if not x.weak] or [x.dtype for x in tensors]
    result = reduce(_join, strong)
    for x in tensors:
        if x.weak and (result in BOOL or (result in INTEGERS and x.dtype in FLOATS)):
            result = x.dtype if x.dtype != "bool" else result
    return result if result is None or NARROWED.keys() & strong else NARROWED.get(result, result)


def _counted(dtype: str) -> str:
    return "i32" if dtype in BOOL else dtype


def _summed(dtype: str) -> str:
    return {"bool": "i32", "i8": "i32", "i16": "i32", "u8": "u32", "u16": "u32"}.get(dtype, dtype)


RULES = {
    **nx.RULES,
    "accumulate": Rule(gives=_summed),
    "counting": Rule(gives=_counted),
    "truth": Rule(dtypes.ALL, "bool"),
    "ordering": Rule(REAL, "bool"),
    "weights": Rule(mixing="weights"),
    "norm": Rule(mixing="weights"),
    "real-part": Rule(gives=dtypes.real_part),
    **dict.fromkeys(("cumulative_sum", "cumulative_product"), Rule(gives=_counted)),
    **dict.fromkeys(("floor", "ceil", "median"), Rule(REAL, dtypes.as_float)),
    **dict.fromkeys(("real", "imag"), Rule(gives=dtypes.real_part)),
    **dict.fromkeys(("remainder", "clip"), Rule(REAL, _counted)),
    "conjugate": Rule(),
}

KERAS = Policy(
    "keras",
    "last",
    truth="bool",
    index_dtype="i32",
    integer_scalar="i32",
    promote=_promote,
    rules=RULES,
    indices={"embedding": REAL, "one_hot": REAL},
    suggested_index="i32",
    one_hot="f32",
    adaptive_pools_enlarge=True,
    where_broadcasts_all=True,
    take_along_axis_broadcasts=True,
    integer_casts_cut_gradient=True,
    recurrent_biases={"lstm": 4, "gru": 6, "rnn": 1},
    bidirectional_shares=False,
    rounds_towards_zero=False,
    hard_sigmoid=(1 / 6, 0.5),
    same_padding_counts=False,
)
