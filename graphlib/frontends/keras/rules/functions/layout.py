"""Functions and layers that reshape, repeat and join."""

from __future__ import annotations

from collections.abc import Sequence

from modelviz.graphlib import ops
from modelviz.graphlib.engine.check import LOST
from modelviz.graphlib.frontends.common.steps import swapped, with_new_axes
from modelviz.graphlib.frontends.keras.rules import option_types as kinds
from modelviz.graphlib.frontends.keras.rules.base import FUNCTIONS, LAYERS, LayerCheck, reads
from modelviz.graphlib.frontends.keras.rules.option_types import Count, Flag, Integer, Integers, Shape, Text
from modelviz.graphlib.ir.op import spell_option
from modelviz.graphlib.rules import shapes, windows
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.graphlib.shapes.tensor import ANY, UNRANKED, Tensor


def flattened(c: LayerCheck, x: Tensor) -> Tensor:
    return c.apply(ops.Reshape([-1]), x)


@reads(LAYERS, "Flatten=")
def flatten(c: LayerCheck, x: Tensor) -> Tensor:
    if c.channels == "first" and x.rank and x.rank > 2:  # so that the next layer's weights suit either format
        x = moveaxis(c, x, source=[1], destination=[-1])
    return c.apply(ops.Flatten(), c.cast(x))


@reads(FUNCTIONS, "Ravel=reshape", shows="[-1]", fixed={"newshape": (-1,)})
@reads(FUNCTIONS, "Reshape=", shows=lambda call: spell_option(call.newshape), words={"shape": "newshape"})
def reshape(c: LayerCheck, x: Tensor, *, newshape: Shape = ()) -> Tensor:
    """None is a size that is only known at run time. If there is just one, it takes what is left."""
    if None not in newshape or newshape.count(None) + newshape.count(-1) == 1:
        return c.apply(ops.Reshape([-1 if size is None else size for size in newshape]), x)
    return c.output([ANY if size is None or size < 0 else c.dim(size, "shape") for size in newshape], x.dtype)


@reads(
    LAYERS, "Reshape=", shows=lambda layer: spell_option(layer.target_shape), words={"shape": "target_shape"}
)
def reshape_examples(c: LayerCheck, x: Tensor, *, target_shape: Shape) -> Tensor:
    batch = x.dims[0] if c.rank(x, 1) else LOST if c.size_guessed else ANY
    if batch.size is not UNKNOWN and not batch.doubtful and None not in target_shape:
        return c.apply(ops.Reshape([batch.size, *target_shape]), c.cast(x))
    example = reshape(c, c.cast(x)._replace(dims=x.dims[1:] if x.rank else UNRANKED), newshape=target_shape)
    return c.output((batch, *example.dims), example.dtype)


@reads(FUNCTIONS, "ShapeOf", family="shape", shows=None, cuts_on_purpose=True)
def shape_of(c: LayerCheck, x: Tensor, *, dtype: kinds.DTypeName = "i32") -> Tensor:
    """`tf.shape`."""
    return c.output([UNKNOWN if x.rank is None else x.rank], dtype, grad_to=())


@reads(FUNCTIONS, "Transpose=", shows=None)
def transpose(c: LayerCheck, x: Tensor, *, axes: Integers | None = None) -> Tensor:
    return c.apply(ops.Transpose(axes), x)


@reads(LAYERS, "Permute=transpose", shows=lambda layer: spell_option(layer.dims))
def permute(c: LayerCheck, x: Tensor, *, dims: Integers) -> Tensor:
    if sorted(dims) != list(range(1, len(dims) + 1)):
        c.error("axis", f"dims must hold each of 1 to {len(dims)} once, got {spell_option(dims)}")
        return c.output(None, c.cast(x).dtype)
    x = c.ranked(x, len(dims) + 1, f"for dims {spell_option(dims)}", "list every axis but the batch")
    return c.apply(ops.Transpose([0, *dims]), c.cast(x))


@reads(FUNCTIONS, "Swapaxes=transpose", shows=None)
def swapaxes(c: LayerCheck, x: Tensor, *, axis1: Integer, axis2: Integer) -> Tensor:
    return swapped(c, x, axis1, axis2)


@reads(FUNCTIONS, "Moveaxis=transpose", shows=None)
def moveaxis(c: LayerCheck, x: Tensor, *, source: Integers, destination: Integers) -> Tensor:
    old, new = c.axes(x, source, "source"), c.axes(x, destination, "destination")
    if old is None or new is None or not x.rank or not windows.has_length(c, new, len(old), "destination"):
        return c.output(None, x.dtype, () if x.grad_to == () else None)
    order = [axis for axis in range(x.rank) if axis not in old]
    for place, axis in sorted(zip(new, old)):
        order.insert(place, axis)
    return c.apply(ops.Transpose(order), x)


@reads(FUNCTIONS, "ExpandDims=new_axis", shows=None)
def expand_dims(c: LayerCheck, x: Tensor, *, axis: Integers) -> Tensor:
    return with_new_axes(c, x, axis, "axis")


@reads(FUNCTIONS, "Squeeze= Flip=reverse", shows=None, words={"axes": "axis"})
def over_axes(c: LayerCheck, x: Tensor, *, axis: Integers | None = None) -> Tensor:
    c.advice["squeeze-all"] = "pass the axis to remove"
    return c.apply(c.ours(axis), x)


@reads(FUNCTIONS, "BroadcastTo=broadcast", shows=None)
def broadcast_to(c: LayerCheck, x: Tensor, *, shape: Shape) -> Tensor:
    target: list[Size] = [UNKNOWN if size is None or size < 0 else size for size in shape]
    return c.apply(ops.Broadcast(target), x)


@reads(FUNCTIONS, "Tile=", shows=None)
def tile(c: LayerCheck, x: Tensor, *, repeats: kinds.Counts) -> Tensor:
    return c.apply(ops.Tile(repeats), x)


@reads(LAYERS, "RepeatVector=tile", shows="{n}")
def repeat_vector(c: LayerCheck, x: Tensor, *, n: Count) -> Tensor:
    help = "flatten or pool it first; a recurrent layer before it needs return_sequences=False"
    x = c.cast(c.ranked(x, 2, "[batch, features]", help))
    return c.apply(ops.Tile([1, n, 1]), c.apply(ops.NewAxis(1), x))


@reads(FUNCTIONS, "Repeat", family="shape", shows=None)
def repeat(c: LayerCheck, x: Tensor, *, repeats: Integers, axis: Integer | None = None) -> Tensor:
    x = flattened(c, x) if axis is None else x
    position = c.axis(x, axis or 0)
    dim = LOST if position is None else x.dims[position]
    size = dim.size * repeats[0] if len(repeats) == 1 else sum(repeats)
    return c.output(shapes.replaced(x, position, c.resized(dim, size)), x.dtype)


@reads(FUNCTIONS, "Pad", family="shape", shows=None)
def pad(c: LayerCheck, x: Tensor, *, pad_width: kinds.Sides) -> Tensor:
    if x.rank is None:
        return c.output(None, x.dtype)
    if isinstance(pad_width, tuple) and list(map(type, pad_width)) == [int, int]:
        pad_width = (pad_width,)
    width = pad_width * x.rank if isinstance(pad_width, tuple) and len(pad_width) == 1 else pad_width
    pairs = zip(x.dims, windows.pairs(c, width, x.rank, "pad_width"))
    return c.output([c.resized(dim, dim.size + low + high) for dim, (low, high) in pairs], x.dtype)


@reads(FUNCTIONS, "Concatenate=", shows=None)
@reads(FUNCTIONS, "Append=concatenate", shows=None, spreads=True)
def concatenate(c: LayerCheck, xs: Sequence[Tensor], *, axis: Integer | None = None) -> Tensor:
    return c.apply(ops.Concatenate(axis or 0), *(flattened(c, x) if axis is None else x for x in xs))


@reads(FUNCTIONS, "Vstack=concatenate", fixed={"as_rows": True})
@reads(FUNCTIONS, "Hstack=concatenate", fixed={"as_rows": False})
def stack_along(c: LayerCheck, xs: Sequence[Tensor], *, as_rows: Flag) -> Tensor:
    if any(x.rank is None for x in xs):
        return c.output(None, c.policy.promote(xs))
    parts = [expand_dims(c, x, axis=range((2 if as_rows else 1) - len(x.dims))) for x in xs]
    return c.apply(ops.Concatenate(0 if as_rows or parts[0].rank == 1 else 1), *parts)


@reads(FUNCTIONS, "Stack=", shows=None)
def stack(c: LayerCheck, xs: Sequence[Tensor], *, axis: Integer = 0) -> Tensor:
    return c.apply(ops.Stack(axis), *xs)


@reads(FUNCTIONS, "Rearrange=", shows="{pattern}", call=("x", "pattern"), keywords="axes_lengths")
def rearrange(
    c: LayerCheck, x: Tensor, *, pattern: Text, axes_lengths: kinds.NamedSizes | None = None
) -> Tensor:
    return c.apply(ops.Rearrange(pattern, axes_lengths), x)
