"""Where a meta kernel is skipped, it would have given the same tensor."""

from itertools import product

import pytest

from support import need_module

torch = need_module("torch")

from modelviz.graphlib.frontends.torch.tensors import dtype_name, mapped, tensors_in  # noqa: E402
from modelviz.graphlib.frontends.torch.trace.data import Axis, Value  # noqa: E402
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation  # noqa: E402
from modelviz.graphlib.frontends.torch.trace.quick import plain_shape  # noqa: E402

F = torch.nn.functional


def meta(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def linear_calls():
    inputs = meta(8), meta(3, 8), meta(3, 1, 8), meta(0, 8), meta(5, 3, 8).transpose(0, 1), meta(3, 7)
    weights = meta(4, 8), meta(8, 4).T, meta(8), meta(2, 4, 8), meta(4, 8, dtype=torch.float16)
    for x, weight, bias in product(inputs, weights, [(), (None,), (meta(4),), (meta(5),), (2.0,)]):
        yield (x, weight, *bias), {}


def attention_calls():
    parts = meta(2, 3, 5, 8), meta(2, 7, 3, 8).transpose(1, 2), meta(2, 3, 5, 4), meta(2, 4, 5, 8), meta(5, 8)
    yield from ((args, {}) for args in product(parts, repeat=3))
    for options in (
        {"is_causal": True, "attn_mask": None, "scale": None},
        {"dropout_p": 0.1, "scale": 0.5},
        {"dropout_p": 2.0},
        {"is_causal": "yes"},
        {"attn_mask": meta(9, 9)},
    ):
        yield (parts[0], parts[1], parts[1]), options


@pytest.mark.parametrize(
    "function, calls", [(F.linear, linear_calls), (F.scaled_dot_product_attention, attention_calls)]
)
def test_a_plain_shape_is_what_the_meta_kernel_gives(function, calls):
    settled = 0
    for args, kwargs in calls():
        values = {
            x: Value(x, dtype_name(x.dtype), tuple(map(Axis, x.shape))) for x in tensors_in((args, kwargs))
        }
        given = list(map(values.get, tensors_in((args, kwargs))))
        call = Invocation(function, function.__name__, *mapped((args, kwargs), values.get), given)
        if (shape := plain_shape(call)) is not None:
            result = function(*args, **kwargs)
            assert (result.shape, result.stride(), result.dtype) == (
                shape,
                meta(*shape).stride(),
                args[0].dtype,
            )
            settled += 1
    assert settled >= 6
