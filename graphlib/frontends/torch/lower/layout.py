"""Lowerings of the calls that move axes, join tensors, or make new ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from modelviz.graphlib import ops
from modelviz.graphlib.frontends.torch.lower.table import (
    Array,
    Result,
    listed,
    lowers,
    repeated,
    shaped,
    sizes_from,
    step,
)
from modelviz.graphlib.frontends.torch.tensors import CASTS, names
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.ir.lowering import Step
from modelviz.graphlib.shapes import signs, sizes
from modelviz.graphlib.shapes.sizes import Size


@lowers(CASTS | names("to cuda cpu xpu pin_memory type contiguous clone as_tensor tensor"))
def copy(call: Invocation) -> Result | None:
    x = call.get(0, "data")
    if not isinstance(x, Array) or not call.outputs:
        return None
    dtype = call.outputs[0].dtype
    return x if dtype == x.dtype else step(ops.AsType, x, dtype=dtype)


def _reshape(x: Array, shape: Sequence[Size]) -> Step:
    return step(ops.Reshape, x, shape=tuple(shape))


@lowers("view reshape")
def reshape(call: Invocation) -> Result | None:
    shape = sizes_from(call, 1, "shape", "size")
    return (
        None
        if any(isinstance(size, torch.dtype) for size in shape)
        else _reshape(call.get(0, "input"), shape)
    )


@lowers("view_as reshape_as")
def reshape_as(call: Invocation) -> Result:
    return _reshape(call.args[0], call.get(1, "other").shape)


@lowers("flatten ravel")
def flatten(call: Invocation) -> Result:
    x = call.get(0, "input")
    axes = range(x.rank)
    if not axes:
        return _reshape(x, [1])
    start, stop = axes[call.get(1, "start_dim", default=0)], axes[call.get(2, "end_dim", default=-1)] + 1
    if (start, stop) == (1, x.rank):
        return step(ops.Flatten, x)
    return step(ops.Flatten, x, axes=tuple(axes[start:stop]))


@lowers("unflatten")
def unflatten(call: Invocation) -> Result:
    x = call.get(0, "input")
    axis = call.get(1, "dim") % x.rank
    return _reshape(x, [*x.shape[:axis], *call.get(2, "sizes"), *x.shape[axis + 1 :]])


@lowers("permute")
def permute(call: Invocation) -> Result:
    return step(ops.Transpose, call.get(0, "input"), axes=tuple(sizes_from(call, 1, "dims")))


@lowers("transpose swapaxes swapdims mT")
def transpose(call: Invocation) -> Result:
    x: Array = call.get(0, "input")
    if not x.rank:
        return x
    a, b = (-2, -1) if call.name == "mT" else (call.get(1, "dim0", "axis0"), call.get(2, "dim1", "axis1"))
    order = list(range(x.rank))
    order[a], order[b] = order[b], order[a]
    return step(ops.Transpose, x, axes=tuple(order))


@lowers("t T")
def reverse_axes(call: Invocation) -> Result:
    return step(ops.Transpose, call.get(0, "input"))


@lowers("movedim moveaxis")
def move_axes(call: Invocation) -> Result:
    x = call.get(0, "input")
    sources, places = (
        [axis % x.rank for axis in listed(call.get(at, name))]
        for at, name in ((1, "source"), (2, "destination"))
    )
    order = [axis for axis in range(x.rank) if axis not in sources]
    for place, source in sorted(zip(places, sources)):
        order.insert(place, source)
    return step(ops.Transpose, x, axes=tuple(order))


@lowers("unsqueeze")
def unsqueeze(call: Invocation) -> Result:
    return step(ops.NewAxis, call.get(0, "input"), axis=call.get(1, "dim", "axis"))


@lowers("squeeze")
def squeeze(call: Invocation) -> Result:
    x: Array = call.get(0, "input")
    given = sizes_from(call, 1, "dim", "axis")
    if not x.rank:
        return x
    ones = tuple(axis for axis in (range(x.rank) if given == [None] else given) if x.shape[axis] == 1)
    return step(ops.Squeeze, x, axes=ones) if ones else x


@lowers("expand broadcast_to expand_as")
def expand(call: Invocation) -> Result:
    x = call.get(0, "input")
    shape = call.get(1, "other").shape if call.name == "expand_as" else sizes_from(call, 1, "size")
    shape = [x.shape[at - len(shape)] if size == -1 else size for at, size in enumerate(shape)]
    return step(ops.Broadcast, x, shape=tuple(shape))


@lowers("repeat tile")
def tile(call: Invocation) -> Result:
    return step(ops.Tile, call.get(0, "input"), repetitions=tuple(sizes_from(call, 1, "repeats", "dims")))


@lowers("repeat_interleave")
def repeat_each(call: Invocation) -> Result | None:
    x, times, axis = call.get(0, "input"), call.get(1, "repeats"), call.get(2, "dim")
    if times is None or isinstance(times, Array):
        return None
    if axis is None:
        return shaped(x, [sizes.product(x.shape) * times], [None])
    return repeated(x, times, axis)


@lowers("cat concat concatenate")
def concatenate(call: Invocation) -> Result:
    given: list[Array] = call.get(0, "tensors")
    parts = [x for x in given if x.shape != (0,)] or given[:1]
    axis = call.get(1, "dim", "axis", default=0)
    return step(ops.Concatenate, *parts, axis=axis) if len(parts) > 1 else parts[0]


@lowers("stack")
def stack(call: Invocation) -> Result:
    return step(ops.Stack, *call.get(0, "tensors"), axis=call.get(1, "dim", "axis", default=0))


@lowers("flip")
def flip(call: Invocation) -> Result:
    return step(ops.Reverse, call.get(0, "input"), axes=tuple(sizes_from(call, 1, "dims")))


@lowers("roll")
def roll(call: Invocation) -> Result:
    shifts, axes = tuple(listed(call.get(1, "shifts"))), call.get(2, "dims")
    return step(
        ops.Roll, call.get(0, "input"), shift=shifts, axes=None if axes is None else tuple(listed(axes))
    )


@lowers("tril triu")
def triangle(call: Invocation) -> Result:
    kind = ops.Tril if call.stem == "tril" else ops.Triu
    return step(kind, call.get(0, "input"), k=call.get(1, "diagonal", default=0))


@lowers("view_as_real")
def view_as_real(call: Invocation) -> Result:
    return shaped(call.args[0], [*call.args[0].shape, 2])


@lowers("view_as_complex")
def view_as_complex(call: Invocation) -> Result:
    return shaped(call.args[0], call.args[0].shape[:-1])


@lowers("meshgrid")
def meshgrid(call: Invocation) -> list[Step]:
    lines = sizes_from(call, 0)
    shape = [sizes.product(line.shape) for line in lines]
    if call.kwargs.get("indexing") == "xy":
        shape[:2] = shape[1::-1]
    return [shaped(line, shape, [None] * len(shape)) for line in lines]


_FILLS: dict[str, float | None] = {
    "zeros": 0,
    "ones": 1,
    "empty": None,
    "full": None,
    "rand": None,
    "randn": None,
}


@lowers([name for fill in _FILLS for name in (fill, f"new_{fill}", f"{fill}_like")])
def filled(call: Invocation) -> Result:
    fill, first = call.name.removeprefix("new_").removesuffix("_like"), int(call.name.startswith("new_"))
    shape: Any
    if call.name.endswith("_like"):
        shape = call.get(0, "input").shape
    else:
        shape = call.get(first, "size") if fill == "full" else sizes_from(call, first, "size")
    options = {"shape": tuple(shape), "dtype": call.outputs[0].dtype if call.outputs else "f32"}
    if fill.startswith("rand"):
        return step(ops.RandomNormal if fill == "randn" else ops.RandomUniform, **options)
    value = call.get(first + 1, "fill_value") if fill == "full" else _FILLS[fill]
    return step(ops.Constant, value=value if isinstance(value, int | float) else None, **options)


@lowers("arange")
def count(call: Invocation) -> Result | None:
    bounds = [*call.args, *(call.kwargs[key] for key in ("start", "end") if key in call.kwargs)]
    start, stop = (0, bounds[0]) if len(bounds) == 1 else bounds[:2]
    stride = call.get(2, "step", default=1)
    start, stop, stride = (
        int(n) if isinstance(n, float) and n.is_integer() else n for n in (start, stop, stride)
    )
    if any(isinstance(number, float | Array) for number in (start, stop, stride)):
        return None
    sign = -1 if isinstance(stride, int) and stride < 0 else 1
    length = sizes.ceil_divide(signs.clipped(sign * (stop - start)), sign * stride)
    numbers = step(ops.Iota, shape=(length,), dtype=call.outputs[0].dtype if call.outputs else None)
    numbers = numbers if stride == 1 else step(ops.Multiply, numbers, stride)
    return numbers if start == 0 else step(ops.Add, numbers, start)


@lowers("linspace")
def spaced(call: Invocation) -> Result:
    return step(ops.Constant, shape=(call.get(2, "steps"),))


@lowers("eye")
def eye(call: Invocation) -> Result:
    rows = call.get(0, "n")
    return step(ops.Constant, shape=(rows, call.get(1, "m", default=rows)))
