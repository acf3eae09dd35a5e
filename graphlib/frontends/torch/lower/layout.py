"""Lowerings of the calls that move axes or join tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from modelviz.graphlib import ops
from modelviz.graphlib.frontends.torch.lower.table import (
    Array,
    Dims,
    Result,
    Sizes,
    inexact,
    listed,
    lowers,
    repeated,
    require,
    shaped,
    step,
)
from modelviz.graphlib.frontends.torch.tensors import CASTS, MOVES, names
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.ir.lowering import Step
from modelviz.graphlib.shapes.sizes import Size


@lowers("to_sparse to_sparse_csr to_dense coalesce")
def stored_otherwise(call: Invocation, x: Array) -> Result:
    """A sparse tensor is traced as a dense one."""
    return inexact(convert(call, x))


@lowers(CASTS | MOVES | names("contiguous clone positive pos"))
def convert(
    call: Invocation, x: Array, *wanted: Any, dtype: Any = None, copy: Any = None, other: Any = None
) -> Result:
    """However the dtype was asked for, the run has told us which it is."""
    require(call.outputs)
    return x if call.outputs[0].dtype == x.dtype else step(ops.AsType, x, dtype=call.outputs[0].dtype)


@lowers("view reshape")
def reshape(call: Invocation, x: Array, size: Sizes, *more: Size) -> Result:
    return step(ops.Reshape, x, shape=listed(size, more))


@lowers("view_as reshape_as")
def reshape_as(call: Invocation, x: Array, other: Array) -> Result:
    return reshape(call, x, other.shape)


@lowers("flatten ravel")
def flatten(call: Invocation, x: Array, start_dim: int = 0, end_dim: int = -1) -> Result:
    if not x.rank:
        return reshape(call, x, 1)
    axes = tuple(range(x.axis(start_dim), x.axis(end_dim) + 1))
    return step(ops.Flatten, x) if axes == tuple(range(1, x.rank)) else step(ops.Flatten, x, axes=axes)


@lowers("unflatten")
def unflatten(call: Invocation, x: Array, dim: int, sizes: Sequence[Size]) -> Result:
    return reshape(call, x, [*x.shape[: x.axis(dim)], *sizes, *x.shape[x.axis(dim) + 1 :]])


@lowers("permute")
def permute(call: Invocation, x: Array, dim: Dims, *more: int) -> Result:
    return step(ops.Transpose, x, axes=listed(dim, more))


@lowers("transpose swapaxes swapdims mT")
def transpose(
    call: Invocation, x: Array, dim0: int = -2, dim1: int = -1, *, axis0: None = None, axis1: None = None
) -> Result:
    if not x.rank:
        return x
    swapped = {x.axis(dim0): x.axis(dim1), x.axis(dim1): x.axis(dim0)}
    return permute(call, x, [swapped.get(axis, axis) for axis in range(x.rank)])


@lowers("t T")
def reverse_axes(call: Invocation, x: Array) -> Result:
    return step(ops.Transpose, x)


@lowers("movedim moveaxis")
def move_axes(call: Invocation, x: Array, source: Dims, destination: Dims) -> Result:
    sources, places = (list(map(x.axis, listed(each))) for each in (source, destination))
    order = [axis for axis in range(x.rank) if axis not in sources]
    for place, axis in sorted(zip(places, sources)):
        order.insert(place, axis)
    return permute(call, x, order)


@lowers("unsqueeze")
def unsqueeze(call: Invocation, x: Array, dim: int) -> Result:
    return step(ops.NewAxis, x, axis=dim)


@lowers("squeeze")
def squeeze(call: Invocation, x: Array, dim: Dims | None = None, *more: int) -> Result:
    given = range(x.rank) if dim is None or not x.rank else listed(dim, more)
    ones = tuple(axis for axis in given if x.shape[x.axis(axis)] == 1)
    return step(ops.Squeeze, x, axes=ones) if ones else x


@lowers("expand broadcast_to")
def expand(call: Invocation, x: Array, size: Sizes, *more: Size) -> Result:
    shape = listed(size, more)
    filled = (x.shape[x.axis(at)] if each == -1 else each for at, each in enumerate(shape, -len(shape)))
    return step(ops.Broadcast, x, shape=tuple(filled))


@lowers("expand_as")
def expand_as(call: Invocation, x: Array, other: Array) -> Result:
    return expand(call, x, other.shape)


@lowers("repeat tile")
def tile(call: Invocation, x: Array, size: Sizes, *more: Size) -> Result:
    return step(ops.Tile, x, repetitions=listed(size, more))


@lowers("repeat_interleave")
def repeat_each(
    call: Invocation, x: Array, repeats: Size, dim: int | None = None, *, output_size: Size | None = None
) -> Result:
    return (
        repeated(flatten(call, x), 1, 0, repeats)
        if dim is None
        else repeated(x, x.rank, x.axis(dim), repeats)
    )


@lowers("cat concat concatenate")
def concatenate(call: Invocation, tensors: Sequence[Array], dim: int = 0) -> Result:
    """PyTorch skips a tensor of shape [0], whatever the others' rank."""
    require(tensors)
    parts = [x for x in tensors if x.shape != (0,)] or tensors[:1]
    return step(ops.Concatenate, *parts, axis=dim) if len(parts) > 1 else parts[0]


@lowers("vstack hstack")
def concatenate_matrices(call: Invocation, tensors: Sequence[Array]) -> Result:
    require(all(x.rank > 1 for x in tensors))
    return concatenate(call, tensors, int(call.name == "hstack"))


@lowers("stack")
def stack(call: Invocation, tensors: Sequence[Array], dim: int = 0) -> Result:
    require(tensors)
    return step(ops.Stack, *tensors, axis=dim)


@lowers("flip")
def flip(call: Invocation, x: Array, dim: Dims, *more: int) -> Result:
    return step(ops.Reverse, x, axes=listed(dim, more)) if x.rank and listed(dim) else x


@lowers("fliplr flipud")
def flip_a_matrix(call: Invocation, x: Array) -> Result:
    return flip(call, x, int(call.name == "fliplr"))


@lowers("roll")
def roll(call: Invocation, x: Array, shifts: Sizes, dim: Dims = ()) -> Result:
    return step(ops.Roll, x, shift=listed(shifts), axes=listed(dim) or None)


@lowers("tril triu")
def triangle(call: Invocation, x: Array, diagonal: Size = 0) -> Result:
    return step(ops.Tril if call.stem == "tril" else ops.Triu, x, k=diagonal)


@lowers("view_as_real")
def view_as_real(call: Invocation, x: Array) -> Result:
    return step(ops.Stack, step(ops.Real, x), step(ops.Imag, x), axis=-1)


@lowers("view_as_complex")
def view_as_complex(call: Invocation, x: Array) -> Result:
    return shaped(x, x.shape[:-1], range(x.rank - 1))


@lowers("meshgrid")
def meshgrid(call: Invocation, *tensors: Array | Sequence[Array], indexing: str = "ij") -> list[Step]:
    lines = listed(tensors)
    require(all(line.rank == 1 for line in lines))
    places = list(range(len(lines)))
    if indexing == "xy":
        places[:2] = places[1::-1]
    shape = tuple(lines[at].shape[0] for at in places)
    return [step(ops.Broadcast, line, shape=shape, axes=(place,)) for line, place in zip(lines, places)]
