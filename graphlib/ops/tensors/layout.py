"""Ops that rearrange axes and keep every element."""

from __future__ import annotations

from typing import Annotated

from modelviz.graphlib.base.wording import counted
from modelviz.graphlib.engine.check import LOST, Check
from modelviz.graphlib.ir.op import spell_option
from modelviz.graphlib.ir.options.option_types import (
    Axes,
    AxisName,
    AxisNames,
    Counts,
    NewShape,
    Offset,
    OffsetPerAxis,
    SizeLike,
)
from modelviz.graphlib.ir.ranges import ZERO, Range, hull
from modelviz.graphlib.ir.routes import Route, Routes, Use
from modelviz.graphlib.ops.families import Copying
from modelviz.graphlib.rules import reshaping, shapes, windows
from modelviz.graphlib.shapes.sizes import UNKNOWN
from modelviz.graphlib.shapes.tensor import ANY, REST, Dim, Tensor


class _Layout(Copying):
    family = "shape"


class Flatten(_Layout):
    """Merge every axis after the first, or only the given ones.

    >>> preview(Flatten(), "f32[batch, 7, 7, 16]")
    f32[batch, 784]
    """

    is_view = True

    axes: Annotated[Axes | None, "Neighbouring axes to merge, in order."] = None

    def infer(self, c: Check, x: Tensor) -> Tensor:
        if self.axes is None:
            if not c.rank(x, 1):
                return c.output((LOST, LOST) if c.size_guessed else (ANY, ANY), x.dtype)
            dims = (x.dims[0]._replace(name=None), reshaping.merged(c, x.dims[1:]))
            return c.output(dims, x.dtype, value=x.value)
        axes = c.axes(x, self.axes)
        if axes is not None and (not axes or axes != list(range(axes[0], axes[-1] + 1))):
            message = f"{c.word('axes')} must be neighbours in rising order, got {spell_option(self.axes)}"
            c.error("axis", message, "transpose first, to bring them together", option="axes")
            axes = None
        if axes is None:
            return c.output(None, x.dtype)
        start, stop = axes[0], axes[-1] + 1
        return c.output(
            (*x.dims[:start], reshaping.merged(c, x.dims[start:stop]), *x.dims[stop:]), x.dtype, value=x.value
        )

    def routes(self, use: Use) -> Routes:
        return use.regrouped()


class Reshape(_Layout):
    """Give the same elements another shape.

    >>> preview(Reshape(["batch", -1, 4]), "f32[n, seq, 8]")
    f32[n, 2*seq, 4]
    """

    is_view = True

    shape: Annotated[NewShape, "The whole new shape. One size may be -1; `batch` is the input's first."]

    def describe(self) -> str:
        return spell_option(self.shape)

    def infer(self, c: Check, x: Tensor) -> Tensor:
        target = [self._dim(c, x, size) for size in self.shape]
        if target.count(None) > 1:
            c.error(
                "bad-option",
                f"{c.word('shape')} may hold only one -1",
                "give the other sizes",
                option="shape",
            )
            return c.output([dim or LOST for dim in target], x.dtype)
        shape = tuple(self.shape)
        fixes = [
            c.fix(shape=(*shape[:i], -1, *shape[i + 1 :]))
            for i in reversed(range(len(shape)))
            if -1 not in shape
        ]
        if x.rank and x.dims[0].size not in shape:
            fixes.insert(0, c.fix(shape=(x.dims[0].size, *shape)))
        return c.output(reshaping.reshape(c, x, target, fixes), x.dtype, value=x.value)

    def _dim(self, c: Check, x: Tensor, size: SizeLike | None) -> Dim | None:
        if size in (None, -1):
            return None
        if str(size) == "batch" and "batch" not in c.run.names:
            return x.dims[0]._replace(name=None) if c.rank(x, 1) else LOST
        assert size is not None
        return c.dim(size, "shape")

    def routes(self, use: Use) -> Routes:
        return use.regrouped()


class Transpose(_Layout):
    """Put the axes in another order.

    >>> preview(Transpose([0, 2, 1]), "f32[batch, 8, 3]")
    f32[batch, 3, 8]
    """

    is_view = True

    axes: Annotated[Axes | None, "Every axis, the batch included, in the new order; by default reversed."] = (
        None
    )

    def describe(self) -> str:
        return "" if self.axes is None else spell_option(self.axes)

    def infer(self, c: Check, x: Tensor) -> Tensor:
        if x.rank is None or self.axes is None:
            return c.output(None if x.rank is None else x.dims[::-1], x.dtype)
        if len(self.axes) != x.rank:
            entries = counted(len(self.axes), "entry", "entries")
            message = f"{c.word('axes')} has {entries}, but {x} has {counted(x.rank, 'axis', 'axes')}"
            c.error("option-length", message, "list every axis, the batch included", option="axes", rank_of=x)
            return c.output(None, x.dtype)
        order = c.axes(x, self.axes)
        return c.output([LOST] * x.rank if order is None else [x.dims[axis] for axis in order], x.dtype)

    def routes(self, use: Use) -> Routes:
        order = use.axes(None)[::-1] if self.axes is None else use.axes(self.axes)
        return Routes([[Route(place) for _, place in sorted(zip(order, range(len(order))))]])


class Squeeze(_Layout):
    """Remove axes of size 1. With no `axes` it removes them all, a batch of 1 too, and so gets a warning.

    >>> preview(Squeeze([-1]), "f32[batch, 8, 1]")
    f32[batch, 8]
    """

    is_view = True

    axes: Annotated[Axes | None, "The axes to remove."] = None

    def infer(self, c: Check, x: Tensor) -> Tensor:
        axes = self._all(c, x) if self.axes is None else c.axes(x, self.axes)
        if axes is None:
            return c.output(None, x.dtype)
        if c.policy.squeeze_skips_larger:
            if any(x.dims[axis].size is UNKNOWN or x.dims[axis].doubtful for axis in axes):
                return c.output(None, x.dtype)
            axes = [axis for axis in axes if x.dims[axis].size == 1]
        for axis in axes:
            dim = x.dims[axis]
            if not c.equal(dim.size, 1):
                ones = tuple(i for i, each in enumerate(x.dims) if each.size == 1)
                message = f"only an axis of size 1 can be squeezed, but axis {axis} of {x} is {dim.size}"
                c.error("squeeze", message, dims=(dim, Dim(1)), fixes=[c.fix(axes=ones[-1:])] if ones else [])
                return c.output(None, x.dtype)
        return c.output([dim for axis, dim in enumerate(x.dims) if axis not in axes], x.dtype, value=x.value)

    def _all(self, c: Check, x: Tensor) -> list[int] | None:
        ones = [axis for axis, dim in enumerate(x.dims) if dim.size == 1]
        meant = [axis - len(x.dims) for axis in ones if axis > 0]
        help = f"set {c.syntax.option('axes', meant)}" if meant else "give the axes to remove"
        c.warn("squeeze-all", "squeeze with no axes also drops the batch when it is 1", help)
        return None if any(dim.size is UNKNOWN for dim in x.dims) else ones

    def routes(self, use: Use) -> Routes:
        return use.regrouped()


class NewAxis(_Layout):
    """Insert an axis of size 1.

    >>> preview(NewAxis(-1), "f32[batch, 8]")
    f32[batch, 8, 1]
    """

    is_view = True

    axis: Annotated[int, "Its position in the result."]
    axis_name: Annotated[AxisName | None, "Its name."] = None

    def infer(self, c: Check, x: Tensor) -> Tensor:
        new = c.dim(1, "axis", self.axis_name)
        return c.output(shapes.inserted(c, x, x.dims, self.axis, new), x.dtype, value=x.value)

    def routes(self, use: Use) -> Routes:
        return Routes([[Route(at) for at in range(use.rank) if at != use.axis(self.axis, use.rank)]])


class Rename(_Layout):
    """Name the axes.

    >>> preview(Rename(["rows", None]), "f32[4, 8]")
    f32[rows=4, 8]
    """

    is_view = True

    names: Annotated[AxisNames, "One name for each axis; null leaves one unnamed."]

    def infer(self, c: Check, x: Tensor) -> Tensor:
        if x.rank is None or not windows.has_length(c, self.names, x.rank, "names"):
            return c.output(None, x.dtype)
        dims = shapes.uniquely_named(c, [dim._replace(name=name) for dim, name in zip(x.dims, self.names)])
        return c.output(dims, x.dtype, value=x.value)

    def routes(self, use: Use) -> Routes:
        return Routes([use.kept()])


class Broadcast(_Layout):
    """Stretch axes of size 1, and add axes, to reach a shape.

    >>> preview(Broadcast([4, 3, 8]), "f32[1, 8]")
    f32[4, 3, 8]
    """

    is_view = True

    shape: Annotated[Counts, "The shape to reach."]
    axes: Annotated[Axes | None, "Where each of the input's axes goes; by default they are the last."] = None

    def describe(self) -> str:
        return spell_option(self.shape)

    def infer(self, c: Check, x: Tensor) -> Tensor:
        target = tuple(c.dim(size, "shape") for size in self.shape)
        dims = [dim if dim is REST else dim._replace(name=None) for dim in x.dims]
        if self.axes is not None:
            places = shapes.rising_axes(c, Tensor(x.dtype, target), self.axes)
            if x.rank is None or places is None or not windows.has_length(c, places, x.rank, "axes"):
                return c.output(target, x.dtype)
            dims = [dims[places.index(axis)] if axis in places else Dim(1) for axis in range(len(target))]
        return c.output(shapes.broadcast_to(c, tuple(dims), target, "the input"), x.dtype)

    def routes(self, use: Use) -> Routes:
        if self.axes is None:
            return use.broadcast()
        return Routes(
            [[use.meeting(size, use.axis(to, use.rank)) for size, to in zip(use.input(), self.axes)]]
        )


class Tile(_Layout):
    """Repeat the whole tensor along its axes.

    >>> preview(Tile([2, 1, 3]), "f32[seq, 8]")
    f32[2, seq, 24]
    """

    repetitions: Annotated[Counts, "Copies along each axis, lined up from the last."]

    def infer(self, c: Check, x: Tensor) -> Tensor:
        if x.rank is None:
            return c.output(None, x.dtype)
        counts = [*[1] * (x.rank - len(self.repetitions)), *map(c.size, self.repetitions)]
        dims = (*[Dim(1)] * (len(counts) - x.rank), *x.dims)
        return c.output(
            [c.resized(dim._replace(name=None), dim.size * n) for dim, n in zip(dims, counts)], x.dtype
        )

    def routes(self, use: Use) -> Routes:
        pairs = zip(use.lined_up(use.input()), use.input(), use.shape[use.rank - len(use.input()) :])
        return Routes(
            [
                [
                    route if old in (1, new) else Route(route.to, "moved", wraps=True)
                    for route, old, new in pairs
                ]
            ]
        )


class Reverse(_Layout):
    """Reverse the order of the elements along axes."""

    axes: Annotated[Axes | None, "The axes; by default all."] = None

    def infer(self, c: Check, x: Tensor) -> Tensor:
        c.axes(x, self.axes or ())
        return c.output(x.dims, x.dtype)

    def routes(self, use: Use) -> Routes:
        return Routes(
            [use.kept({at: Route(at, "moved", use.input()[at] - 1, -1) for at in use.axes(self.axes)})]
        )


class Roll(_Layout):
    """Shift the elements along axes. Those that leave at one end come back at the other.

    >>> preview(Roll(-3, [1, 2]), "f32[batch, 56, 56, 96]")
    f32[batch, 56, 56, 96]
    """

    shift: Annotated[OffsetPerAxis, "How far, towards the end: one number, or one for each of `axes`."]
    axes: Annotated[Axes | None, "The axes; by default the elements roll as if they were flattened."] = None

    def infer(self, c: Check, x: Tensor) -> Tensor:
        for axis in self.axes or ():  # an axis may come twice
            c.axis(x, axis, "axes")
        count = 1 if self.axes is None else len(self.axes)
        shifts = [self.shift] * count if isinstance(self.shift, SizeLike) else self.shift
        if len([c.size(shift) for shift in shifts]) != count:
            message = (
                f"shift has {counted(len(shifts), 'entry', 'entries')} for {counted(count, 'axis', 'axes')}"
            )
            c.error("option-length", message, "give one number, or one for each of axes", option="shift")
        return c.output(x.dims, x.dtype)

    def routes(self, use: Use) -> Routes:
        if self.axes is None:
            return Routes([use.mixing(use.axes(None))])
        starts = dict.fromkeys(use.axes(self.axes), 0)
        for axis, shift in zip(use.axes(self.axes), use.per_axis(self.shift, len(self.axes))):
            starts[axis] -= shift
        return Routes([use.kept({at: Route(at, "moved", start, wraps=True) for at, start in starts.items()})])


class _Triangle(_Layout):
    sample = ("f32[seq, seq]",)

    k: Annotated[Offset, "The diagonal; 0 is the main one."] = 0

    def infer(self, c: Check, x: Tensor) -> Tensor:
        c.rank(x, 2)
        c.size(self.k)
        return c.output(x.dims, x.dtype)

    def routes(self, use: Use) -> Routes:
        return Routes([use.kept()])

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return hull([inputs[0], ZERO])


class Tril(_Triangle):
    """Keep the lower triangle of the last two axes."""


class Triu(_Triangle):
    """Keep the upper triangle of the last two axes."""
