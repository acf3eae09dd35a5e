"""Rules for the layers with weights or windows."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import nn

from modelviz.graphlib.frontends.torch.faults.rules.common import (
    adapter,
    doubted,
    merged,
    other_dtype,
    other_width,
    setting,
)
from modelviz.graphlib.frontends.torch.tensors import blank
from modelviz.graphlib.frontends.torch.trace.axis_lineage import (
    CONV,
    POOL,
    is_ceil,
    slid,
    weight_axis,
    windows_of,
)
from modelviz.graphlib.frontends.torch.trace.data import Axis, Finding, Value
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.rules.windows import Window, places_for
from modelviz.graphlib.shapes import dtypes

_SPATIAL = {1: "length", 2: "height, width", 3: "depth, height, width"}


def linear(call: Invocation) -> Finding | None:
    x, weight = call.get(0, "input"), call.get(1, "weight")
    units, wanted = (weight_axis(size, None) for size in weight.shape)
    got, stand_in = x.axes[-1], [*x.axes[:-1], units]
    if got.size == wanted.size:
        return other_dtype(x, weight, stand_in)
    message = f"the last axis must be {wanted.size} (in_features), but it is {got} in {x}"
    found = Finding("size-mismatch", message, None, (got, wanted), stand_in=stand_in)
    elsewhere = [at for at in range(1, x.rank - 1) if x.shape[at] == wanted.size]
    if x.rank > 2 and merged(x.axes[1:]).size == wanted.size:
        flatten = adapter(call, x, "flatten it first", "flatten", 1)
        found = found._replace(changes=[flatten], stand_in=[x.axes[0], units])
    elif elsewhere:
        move = adapter(
            call, x, f"axis {elsewhere[-1]} has that size: move it last", "movedim", elsewhere[-1], -1
        )
        found = found._replace(
            changes=[move], stand_in=[x.axes[0], *doubted(x.axes[1:-1]), units], rank_guessed=True
        )
    elif x.rank > 3:
        help = "a linear layer reads only the last axis; to read them all, use .flatten(1) first"
        return found._replace(help=help, rank_guessed=True)
    return other_width(found, call, "in_features")


def embedding(call: Invocation) -> Finding | None:
    ids, table = call.get(0, "input"), call.get(1, "weight")
    stand_in = [*ids.axes, weight_axis(table.shape[1], None)]
    if ids.dtype not in ("i64", "i32"):
        message = f"indices must be i64 or i32, got {ids}"
        return Finding("index-dtype", message, "convert them with .long()", dtype_of=ids, stand_in=stand_in)
    if ids.known is not None and ids.known.numel() and (top := int(ids.known.max())) >= table.shape[0]:
        message = f"the table has {table.shape[0]} rows, but the indices go up to {top}"
        changes = setting(call.module, "num_embeddings", top + 1)
        return Finding("index-range", message, stand_in=stand_in, changes=changes)
    return None


def conv(call: Invocation) -> Finding | None:
    x, weight = call.get(0, "input"), call.get(1, "weight")
    match = CONV.fullmatch(call.name)
    assert match
    count, groups, is_transposed = int(match[2]), call.get(6, "groups", default=1), bool(match[1])
    wanted = weight_axis(weight.shape[0] if is_transposed else weight.shape[1] * groups, None)
    filters = weight_axis(weight.shape[1] * groups if is_transposed else weight.shape[0], None)
    if x.rank not in (count + 1, count + 2):
        return _wrong_rank(x, count, filters)
    batch, got, spatial = x.axes[: -count - 1], x.axes[-count - 1], x.axes[-count:]
    vague = [*batch, filters, *doubted(spatial)]
    too_small = _too_small(call, x, vague)
    stand_in = vague if too_small else [*batch, filters, *_spatial(call, x, count)]
    if got.size == wanted.size:
        return too_small or other_dtype(x, weight, stand_in)
    message = f"the input must have {wanted.size} channels (in_channels), but {x} has {got}"
    found = Finding("size-mismatch", message, None, (got, wanted), stand_in=stand_in)
    if not batch:
        message += f"; with {x.rank} axes, it is read as [channels, {_SPATIAL[count]}]"
        changes = [adapter(call, x, "add the channel axis", "unsqueeze", 1)] if wanted.size == 1 else []
        stand_in = [got, filters, *doubted(spatial)]
        return found._replace(message=message, changes=changes, stand_in=stand_in, rank_guessed=True)
    if spatial[-1].size == wanted.size:
        why, order = "the channels seem to come last: move them", (0, count + 1, *range(1, count + 1))
        is_plain = count == 1 or wanted.size <= 4 or spatial[0].size != wanted.size
        changes = [adapter(call, x, why, "permute", *order)] if is_plain else []
        found = found._replace(changes=changes, stand_in=vague)
    return other_width(found, call, "in_channels")


def pool(call: Invocation) -> Finding | None:
    x, count = call.get(0, "input"), len(windows_of(call))
    if x.rank not in (count + 1, count + 2):
        return _wrong_rank(x, count, None)
    return _too_small(call, x, [*x.axes[:-count], *(Axis(1, doubtful=True) for _ in range(count))])


def _wrong_rank(x: Value, count: int, filters: Axis | None) -> Finding:
    message = f"the input must be [batch, channels, {_SPATIAL[count]}], got {x}"
    spatial = (Axis(64, doubtful=True) for _ in range(count))
    stand_in = [*doubted(x.axes[:1]), filters, *spatial] if filters else None
    return Finding("rank", message, rank_of=x, stand_in=stand_in)


def _too_small(call: Invocation, x: Value, stand_in: list[Axis]) -> Finding | None:
    windows = windows_of(call)
    for axis, window in zip(x.axes[x.rank - len(windows) :], windows):
        if places_for(window, axis.size, is_ceil(call)) is None:
            padding = 0 if isinstance(window.padding, str) else window.padding[0] + window.padding[1]
            padded = f", {axis.size + padding} when padded" if padding else ""
            message = f"a window of {window.extent} doesn't fit an axis of {axis}{padded} in {x}"
            other = "pool less before it" if POOL.fullmatch(call.name) else "pad more"
            help = f"use a smaller kernel_size, {other}, or give a larger input"
            return Finding("window", message, help, (axis,), stand_in=stand_in)
    return None


def _spatial(call: Invocation, x: Value, count: int) -> list[Axis]:
    """The spatial axes that a convolution would give, if its input had the channels that it wants."""
    weight = call.get(1, "weight")
    channels = (
        weight.shape[0] if "transpose" in call.name else weight.shape[1] * call.get(6, "groups", default=1)
    )
    fitting = [1, channels, *x.shape[-count:]]
    try:
        result = call.run(lambda value: blank(fitting if value is x else value.shape, torch.float32))
    except RuntimeError:
        return doubted(x.axes[-count:])
    windows: Sequence[Window | None] = [*windows_of(call)] or [None] * count
    return [slid(*each, None) for each in zip(x.axes[-count:], result.shape[2:], windows)]


def channel_norm(call: Invocation) -> Finding | None:
    x, *arrays = call.values
    got = x.axes[1]
    if arrays and got.size != arrays[0].shape[0]:
        wanted = weight_axis(arrays[0].shape[0], None)
        option = "num_channels" if call.name == "group_norm" else "num_features"
        message = f"axis 1 must be {wanted.size} ({option}), but it is {got} in {x}"
        found = Finding("size-mismatch", message, None, (got, wanted), stand_in=x.axes)
        if x.rank == 3 and x.shape[2] == wanted.size:
            return found._replace(
                help="the features seem to come last: use .transpose(1, 2) before and after it"
            )
        return other_width(found, call, option)
    is_training = call.name == "batch_norm" and call.get(5, "training")
    if is_training and x.meta.numel() == got.size:
        message = f"in training, each channel needs more than one value, but the input is {x}"
        help = "use a larger batch, or put the model in .eval() mode"
        return Finding("size-mismatch", message, help, x.axes[:1], stand_in=x.axes)
    return _norm_dtype(x, arrays)


def layer_norm(call: Invocation) -> Finding | None:
    x, *arrays = call.values
    shape = list(call.get(1, "normalized_shape"))
    for got, size in zip(x.axes[::-1], shape[::-1]):
        if got.size != size:
            tail = list(x.axes[-len(shape) :])
            message = f"the input must end in {shape} (normalized_shape), got {x}"
            found = Finding("size-mismatch", message, None, (got, weight_axis(size, None)), stand_in=x.axes)
            if len(shape) == 1 and size in x.shape[1:-1]:
                at = x.shape.index(size, 1)
                why = f"axis {at} has that size: move it last"
                found = found._replace(changes=[adapter(call, x, why, "movedim", at, -1)])
            return other_width(found, call, "normalized_shape", tail if len(tail) > 1 else got)
    return None if call.name == "rms_norm" else _norm_dtype(x, arrays)


def _norm_dtype(x: Value, arrays: list[Value]) -> Finding | None:
    """Norms take a half-precision input with f32 weights."""
    return None if x.dtype in dtypes.HALVES or not arrays else other_dtype(x, arrays[0], x.axes)


def wrong_rank_for(module: nn.Module, x: Value) -> Finding | None:
    """The check that batch norms make in Python, before any function is called."""
    layouts: dict[type, tuple[int, ...]] = {
        nn.BatchNorm1d: (2, 3),
        nn.BatchNorm2d: (4,),
        nn.BatchNorm3d: (5,),
    }
    ranks = layouts.get(type(module), (x.rank,))
    if x.rank in ranks:
        return None
    message = f"the input must have {' or '.join(map(str, ranks))} axes, got {x}"
    fitting = next((kind.__name__ for kind, ranks in layouts.items() if x.rank in ranks), None)
    return Finding("rank", message, fitting and f"use nn.{fitting}", rank_of=x, stand_in=x.axes)
