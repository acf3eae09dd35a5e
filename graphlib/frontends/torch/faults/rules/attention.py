"""Rules for attention."""

from __future__ import annotations

import torch

from modelviz.graphlib.frontends.torch.faults.rules.common import cast_to, other_dtype, other_width
from modelviz.graphlib.frontends.torch.trace.axis_lineage import weight_axis
from modelviz.graphlib.frontends.torch.trace.data import Axis, Finding, Value
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.shapes import dtypes


def multi_head(call: Invocation) -> Finding | None:
    """`nn.MultiheadAttention` has put the sequence axis first by now."""
    query, key, value, width, heads = call.args[:5]
    if query.rank not in (2, 3) or not query.rank == key.rank == value.rank:
        return None
    stand_in = [*query.axes[:-1], weight_axis(width, None)]
    separate = [call.kwargs.get(f"{letter}_proj_weight") for letter in "qkv"]
    inputs = zip(("query", "key", "value"), (query, key, value), separate, ("embed_dim", "kdim", "vdim"))
    for what, x, weight, option in inputs:
        wanted = weight_axis(weight.shape[1] if weight else width, None)
        if (got := x.axes[-1]).size != wanted.size:
            option = option if weight or x is not query else "embed_dim"
            message = f"the last axis of the {what} must be {wanted.size} ({option}), but it is {got}"
            clash_of_widths = Finding("size-mismatch", message, None, (got, wanted), stand_in=stand_in)
            return other_width(clash_of_widths, call, option)
        if found := other_dtype(x, weight or call.args[5], stand_in, f"the {what}"):
            return found
    is_batch_first = getattr(call.module, "batch_first", True)
    layout = (
        None
        if is_batch_first
        else "it reads [sequence, batch, features]; if the batch comes first, set batch_first=True"
    )
    pairs = [("the key's length", key.axes[0], "the value's", value.axes[0])]
    if query.rank == 3:
        pairs.append(("the key's batch", key.axes[1], "the query's", query.axes[1]))
    for what, got, whose, wanted in pairs:
        if got.size != wanted.size:
            message = f"{what} is {got}, but {whose} is {wanted}"
            return Finding("size-mismatch", message, layout, (got, wanted), stand_in=stand_in)
    square = [query.axes[0], key.axes[0]]
    stacked = Axis(heads * (query.shape[1] if query.rank == 3 else 1), parents=query.axes[1:-1])
    for name, choices in (
        ("key_padding_mask", [[*query.axes[1:-1], key.axes[0]]]),
        ("attn_mask", [square, [stacked, *square]]),
    ):
        if (mask := call.kwargs.get(name)) is None:
            continue
        shape = next((axes for axes in choices if len(axes) == mask.rank), choices[0])
        if mask.shape != tuple(axis.size for axis in shape):
            clash = next(((a, b) for a, b in zip(mask.axes, shape) if a.size != b.size), ())
            message = f"{name} must be {shape}, got {list(mask.axes)}"
            return Finding("size-mismatch", message, layout, clash, stand_in=stand_in)
    return None


def dot_product(call: Invocation) -> Finding | None:
    query, key, value = (call.get(at, name) for at, name in enumerate(("query", "key", "value")))
    mask: Value | None = call.get(3, "attn_mask")
    stand_in = [*query.axes[:-1], value.axes[-1]]
    for what, got, whose, wanted in (
        ("the key's width", key.axes[-1], "the query's", query.axes[-1]),
        ("the value's length", value.axes[-2], "the key's", key.axes[-2]),
    ):
        if got.size != wanted.size:
            message = f"{what} is {got}, but {whose} is {wanted}"
            return Finding("size-mismatch", message, axes=(got, wanted), stand_in=stand_in)
    scores = [*query.axes[:-1], key.axes[-2]]
    for got, wanted in zip(mask.axes[::-1] if mask else (), scores[::-1]):
        if got.size not in (1, wanted.size) and wanted.size != 1:
            message = f"attn_mask {mask} doesn't broadcast to the scores, {scores}"
            return Finding("broadcast", message, axes=(got, wanted), stand_in=stand_in)
    if torch.is_autocast_enabled("cpu"):
        return None
    for what, x in ("key", key), ("value", value):
        if x.dtype != query.dtype:
            message, help = f"the {what} is {x}, but the query is {query.dtype}", cast_to(query.dtype)
            return Finding(
                "dtype-mismatch", message, f"convert it with {help}", dtype_of=x, stand_in=stand_in
            )
    if mask and mask.dtype not in ("bool", "f32", query.dtype):
        help = cast_to(query.dtype if mask.dtype in dtypes.FLOATS else "bool")
        message = f"attn_mask must be bool or {query.dtype}, got {mask}"
        return Finding("dtype", message, f"convert it with {help}", dtype_of=mask, stand_in=stand_in)
    return None
