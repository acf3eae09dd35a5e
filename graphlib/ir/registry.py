"""Every op that a model can name, by that name."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

OPS: dict[str, type[Any]] = {}
"""`ops/__init__.py` fills it with the classes in its `__all__`."""


def register(classes: Iterable[type[Any]]) -> None:
    OPS.update((cls.kind, cls) for cls in classes)


RESERVED = frozenset(
    """
    abs acos acosh activation adaptive_avg_pool adaptive_lp_pool adaptive_max_pool add all alpha_dropout any
    argmax argmin argsort as_type asin asinh atan atan2 atanh attention avg_pool batch_norm bias bidirectional
    bilinear bitcast bitwise_and bitwise_not bitwise_or bitwise_xor blur_pool broadcast cbrt ceil celu clip
    concatenate cond conjugate constant container conv conv_lstm conv_transpose cos cosh count_leading_zeros
    cross_entropy cumulative_max cumulative_min cumulative_product cumulative_sum custom custom_grad dense
    depthwise_conv diff divide dot dropout einsum elu embedding equal erf erf_inv erfc exp expm1
    feature_alpha_dropout fft fft2 flatten floor gather gelu global_avg_pool global_lp_pool global_max_pool
    greater greater_equal group_norm gru hard_sigmoid hard_silu hard_tanh ifft ifft2 imag indexed_add
    indexed_put instance_norm iota irfft is_infinity is_nan layer_norm leaky_relu left_shift less less_equal
    linear log log10 log1p log2 log_sigmoid log_softmax log_sumexp logical_and logical_not logical_or
    logical_xor logsumexp lp_pool lstm mask matmul max max_pool mean mean_squared_error median min mish mode
    multiply negate new_axis not_equal one_hot optional or_else outer pad param phase population_count pow
    product put_slice quotient real rearrange reduce_max reduce_min relu relu6 remainder rename reshape resize
    reverse rfft right_shift rms_norm round rsqrt scaled_dot_product_attention select selu separable_conv2d
    separable_conv3d sigmoid sign silu sin sinh slice slice_along_axis softmax softplus softsign sort
    spatial_dropout split sqrt squeeze stack stack_columns standard_deviation stop_grad subtract sum take
    take_along_axis tan tanh tile top_k transpose tril triu upsample variance window_max window_mean
    window_min window_product window_sum
    """.split()  # noqa: SIM905
)
"""The reserved words of the model file's version 1. This set never changes.

Any other op gives way to a file's own var or block of that name, so adding an op can't change what a file means.
"""
