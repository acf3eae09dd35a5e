"""How many multiply-adds a call takes."""

from __future__ import annotations

from collections.abc import Sequence

from modelviz.graphlib.frontends.torch.lower.table import Array
from modelviz.graphlib.frontends.torch.tensors import leaves
from modelviz.graphlib.frontends.torch.trace.axis_lineage import CONV, PRODUCTS
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.shapes.sizes import Size, product

_OTHERS = (
    "linear",
    "grouped_mm",
    "scaled_dot_product_attention",
    "multi_head_attention_forward",
    "recurrent_layer",
)


def multiplies(call: Invocation) -> bool:
    is_costly = call.name in _OTHERS or call.name in PRODUCTS or CONV.fullmatch(call.name)
    return bool(is_costly and call.outputs and not call.has_failed)


def multiply_adds(call: Invocation, output: Sequence[Size]) -> Size:
    """For a call that `multiplies`, with an `Array` for each tensor."""
    name = call.name
    shapes = [item.shape for item in leaves((call.args, call.kwargs)) if isinstance(item, Array)]
    if conv := CONV.fullmatch(name):
        return product(shapes[0] if conv[1] else output) * product(shapes[1][1:])
    if name in PRODUCTS:
        return product(output) * shapes[-2][-1]
    if name == "scaled_dot_product_attention":
        query, key, value = shapes[:3]
        return product(query[:-1]) * key[-2] * (query[-1] + value[-1])
    if name == "multi_head_attention_forward":
        query, key = shapes[:2]
        return 2 * (product(query) + product(key)) * query[-1] + 2 * product(query) * key[0]
    if name == "recurrent_layer":
        weights: int = sum(weight.numel() for weight in call.module.parameters() if weight.dim() == 2)
        return weights * product(shapes[0][:-1])
    return product(output) * shapes[0][-1]
