"""Operators that pick elements, or put them in place."""

from __future__ import annotations

import numpy as np

from modelviz.graphlib.engine.check import LOST
from modelviz.graphlib.frontends.onnx.infer import constants
from modelviz.graphlib.frontends.onnx.infer.context import NOTHING, Call, Refused, rule, shaped
from modelviz.graphlib.frontends.onnx.rules.elementwise import can_follow
from modelviz.graphlib.frontends.onnx.rules.layout import resized
from modelviz.graphlib.rules import shapes, slicing
from modelviz.graphlib.shapes import signs, sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.graphlib.shapes.tensor import ANY, REST, Dim, Tensor


@rule("Slice", "index")
def slice_(
    n: Call,
    x: Tensor,
    starts: Tensor | None = None,
    ends: Tensor | None = None,
    axes: Tensor | None = None,
    steps: Tensor | None = None,
) -> Tensor:
    if x.rank is None:
        return NOTHING
    firsts, stops = (
        constants.whole_numbers(n.either(*each)) for each in (("starts", starts), ("ends", ends))
    )
    axes = n.either("axes", axes)
    listed = constants.integers(axes) if axes else None if firsts is None else list(range(len(firsts)))
    positions = None if listed is None else n.c.axes(x, listed)
    if positions is None:
        return shaped([LOST if n.c.size_guessed else ANY] * x.rank)
    unknown: list[Size] = [UNKNOWN] * len(positions)
    strides: list[Size] = (constants.whole_numbers(steps) or unknown) if steps else [1] * len(positions)
    firsts, stops = firsts or unknown, stops or unknown
    if not len(positions) == len(firsts) == len(stops) == len(strides):
        raise Refused("option-length", "starts, ends, axes and steps must have the same number of entries")
    if 0 in strides:
        raise Refused("slice", "the step of a slice can't be 0")
    dims, values = list(x.dims), constants.array(x)
    for axis, start, stop, step in zip(positions, firsts, stops, strides):
        length = dims[axis].size
        if (
            isinstance(length, int)
            and isinstance(start, int)
            and isinstance(stop, int)
            and isinstance(step, int)
        ):
            picked = _picked(length, start, stop, step)
            dims[axis] = resized(n, dims[axis], len(picked))
            values = None if values is None else values.take(picked, axis) if picked else None
        else:
            dims[axis], values = resized(n, dims[axis], slice_length(length, start, stop, step)), None
    empty = any(dim.size == 0 for dim in dims)
    return shaped(dims, () if empty else None if values is None else constants.flat(values))


def _picked(length: int, start: int, stop: int, step: int) -> range:
    """Python's rule, except that going backwards a start before the front is the front."""
    if step < 0:
        start, stop = max(start, -length), -length - 1 if stop in (2**31 - 1, 2**63 - 1) else stop
    return range(length)[start:stop:step]


def slice_length(length: Size, start: Size, stop: Size, step: Size) -> Size:
    """
    >>> seq = sizes.symbol("seq")
    >>> slice_length(seq, 1, 2**63 - 1, 2), slice_length(seq, -100, seq, 1), slice_length(512, 0, seq, 1)
    (seq//2, min(seq, 100), min(seq, 512))
    """
    backwards = isinstance(step, int) and step < 0
    if backwards:  # the same elements, counted on the reversed axis
        endless = isinstance(stop, int) and stop in (2**31 - 1, 2**63 - 1)
        start, stop, step = -1 - start, stop if endless else -1 - stop, -step
    first, last = slicing.from_front(start, length), slicing.from_front(stop, length)
    if backwards:  # unlike NumPy, ONNX moves a start that lies before the axis onto its first element
        first = signs.smaller(first, length - 1)
    return slicing.count_between(length, first, last, step)


def _require_within(n: Call, indices: Tensor, x: Tensor, axis: int) -> None:
    values, dim = indices.value, x.dims[axis]
    if values and isinstance(dim.size, int):
        ends = (
            (values[0], values[-1]) if isinstance(values, range) else constants.whole_numbers(indices) or ()
        )
        outside = [index for index in ends if isinstance(index, int) and not -dim.size <= index < dim.size]
        if outside:
            message = f"the indices reach {max(outside, key=abs)}, but axis {axis} of {x} has only {dim.size} entries"
            n.c.error("index-range", message, dims=(dim,))


@rule("Gather", "index")
def gather(n: Call, x: Tensor, indices: Tensor) -> Tensor:
    axis = n.c.axis(x, n.get("axis", 0))
    if axis is None or x.rank is None:
        return NOTHING
    _require_within(n, indices, x, axis)
    if indices.rank is None:
        return shaped((REST, *x.dims[axis + 1 :]))
    dims = (*x.dims[:axis], *indices.dims, *x.dims[axis + 1 :])
    if x.value is None or not can_follow(n, dims):
        return shaped(dims)
    values, picks = constants.array(x), constants.integers(indices)
    if values is None or not picks or values.size == 0:
        return shaped(dims)
    return shaped(dims, constants.flat(values.take(picks, axis)))


@rule("GatherElements", "index")
def gather_elements(n: Call, x: Tensor, indices: Tensor) -> Tensor:
    if x.rank is not None and indices.rank is not None and shapes.same_rank(n.c, [x, indices]):
        axis = n.c.axis(x, n.get("axis", 0))
        if axis is not None:
            _require_within(n, indices, x, axis)
    return shaped(indices.dims)


def _indexed_axes(n: Call, x: Tensor, indices: Tensor, batch: int) -> int | None:
    """How many leading axes of `x` the rows of `indices` use up."""
    if not n.c.rank(indices, batch + 1, what="the indices") or x.rank is None:
        return None
    depth = indices.dims[-1]
    if not isinstance(depth.size, int) or depth.doubtful:
        return None
    if batch + depth.size > x.rank:
        raise Refused("rank", f"each index has {depth.size} parts, too many for {x}", rank_of=x)
    return batch + depth.size


@rule("GatherND", "index")
def gather_nd(n: Call, x: Tensor, indices: Tensor) -> Tensor:
    used = _indexed_axes(n, x, indices, max(n.get("batch_dims", 0), 0))
    return NOTHING if used is None else shaped((*indices.dims[:-1], *x.dims[used:]))


@rule("ScatterND", "index")
def scatter_nd(n: Call, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    if (used := _indexed_axes(n, x, indices, 0)) is not None:
        n.expect(updates, "the updates", *indices.dims[:-1], *x.dims[used:], why=f"for the indices {indices}")
    return shaped(x.dims)


@rule("ScatterElements Scatter", "index")
def scatter_elements(n: Call, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    gather_elements(n, x, indices)
    if indices.rank is not None:
        n.expect(updates, "the updates", *indices.dims, why="like the indices")
    return shaped(x.dims)


@rule("OneHot", "index")
def one_hot(n: Call, indices: Tensor, depth: Tensor, values: Tensor) -> Tensor:
    classes = Dim(constants.truncated(constants.scalar(depth)))
    return shaped(shapes.inserted(n.c, indices, indices.dims, n.get("axis", -1), classes))


def _true_count(x: Tensor) -> Size:
    values = constants.elements(x)
    return UNKNOWN if values is None else sizes.total(1 - constants.equal(value, 0) for value in values)


@rule("NonZero", "index")
def non_zero(n: Call, x: Tensor) -> Tensor:
    return shaped([x.rank or UNKNOWN, _true_count(x)])  # for a scalar, the standard and runtimes disagree


@rule("Compress", "index")
def compress(n: Call, x: Tensor, condition: Tensor) -> Tensor:
    count = n.c.derived(_true_count(condition), ())
    if "axis" not in n.attributes:
        return shaped([count])
    return shaped(shapes.replaced(x, n.c.axis(x, n.get("axis", 0)), count))


@rule("Unique", "index")
def unique(n: Call, x: Tensor) -> list[Tensor]:
    whole = "axis" not in n.attributes
    axis = None if whole else n.c.axis(x, n.get("axis", 0))
    values, count = constants.array(x), n.c.derived(UNKNOWN, ())
    if values is not None and values.size and all(isinstance(v, int | float) for v in values.flat):
        rows = values.reshape(-1, 1) if axis is None else np.moveaxis(values, axis, 0)
        count = n.c.derived(len({tuple(np.ravel(row)) for row in rows}), ())
    entries = x.elements if whole else UNKNOWN if axis is None else x.dims[axis].size
    dims = [count] if whole else shapes.replaced(x, axis, count)
    return [shaped(dims), shaped([count]), shaped([entries]), shaped([count])]


@rule("NonMaxSuppression", "index")
def non_max_suppression(n: Call, boxes: Tensor, scores: Tensor, *limits: Tensor | None) -> Tensor:
    n.expect(boxes, "the boxes", ANY, ANY, 4)
    if boxes.rank == 3:
        n.expect(scores, "the scores", boxes.dims[0], ANY, boxes.dims[1], why=f"for the boxes {boxes}")
    return shaped([ANY, 3])
