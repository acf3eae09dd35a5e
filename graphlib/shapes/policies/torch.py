"""PyTorch, as observed in 2.14 on the CPU. tests/ops/test_torch_policy.py compares every line with the real thing."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from modelviz.graphlib.shapes import dtypes
from modelviz.graphlib.shapes.dtypes import (
    BOOL,
    COMPLEX,
    FLOATS,
    HALVES,
    INEXACT,
    INTEGERS,
    NUMBERS,
    REAL,
    DType,
)
from modelviz.graphlib.shapes.policies import nx
from modelviz.graphlib.shapes.policies.policy import Policy, Rule
from modelviz.graphlib.shapes.tensor import Tensor


def promote_types(a: DType, b: DType) -> DType:
    """
    >>> promote_types("f16", "bf16"), promote_types("bool", "i8")
    ('f32', 'i8')
    """
    if "bool" in (a, b):
        return b if a == "bool" else a
    if {a, b} == HALVES:
        return "f32"
    if "c32" in (a, b) and {a, b} & {"bf16", "f32"}:
        return "c64"
    return nx.merge(a, b)


def _category(dtype: str) -> int:
    return (dtype not in BOOL) + (dtype in INEXACT) + (dtype in COMPLEX)


def _outrank(strong: str, weak: str) -> DType:
    """A weaker operand only counts if it is of a higher category."""
    if _category(weak) <= _category(strong):
        return strong
    if weak in COMPLEX and strong in FLOATS:
        return {"f16": "c32", "f64": "c128"}.get(strong, "c64")
    return weak


def _result_type(tensors: Sequence[Tensor], unranked_as: int) -> DType:
    tiers: list[list[DType]] = [[], [], []]  # with axes, without, bare numbers
    for tensor in tensors:
        tiers[2 if tensor.weak else unranked_as if tensor.rank is None else tensor.rank == 0].append(
            tensor.dtype
        )
    result, *weaker = (reduce(promote_types, tier) for tier in tiers if tier)
    for dtype in weaker:
        result = result and dtype and _outrank(result, dtype)
    return result


def _promote(tensors: Sequence[Tensor]) -> DType:
    """`torch.result_type`. It depends on which operands are scalars, so an unknown rank can leave it open."""
    result = _result_type(tensors, 0)
    if all(tensor.rank is not None for tensor in tensors):
        return result
    for index, tensor in enumerate(tensors):
        if tensor.rank is None and len(tensor.dims) == 1:
            as_scalar = [*tensors[:index], tensor._replace(dims=()), *tensors[index + 1 :]]
            if result != _result_type(as_scalar, 0):
                return None
    return result


def _summed(dtype: str) -> str:
    return dtype if dtype in INEXACT else "i64"


def _each(kinds: str, rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(kinds.split(), rule)


_NO_BOOL = NUMBERS - BOOL
_REAL_NO_BOOL = REAL - BOOL
_FULL_FLOATS = FLOATS - HALVES

RULES = {
    **nx.RULES,
    "accumulate": Rule(gives=_summed),
    "truth": Rule(gives="bool"),
    "ordering": Rule(REAL, "bool"),
    "contraction": Rule(_NO_BOOL, mixing="equal"),
    "weights": Rule(mixing="equal"),
    "norm": Rule(FLOATS, mixing="equal-or-half"),
    "recurrent": Rule(mixing="equal"),
    "predicate": Rule(BOOL | {"u8"}),
    "probabilities": Rule(FLOATS),
    "complex": Rule(NUMBERS - HALVES, dtypes.as_complex),
    "rfft": Rule(REAL - HALVES, dtypes.as_complex),
    "irfft": nx.RULES["irfft"]._replace(accepts=NUMBERS - HALVES),
    "subtract": Rule(_NO_BOOL, each=True),
    "bias": Rule(),
    "rms_norm": Rule(INEXACT, mixing="input"),
    "abs": Rule(_NO_BOOL, dtypes.real_part),
    "imag": Rule(COMPLEX, dtypes.real_part),
    "atan2": nx.RULES["real-float"],
    "logsumexp": nx.RULES["float"],
    "sign": Rule(REAL),
    "softsign": Rule(_NO_BOOL, dtypes.as_float),
    "hard_tanh": Rule(_REAL_NO_BOOL - dtypes.UNSIGNED),
    "interpolate": Rule(FLOATS | {"u8"}),
    "lp_pool3d": Rule(_FULL_FLOATS | {"i64", "bool"}, dtypes.as_float),
    "lp_pool": Rule(FLOATS | {"i64", "bool"}, dtypes.as_float),
    "real": nx.RULES["magnitude"],
    "conjugate": Rule(),
    **_each("all any", Rule(gives=lambda dtype: "u8" if dtype == "u8" else "bool")),
    "max_pool1d": Rule(FLOATS),
    "avg_pool": Rule(FLOATS | {"i64"}),
    "avg_pool3d": Rule(_FULL_FLOATS | {"i64"}),
    **_each("negate pow", Rule(_NO_BOOL)),
    **_each("cumulative_sum cumulative_product", Rule(gives=_summed)),
    **_each(
        "relu relu6 median quotient floor ceil round remainder max_pool argmax argmin top_k",
        Rule(_REAL_NO_BOOL),
    ),
    **_each("left_shift right_shift", Rule(INTEGERS)),
    **_each("mean global_avg_pool silu", Rule(INEXACT)),
    **_each("variance standard_deviation vector_norm", Rule(INEXACT, dtypes.real_part)),
    **_each("softmax log_softmax gelu elu celu selu leaky_relu mish softplus log_sigmoid", Rule(FLOATS)),
    **_each("dropout cross_entropy mean_squared_error huber_loss nll_loss glu", Rule(FLOATS)),
    **_each("prelu binary_cross_entropy", Rule(FLOATS, mixing="equal")),
    "square": Rule(gives=lambda dtype: "i64" if dtype == "bool" else dtype),
    "normalize": Rule(INEXACT),
    "logits": Rule(INEXACT),
    "distance": Rule(_NO_BOOL, dtypes.real_part, each=True),
    "kl_divergence": Rule(FLOATS, each=True),
    "cosine_similarity": Rule(FLOATS),
    **_each("hard_sigmoid hard_silu adaptive_avg_pool adaptive_max_pool", Rule(FLOATS)),
    **_each("scaled_dot_product_attention", Rule(FLOATS, mixing="equal")),
}

TORCH = Policy(
    "torch",
    "first",
    truth="bool",
    index_dtype="i64",
    integer_scalar="i64",
    promote=_promote,
    rules=RULES,
    indices={
        **dict.fromkeys(
            ("embedding", "take", "gather", "indexed_add", "indexed_put"), frozenset({"i32", "i64"})
        ),
        **dict.fromkeys(("take_along_axis", "one_hot", "cross_entropy_nd"), frozenset({"i64"})),
        "cross_entropy": frozenset({"i64", "u8"}),
    },
    suggested_index="i64",
    one_hot="i64",
    least_dense_rank=1,
    same_padding_with_strides=False,
    pool_padding_within_half=True,
    adaptive_pools_enlarge=True,
    transposed_fills_stride=False,
    where_broadcasts_all=True,
    take_along_axis_broadcasts=True,
    squeeze_skips_larger=True,
    scalars_have_an_axis=True,
    integer_casts_cut_gradient=True,
    instance_norm_has_weights=False,
    recurrent_biases={"lstm": 8, "gru": 6, "rnn": 2},
    bidirectional_shares=False,
    rounds_towards_zero=False,
    hard_sigmoid=(1 / 6, 0.5),
    median_averages=False,
    resizes_as_pytorch=True,
    other_meanings={"gather": "take_along_axis"},
)
