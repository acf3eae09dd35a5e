"""Ops that pick elements by index, and ops that give indices."""

from __future__ import annotations

from typing import Annotated, Literal, NamedTuple

from modelviz.graphlib.engine.check import LOST, Check
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.ir.options.option_types import Axes, Axis, Count, DTypeName
from modelviz.graphlib.ir.ranges import NOT_NEGATIVE, ZERO, ZERO_TO_ONE, Range, hull
from modelviz.graphlib.ir.routes import ACROSS, PICKED, Route, Routes, Use
from modelviz.graphlib.rules import shapes
from modelviz.graphlib.rules.dtypes import require_indices, require_within, result_dtype
from modelviz.graphlib.shapes import dtypes
from modelviz.graphlib.shapes.sizes import UNKNOWN
from modelviz.graphlib.shapes.tensor import ANY, Dim, Dims, Tensor


class _Index(Op):
    family = "index"


class _Lookup(_Index):
    linear_in = "first"
    saves = "others"

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return inputs[0]


class Take(_Lookup):
    """Pick entries along one axis. The indices' axes stand where that axis stood.

    >>> preview(Take(axis=1), "f32[2, 5, 3]", "i32[4, 6]")
    f32[2, 4, 6, 3]
    """

    axis: Annotated[Axis, "The axis to pick along."] = 0

    def infer(self, c: Check, x: Tensor, indices: Tensor) -> Tensor:
        require_indices(c, indices)
        axis = c.axis(x, self.axis)
        if axis is None or indices.rank is None:
            return c.output(None, x.dtype, [x])
        require_within(c, indices, x.dims[axis].size, f"axis {axis} of {x}")
        picked = indices.dims
        if indices.rank == 1:
            picked = (c.same(picked[0], ANY._replace(name=x.dims[axis].name), ""),)
        return c.output(
            shapes.without_repeated_names((*x.dims[:axis], *picked, *x.dims[axis + 1 :])), x.dtype, [x]
        )

    def routes(self, use: Use) -> Routes:
        axis, count = use.axis(self.axis), len(use.input(1))
        later = {at: Route(at + count - 1) for at in use.axes(None)[axis + 1 :]}
        return Routes([use.kept({axis: PICKED, **later}), [Route(axis + at) for at in range(count)]])


class _ByCoordinates(_Lookup):
    axes: Annotated[Axes | None, "The axes that the coordinates are for, rising; by default the first."] = (
        None
    )

    def _picked(self, c: Check, x: Tensor, indices: Tensor) -> Dims | None:
        """The shape of what `indices` point at: their own leading axes, then the axes of `x` that are left."""
        require_indices(c, indices)
        if not c.rank(indices, 1, None, "[..., coordinates]", "indices") or x.rank is None:
            return None
        depth = indices.dims[-1]
        new_axis = c.syntax.op("new_axis")
        if self.axes is not None:
            axes = shapes.rising_axes(c, x, self.axes)
            listing = f"{c.word('axes')} lists {len(self.axes)}"
            message = f"{listing}, so the last size of the indices must be that, got {indices}"
            hint = (
                f"the last axis of the indices holds one coordinate for each of axes; add it with {new_axis}"
            )
            if axes is None or c.fits(depth, Dim(len(axes)), message, hint).doubtful:
                return None
        elif isinstance(depth.size, int) and depth.size <= x.rank and not depth.doubtful:
            axes = list(range(depth.size))
        else:
            if depth.size is not UNKNOWN:
                message = f"the indices {indices} hold {depth.size} coordinates each, but {x} has only {x.rank} axes"
                hint = f"to pick along one axis, use {c.syntax.op('take')}, or add a last axis of 1 with {new_axis}"
                c.error("size-mismatch", message, hint, dims=(depth,))
            return None
        dims = (*indices.dims[:-1], *(dim for axis, dim in enumerate(x.dims) if axis not in axes))
        return tuple(dim._replace(name=None) for dim in dims)

    def _picked_axes(self, use: Use) -> list[int]:
        return use.axes(range(use.input(1, 1)[-1]) if self.axes is None else self.axes)


class Gather(_ByCoordinates):
    """Pick by coordinates, which the indices' last axis holds. Unlike `take`, the indices' axes come first.

    This is Nx's `gather` under every framework. For PyTorch's, see `take_along_axis`.

    >>> preview(Gather(axes=[1]), "f32[2, 5, 3]", "i32[4, 6, 1]")
    f32[4, 6, 2, 3]
    """

    def infer(self, c: Check, x: Tensor, indices: Tensor) -> Tensor:
        if (theirs := c.policy.other_meanings.get(self.kind)) and c.run.model.dialect.is_native:
            message = f"this gather picks by coordinates, as Nx's does; PyTorch's gather is our {theirs}"
            allow = c.syntax.option("allow", ["other-meaning"])
            help = f"use {c.syntax.op(theirs)}; or, if coordinates are meant, add {allow} to this layer"
            c.warn("other-meaning", message, help, option="op")
        return c.output(self._picked(c, x, indices), x.dtype, [x])

    def routes(self, use: Use) -> Routes:
        picked, last = self._picked_axes(use), len(use.input(1)) - 1
        left = [at for at in use.axes(None) if at not in picked]
        x = [PICKED if at in picked else Route(last + left.index(at)) for at in use.axes(None)]
        return Routes([x, use.kept({last: ACROSS}, slot=1)])


class _Scatter(_ByCoordinates):
    sample = ("f32[5, 3]", "i32[n, 1]", "f32[n, 3]")

    def infer(self, c: Check, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        c.rank(indices, 1, 2, "[updates, coordinates]", "indices")
        wanted = None if c.size_guessed else self._picked(c, x, indices)
        if wanted is not None:
            shapes.require_shape(c, "updates", updates, wanted)
        return c.output(x.dims, result_dtype(c, x, updates), [x, updates])

    def routes(self, use: Use) -> Routes:
        left = [Route(at) for at in use.axes(None) if at not in self._picked_axes(use)]
        return Routes(
            [use.kept(), [ACROSS] * len(use.input(1)), [*[ACROSS] * (len(use.input(2)) - len(left)), *left]]
        )


class IndexedAdd(_Scatter):
    """Add `updates` at the coordinates in `indices`."""

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return inputs[0].plus(hull([inputs[2].summed(0), ZERO]))


class IndexedPut(_Scatter):
    """Write `updates` at the coordinates in `indices`."""

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return hull([inputs[0], inputs[2]])


class TakeAlongAxis(_Lookup):
    """Pick one element for each index, along an axis. The other axes must match; under `torch` they broadcast.

    >>> preview(TakeAlongAxis(axis=1), "f32[batch, 5]", "i32[batch, 2]")
    f32[batch, 2]
    """

    axis: Annotated[Axis, "The axis to pick along."] = 0

    def infer(self, c: Check, x: Tensor, indices: Tensor) -> Tensor:
        require_indices(c, indices)
        axis = c.axis(x, self.axis)
        if axis is None or x.rank is None or indices.rank is None or not shapes.same_rank(c, [x, indices]):
            return c.output(None, x.dtype, [x])
        dims = []
        for position, (a, b) in enumerate(zip(x.dims, indices.dims)):
            message = (
                f"{x} and the indices {indices} may differ only on axis {axis}, but differ on axis {position}"
            )
            if position == axis:
                dims.append(c.same(b, ANY._replace(name=a.name), ""))
            elif c.policy.take_along_axis_broadcasts:
                dims.append(shapes.broadcast_axis(c, a, b, message))
            else:
                dims.append(c.same(a, b, message))
        return c.output(dims, x.dtype, [x])

    def routes(self, use: Use) -> Routes:
        x = use.lined_up(use.input())
        x[use.axis(self.axis)] = PICKED
        return Routes([x, use.lined_up(use.input(1))])


class OneHot(_Index):
    """A vector for each id, with a one at that id.

    >>> preview(OneHot(10, "f32"), "i32[batch]")
    f32[batch, 10]
    """

    bounds = ZERO_TO_ONE
    normalizes = "probabilities"

    classes: Annotated[Count, "The number of distinct ids."]
    dtype: Annotated[DTypeName | None, "The result's dtype; by default u8 under nx, and i64 under torch."] = (
        None
    )

    def infer(self, c: Check, x: Tensor) -> Tensor:
        require_indices(c, x)
        classes = c.dim(self.classes, "classes")
        require_within(c, x, classes.size, "the vector")
        return c.output((*x.dims, classes), self.dtype or c.policy.one_hot, grad_to=())

    def routes(self, use: Use) -> Routes:
        return Routes([use.kept()], {use.rank - 1: "features"})


class Best(NamedTuple):
    values: Tensor
    indices: Tensor


class TopK(_Index):
    """The `k` largest entries, and where they are. No gradient flows through the indices.

    >>> preview(TopK(3), "f32[batch, 10]")
    values: f32[batch, 3]
    indices: i32[batch, 3]
    """

    dtype_rule = "real-number"
    saves = "nothing"

    k: Annotated[Count, "The number of entries to keep."] = 1
    axis: Annotated[Axis, "The axis to search."] = -1

    def describe(self) -> str:
        return f"k={self.k}"

    def infer(self, c: Check, x: Tensor) -> Best:
        if x.rank is None and self.axis == -1:
            leading, last = x.split_last(1)
            x = x._replace(dims=(*leading, *last))
        axis = c.axis(x, self.axis)
        searched = LOST if axis is None else x.dims[axis]
        k = c.dim(self.k, "k", searched.name)
        if c.exceeds(k.size, searched.size):
            message = f"k is {k.size}, but axis {self.axis} of {x} has only {searched.size}"
            c.error("window", message, dims=(searched, k), option="k")
            k = k._replace(doubtful=True)
        dims = None if x.rank == 0 else shapes.replaced(x, axis, k)
        return Best(c.output(dims, result_dtype(c, x)), c.output(dims, c.policy.index_dtype, grad_to=()))

    def routes(self, use: Use) -> Routes:
        return Routes([use.mixing(use.axes(self.axis))])

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return NOT_NEGATIVE if use.output else inputs[0]


def _index_type(c: Check, chosen: str | None) -> str:
    if chosen and chosen not in dtypes.INTEGERS:
        c.error("bad-option", f"type must be an integer dtype, got {chosen}", option="type")
        return c.policy.index_dtype
    return chosen or c.policy.index_dtype


class _Extreme(_Index):
    dtype_rule = "real-number"
    bounds = NOT_NEGATIVE

    axis: Annotated[Axis | None, "The axis to search; by default the whole tensor."] = None
    keep_axis: Annotated[bool, "Whether the axis stays, with size 1."] = False
    tie_break: Annotated[Literal["low", "high"], "Which of equal entries wins."] = "low"
    type: Annotated[DTypeName | None, "The indices' dtype; by default the framework's."] = None

    def infer(self, c: Check, x: Tensor) -> Tensor:
        result_dtype(c, x)
        dims = shapes.reduce(c, x, None if self.axis is None else [self.axis], self.keep_axis, "axis")
        return c.output(dims, _index_type(c, self.type), grad_to=())

    def routes(self, use: Use) -> Routes:
        return use.reduced(use.axes(self.axis), self.keep_axis)


class Argmax(_Extreme):
    """Where the largest entry is. No gradient flows through it.

    >>> preview(Argmax(axis=-1), "f32[batch, 10]")
    i32[batch]
    """


class Argmin(_Extreme):
    """Where the smallest entry is. No gradient flows through it.

    >>> preview(Argmin(axis=-1), "f32[batch, 10]")
    i32[batch]
    """


class _Sorting(_Index):
    dtype_rule = "real-number"
    saves = "nothing"

    axis: Annotated[Axis, "The axis to sort along."] = 0
    direction: Annotated[Literal["asc", "desc"], "The order."] = "asc"
    stable: Annotated[bool, "Whether equal entries keep their order."] = False

    def routes(self, use: Use) -> Routes:
        return Routes([use.mixing(use.axes(self.axis))])


class Sort(_Sorting):
    """The entries in order along an axis."""

    def infer(self, c: Check, x: Tensor) -> Tensor:
        shapes.reduce(c, x, [self.axis], True, "axis")
        return c.output(x.dims, result_dtype(c, x))

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return inputs[0]


class Argsort(_Sorting):
    """The indices that would sort an axis."""

    bounds = NOT_NEGATIVE

    type: Annotated[DTypeName | None, "The indices' dtype; by default the framework's."] = None

    def infer(self, c: Check, x: Tensor) -> Tensor:
        shapes.reduce(c, x, [self.axis], True, "axis")
        result_dtype(c, x)
        return c.output(x.dims, _index_type(c, self.type), grad_to=())
