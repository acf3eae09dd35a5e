"""Ops that join tensors, or cut one into parts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated

from modelviz.graphlib.base import limits
from modelviz.graphlib.engine.check import LOST, Check
from modelviz.graphlib.ir.model import Ref
from modelviz.graphlib.ir.options.option_types import (
    Axes,
    Axis,
    AxisName,
    Count,
    Counts,
    Offset,
    Offsets,
    Parts,
    PerAxis,
)
from modelviz.graphlib.ir.routes import Route, Routes, Use
from modelviz.graphlib.ops.families import Copying
from modelviz.graphlib.rules import shapes, windows
from modelviz.graphlib.rules.dtypes import result_dtype
from modelviz.graphlib.rules.weights import require_divisor
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.graphlib.shapes.tensor import UNRANKED, Dim, Tensor


class Concatenate(Copying):
    """Join inputs end to end along an axis.

    >>> preview(Concatenate(axis=1), "f32[batch, 1, 64]", "f32[batch, seq, 64]")
    f32[batch, seq + 1, 64]
    """

    family = "shape"
    least_inputs = 2

    axis: Annotated[Axis, "The axis to join along; the others must be equal."] = -1

    def infer(self, c: Check, *inputs: Tensor) -> Tensor:
        return c.output(shapes.concatenate(c, inputs, self.axis), result_dtype(c, *inputs))

    def routes(self, use: Use) -> Routes:
        axis, start, routes = use.axis(self.axis), 0, []
        for slot in range(len(use.inputs)):
            routes.append(use.kept({axis: Route(axis, "moved", start)}, slot))
            start -= use.input(slot, axis + 1)[axis]
        return Routes(routes)


class Stack(Copying):
    """Join inputs of one shape along a new axis.

    >>> preview(Stack(axis=1), "f32[batch, 8]", "f32[batch, 8]")
    f32[batch, 2, 8]
    """

    family = "shape"

    axis: Annotated[int, "The new axis's position."] = 0
    axis_name: Annotated[AxisName | None, "Its name."] = None

    def infer(self, c: Check, *inputs: Tensor) -> Tensor:
        return _stack(c, inputs, self.axis, self.axis_name)

    def routes(self, use: Use) -> Routes:
        return _stacked(use, self.axis)


class StackColumns(Copying):
    """Join inputs of one shape along a new last axis."""

    family = "shape"
    sample = ("f32[batch]", "i32[batch]")

    ignore: Annotated[Axes, "Inputs to leave out, by name or position."] = ()

    def infer(self, c: Check, *inputs: Tensor) -> Tensor:
        names = [ref.node.rpartition("/")[2] if isinstance(ref, Ref) else None for ref in c.node.inputs]
        kept = [
            x
            for i, (x, name) in enumerate(zip(inputs, names))
            if i not in self.ignore and name not in self.ignore
        ]
        if not kept:
            c.error("bad-option", "ignore leaves no input to stack", option="ignore")
        return _stack(c, kept, -1, None) if kept else c.output(None, None)

    def routes(self, use: Use) -> Routes:
        return _stacked(use, -1)


def _stack(c: Check, inputs: Sequence[Tensor], axis: int, name: str | None) -> Tensor:
    common = shapes.agree(c, inputs)
    like = Tensor(inputs[0].dtype, UNRANKED if common is None else tuple(common))
    dims = shapes.inserted(c, like, like.dims, axis, Dim(len(inputs), name))
    return c.output(dims, result_dtype(c, *inputs), inputs)


def _stacked(use: Use, axis: int) -> Routes:
    return Routes([[Route(at) for at in range(use.rank) if at != use.axis(axis, use.rank)]] * len(use.inputs))


class Split(Copying):
    """Cut a tensor into parts along an axis. `parts.1` is the second part of the layer `parts`.

    >>> preview(Split(2), "f32[batch, 8]")
    0: f32[batch, 4]
    1: f32[batch, 4]
    """

    family = "shape"
    is_view = True

    splits: Annotated[Parts, "The number of equal parts, or a list of their sizes."]
    axis: Annotated[Axis, "The axis to cut."] = -1

    def output_count(self) -> int:
        return len(self.splits) if isinstance(self.splits, list | tuple) else int(str(self.splits))

    def infer(self, c: Check, x: Tensor) -> tuple[Tensor, ...]:
        axis = c.axis(x, self.axis)
        whole = LOST if axis is None else x.dims[axis]
        if isinstance(self.splits, list | tuple):
            parts = [c.dim(size, "splits", whole.name) for size in self.splits]
            total = sizes.total(part.size for part in parts)
            if not c.equal(total, whole.size):
                message = f"{c.word('splits')} add up to {total}, but axis {self.axis} of {x} is {whole.size}"
                fix = (
                    c.fix(splits=(*self.splits[:-1], whole.size - total + parts[-1].size)) if parts else None
                )
                c.error(
                    "size-mismatch",
                    message,
                    dims=(whole, Dim(total)),
                    option="splits",
                    fixes=[fix] if fix else [],
                )
                parts = [part._replace(doubtful=True) for part in parts]
        else:
            count = c.size(self.splits)  # type: ignore[arg-type]
            parts = []
            if isinstance(count, int) and 0 < count <= limits.OUTPUTS:
                even = require_divisor(c, "splits", count, whole, f"entries of axis {self.axis}")
                parts = [c.resized(whole, whole.size // count if even else UNKNOWN)] * count
        if not parts:
            c.error(
                "bad-option",
                f"{c.word('splits')} must give from 1 to {limits.OUTPUTS:,} parts",
                option="splits",
            )
            return (c.output(None, None),)
        return tuple(c.output(shapes.replaced(x, axis, part), x.dtype) for part in parts)

    def routes(self, use: Use) -> Routes:
        axis = use.axis(self.axis)
        if isinstance(self.splits, list | tuple):
            start = sum(map(use.number, self.splits[: use.output]))
        else:
            start = use.output * use.input()[axis] // use.number(self.splits)
        return Routes([use.kept({axis: _cut_route(use, axis, start, 1)})])


class Slice(Copying):
    """A box cut out of a tensor.

    >>> preview(Slice([0, 2], [4, 6], strides=[1, 2]), "f32[4, 8]")
    f32[4, 3]
    """

    family = "index"
    is_view = True

    start_indices: Annotated[Offsets, "Where it starts on each axis; negative counts from the end."]
    lengths: Annotated[Counts, "Its length on each axis."]
    strides: Annotated[PerAxis, "The step between the elements that are kept."] = 1

    def infer(self, c: Check, x: Tensor) -> Tensor:
        if x.rank is None:
            return c.output(None, x.dtype)
        starts, lengths, strides = (
            windows.per_axis(c, getattr(self, option), x.rank, option)
            for option in ("start_indices", "lengths", "strides")
        )
        return c.output(
            [_cut(c, x, axis, *box, "lengths") for axis, box in enumerate(zip(starts, lengths, strides))],
            x.dtype,
        )

    def routes(self, use: Use) -> Routes:
        boxes = zip(
            *(use.per_axis(option, len(use.input())) for option in (self.start_indices, self.strides))
        )
        return Routes([[_cut_route(use, axis, *box) for axis, box in enumerate(boxes)]])


class SliceAlongAxis(Copying):
    """A run of entries along one axis.

    >>> preview(SliceAlongAxis(-1, 1, axis=1), "f32[batch, seq, 8]")
    f32[batch, 1, 8]
    """

    family = "index"
    is_view = True

    start_index: Annotated[Offset, "Where it starts; negative counts from the end."]
    len: Annotated[Count, "Its length."]
    axis: Annotated[Axis, "The axis."] = 0
    strides: Annotated[Count, "The step between the entries that are kept."] = 1

    def infer(self, c: Check, x: Tensor) -> Tensor:
        axis = c.axis(x, self.axis)
        box = c.size(self.start_index), c.size(self.len), c.size(self.strides)
        return c.output(
            shapes.replaced(x, axis, LOST if axis is None else _cut(c, x, axis, *box, "len")), x.dtype
        )

    def routes(self, use: Use) -> Routes:
        axis = use.axis(self.axis)
        return Routes(
            [use.kept({axis: _cut_route(use, axis, use.number(self.start_index), use.number(self.strides))})]
        )


class PutSlice(Copying):
    """Write a smaller tensor into a box of another.

    >>> preview(PutSlice([0, 2]), "f32[4, 8]", "f32[4, 3]")
    f32[4, 8]
    """

    family = "index"

    start_indices: Annotated[Offsets, "Where the box starts on each axis."]

    def infer(self, c: Check, x: Tensor, slice: Tensor) -> Tensor:
        if x.rank is not None:
            starts = windows.per_axis(c, self.start_indices, x.rank, "start_indices")
            if slice.rank is not None and shapes.same_rank(c, [x, slice]):
                for axis, (start, dim) in enumerate(zip(starts, slice.dims)):
                    _require_room(c, x, axis, start, dim)
        return c.output(x.dims, result_dtype(c, x, slice))

    def routes(self, use: Use) -> Routes:
        x, box = use.input(0), use.input(1)
        starts = [
            start + size * (start < 0) for start, size in zip(use.per_axis(self.start_indices, len(x)), x)
        ]
        moved = {
            at: Route(at, "moved", -start)
            for at, start in enumerate(starts)
            if box[at : at + 1] != x[at : at + 1]
        }
        return Routes([use.kept(), use.kept(moved, slot=1)])


def _cut(c: Check, x: Tensor, axis: int, start: Size, length: Size, stride: Size, option: str) -> Dim:
    fits = _require_room(c, x, axis, start, Dim(length, None, c.node.id, option))
    size = sizes.ceil_divide(length, stride)
    return Dim(
        size, x.dims[axis].name, c.node.id, option if stride == 1 else None, not fits or c.size_guessed
    )


def _cut_route(use: Use, axis: int, start: int, step: int) -> Route:
    size = use.input()[axis]
    is_whole = start == 0 and use.shape[axis : axis + 1] == (size,)
    return Route(axis) if is_whole else Route(axis, "moved", start + size * (start < 0), step)


def _require_room(c: Check, x: Tensor, axis: int, start: Size, length: Dim) -> bool:
    whole = x.dims[axis]
    first = whole.size + start if c.exceeds(0, start) else start
    if c.exceeds(0, first) or c.exceeds(first + length.size, whole.size):
        message = (
            f"{length.size} entries from index {start} don't fit axis {axis} of {x}, which is {whole.size}"
        )
        room = whole.size - first
        fixes = [c.fix(len=room)] if length.option == "len" and c.exceeds(room, 0) else []
        c.error(
            "slice",
            message,
            "the start and the length together must fit the axis",
            dims=(whole, length),
            fixes=fixes,
        )
        return False
    return True
