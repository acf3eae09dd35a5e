"""Operators that pick elements, or put them in place."""

from __future__ import annotations

from itertools import starmap

import numpy as np

from modelviz.graphlib import ops
from modelviz.graphlib.engine.check import LOST
from modelviz.graphlib.frontends.onnx.infer import constants
from modelviz.graphlib.frontends.onnx.infer.context import NOTHING, Call, Refused, rule, shaped
from modelviz.graphlib.ir.options.subscript import Span, Subscript
from modelviz.graphlib.rules import shapes
from modelviz.graphlib.rules.dtypes import require_within
from modelviz.graphlib.shapes import dtypes, signs, sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.graphlib.shapes.tensor import ANY, UNRANKED, Dim, Tensor


@rule("Slice=index", "index")
def slice_(
    c: Call,
    x: Tensor,
    starts: Tensor | None = None,
    ends: Tensor | None = None,
    axes: Tensor | None = None,
    steps: Tensor | None = None,
) -> Tensor:
    if x.rank is None:
        return NOTHING
    firsts, stops = map(constants.whole_numbers, (c.either("starts", starts), c.either("ends", ends)))
    axes = c.either("axes", axes)
    listed = constants.integers(axes) if axes else None if firsts is None else list(range(len(firsts)))
    positions = None if listed is None else c.axes(x, listed)
    if positions is None:
        return shaped([LOST if c.size_guessed else ANY] * x.rank)
    unknown: list[Size] = [UNKNOWN] * len(positions)
    strides: list[Size] = (constants.whole_numbers(steps) or unknown) if steps else [1] * len(positions)
    firsts, stops = firsts or unknown, stops or unknown
    if not len(positions) == len(firsts) == len(stops) == len(strides):
        raise Refused("option-length", "starts, ends, axes and steps must have the same number of entries")
    spans = [Span()] * x.rank
    for axis, *bounds in zip(positions, firsts, stops, strides):
        spans[axis] = span_of(x.dims[axis].size, *bounds)
    y = c.apply(ops.Index(Subscript(tuple(spans))), x)
    is_plain = all(isinstance(bound, int | None) for span in spans for bound in span)
    return c.following(y, lambda values: values[tuple(starmap(slice, spans))], x) if is_plain else y


def span_of(length: Size, start: Size, stop: Size, step: Size) -> Span:
    """The same slice by NumPy's rule. Going backwards, ONNX moves a start before the axis onto its first element."""
    if isinstance(step, int) and step < 0 and signs.never_negative(-start - 1):
        start = -signs.smaller(-start, length)
    return Span(start, None if stop in (2**31 - 1, 2**63 - 1) else stop, None if step == 1 else step)


@rule("Gather=take", "index")
def gather(c: Call, x: Tensor, indices: Tensor, *, option: str = "axis") -> Tensor:
    axis = c.axis(x, c.get(option, 0))
    if axis is None or x.rank is None:
        return NOTHING
    is_a_table = c.owns(x) and (x.rank, axis) == (2, 0)
    require_within(c, indices, x.dims[axis].size, "the table" if is_a_table else f"axis {axis} of {x}")
    leading = UNRANKED if indices.rank is None else (*x.dims[:axis], *indices.dims)
    y = shaped((*leading, *x.dims[axis + 1 :]))
    picks = constants.integers(indices) if indices.dtype in dtypes.INTEGERS else None
    if picks and indices.rank == 0:
        y = c.given_by(y, ops.Index(Subscript((*[Span()] * axis, picks[0]))), x)
    elif is_a_table:
        y = c.given_by(y, ops.Embedding(x.dims[0].size, x.dims[1].size), indices)
    else:
        y = c.given_by(y, ops.Take(axis), x, indices)
    return c.following(y, lambda values: values.take(picks, axis), x) if picks else y


@rule("GatherElements", "index")
def gather_elements(c: Call, x: Tensor, indices: Tensor) -> Tensor:
    if x.rank is not None and indices.rank is not None and shapes.same_rank(c, [x, indices]):
        axis = c.axis(x, c.get("axis", 0))
        if axis is not None:
            require_within(c, indices, x.dims[axis].size, f"axis {axis} of {x}")
        for position, (have, asked) in enumerate(zip(x.dims, indices.dims)):
            if axis not in (None, position) and c.exceeds(asked.size, have.size):
                message = f"the indices {indices} may be larger than {x} only on axis {axis}, not on axis {position}"
                c.error("size-mismatch", message, dims=(have, asked))
    return shaped(indices.dims)


def _indexed_axes(c: Call, x: Tensor, indices: Tensor, batch: int) -> int | None:
    """How many leading axes of `x` the rows of `indices` use up."""
    if not c.rank(indices, batch + 1, what="the indices") or x.rank is None:
        return None
    depth = indices.dims[-1]
    if not isinstance(depth.size, int) or depth.doubtful:
        return None
    if batch + depth.size > x.rank:
        raise Refused("rank", f"each index has {depth.size} parts, too many for {x}", rank_of=x)
    return batch + depth.size


@rule("GatherND", "index")
def gather_nd(c: Call, x: Tensor, indices: Tensor) -> Tensor:
    used = _indexed_axes(c, x, indices, max(c.get("batch_dims", 0), 0))
    return NOTHING if used is None else shaped((*indices.dims[:-1], *x.dims[used:]))


@rule("ScatterND", "index")
def scatter_nd(c: Call, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    if (used := _indexed_axes(c, x, indices, 0)) is not None:
        c.expect(updates, "the updates", *indices.dims[:-1], *x.dims[used:], why=f"for the indices {indices}")
    return shaped(x.dims)


@rule("ScatterElements Scatter", "index")
def scatter_elements(c: Call, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    gather_elements(c, x, indices)
    if indices.rank is not None:
        c.expect(updates, "the updates", *indices.dims, why="like the indices")
    return shaped(x.dims)


@rule("OneHot", "index")
def one_hot(c: Call, indices: Tensor, depth: Tensor, values: Tensor) -> Tensor:
    classes = Dim(constants.truncated(constants.scalar(depth)))
    return shaped(shapes.inserted(c, indices, indices.dims, c.get("axis", -1), classes))


def _true_count(x: Tensor) -> Size:
    values = constants.elements(x)
    return UNKNOWN if values is None else sizes.total(1 - constants.equal(value, 0) for value in values)


@rule("NonZero", "index")
def non_zero(c: Call, x: Tensor) -> Tensor:
    return shaped([x.rank or UNKNOWN, _true_count(x)])  # for a scalar, the standard and runtimes disagree


@rule("Compress", "index")
def compress(c: Call, x: Tensor, condition: Tensor) -> Tensor:
    count = c.derived(_true_count(condition), ())
    if "axis" not in c.attributes:
        return shaped([count])
    return shaped(shapes.replaced(x, c.axis(x, c.get("axis", 0)), count))


@rule("Unique", "index")
def unique(c: Call, x: Tensor) -> list[Tensor]:
    whole = "axis" not in c.attributes
    axis = None if whole else c.axis(x, c.get("axis", 0))
    values, count = constants.array(x), c.derived(UNKNOWN, ())
    if values is not None and values.size and all(isinstance(v, int | float) for v in values.flat):
        rows = values.reshape(-1, 1) if axis is None else np.moveaxis(values, axis, 0)
        count = c.derived(len({tuple(np.ravel(row)) for row in rows}), ())
    entries = x.elements if whole else UNKNOWN if axis is None else x.dims[axis].size
    dims = [count] if whole else shapes.replaced(x, axis, count)
    return [shaped(dims), shaped([count]), shaped([entries]), shaped([count])]


@rule("NonMaxSuppression", "index")
def non_max_suppression(c: Call, boxes: Tensor, scores: Tensor, *limits: Tensor | None) -> Tensor:
    c.expect(boxes, "the boxes", ANY, ANY, 4)
    if boxes.rank == 3:
        c.expect(scores, "the scores", boxes.dims[0], ANY, boxes.dims[1], why=f"for the boxes {boxes}")
    return shaped([ANY, 3])
