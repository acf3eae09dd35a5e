"""Layers that merge a list of tensors into one."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from modelviz.graphlib import ops
from modelviz.graphlib.frontends.keras.rules.base import LAYERS, LayerCheck, reads
from modelviz.graphlib.frontends.keras.rules.option_types import Flag, Integer, Integers, spell_axes
from modelviz.graphlib.shapes.tensor import Tensor


def _has_two(c: LayerCheck, inputs: Sequence[Tensor]) -> bool:
    if len(inputs) != 2:
        c.error("input-count", f"{c.layer.kind} takes a list of 2 tensors, got {len(inputs)}")
    return len(inputs) == 2


@reads(LAYERS, "Add= Subtract= Multiply= Maximum=max Minimum=min")
@reads(LAYERS, "CustomScaleLayer=add", lowers=False)
def merge(c: LayerCheck, inputs: Sequence[Tensor]) -> Tensor:
    """The batch axes meet each other, and the rest broadcast, whatever the ranks."""
    if c.ours is ops.Subtract:
        _has_two(c, inputs)
    if any(x.rank is None for x in inputs):
        inputs = [x._replace(dims=Tensor().dims) for x in inputs]
    rank, aligned = max(len(x.dims) for x in inputs), []
    for x in inputs:
        while x.rank and x.rank < rank:
            x = c.apply(ops.NewAxis(1), x)
        aligned.append(c.cast(x))
    channel = 1 if c.channels_first(None) and rank > 1 else -1
    c.advice["broadcast"] = (
        "give both branches the same filters or units, or project one with a Dense or a 1×1 convolution"
        if len({x.dims[channel].size for x in aligned if x.rank} - {1}) > 1
        else 'give both branches the same strides and padding="same", or crop or pad one of them'
    )
    y = reduce(lambda a, b: c.apply((c.ours or ops.Add)(), a, b), aligned)
    return c.output(None, y.dtype) if c.size_guessed and len({x.rank for x in inputs}) > 1 else y


@reads(LAYERS, "Average", family="arithmetic")
def average(c: LayerCheck, inputs: Sequence[Tensor]) -> Tensor:
    return c.apply(ops.Divide(), merge(c, [c.floated(x) for x in inputs]), len(inputs))


@reads(LAYERS, "Concatenate=", shows=lambda layer: "" if layer.axis == -1 else f"axis={layer.axis}")
def concatenate(c: LayerCheck, inputs: Sequence[Tensor], *, axis: Integer = -1) -> Tensor:
    return c.apply(ops.Concatenate(axis), *map(c.cast, inputs))


@reads(LAYERS, "Dot=", shows=lambda layer: f"axes={spell_axes(layer.axes)}")
def dot(c: LayerCheck, inputs: Sequence[Tensor], *, axes: Integers, normalize: Flag = False) -> Tensor:
    if len(axes) not in (1, 2):
        c.error("option-length", f"axes must be one axis or two, got {spell_axes(axes)}")
    elif _has_two(c, inputs) and all(c.rank(x, 2) for x in inputs):
        a, b = map(c.cast, inputs)
        i, j = c.axis(a, axes[0], "axes"), c.axis(b, axes[-1], "axes")
        if i and j:
            if normalize:
                a, b = c.apply(ops.Normalize(i), a), c.apply(ops.Normalize(j), b)
            c.advice["size-mismatch"] = "choose axes of equal size"
            y = c.apply(ops.Dot([i], [j], [0], [0]), a, b)
            return c.apply(ops.NewAxis(1), y) if y.rank == 1 else y
        if 0 in (i, j):
            c.error("axis", "axes can't name the batch axis")
    return c.output(None, c.policy.promote([*map(c.cast, inputs)]))
