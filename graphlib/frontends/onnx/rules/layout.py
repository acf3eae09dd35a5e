"""Operators that rearrange, join, split or repeat elements."""

from __future__ import annotations

from itertools import islice
from typing import Any

import numpy as np

from modelviz.graphlib import ops
from modelviz.graphlib.base.wording import counted
from modelviz.graphlib.engine.check import LOST
from modelviz.graphlib.frontends.common.steps import with_new_axes
from modelviz.graphlib.frontends.onnx.infer import constants
from modelviz.graphlib.frontends.onnx.infer.context import NOTHING, Call, Refused, rule, shaped
from modelviz.graphlib.frontends.onnx.rules.sources import dims_in
from modelviz.graphlib.rules import reshaping, shapes
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN, Expr, Size
from modelviz.graphlib.shapes.tensor import ANY, Dim, Tensor, spell


@rule("Reshape=", "shape")
def reshape(c: Call, x: Tensor, shape: Tensor | None = None) -> Tensor:
    asked = dims_in(c, c.either("shape", shape) or NOTHING)
    if asked is None:
        return NOTHING
    numbers = [dim.size for dim in asked if isinstance(dim.size, int)]
    if numbers.count(-1) > 1 or min(numbers, default=0) < -1:
        raise Refused(
            "reshape", f"can't reshape {x} to {spell(asked)}: only one size may be -1, and none lower"
        )
    target: list[Dim | None] = [None if dim.size == -1 else dim._replace(option="shape") for dim in asked]
    for axis, dim in enumerate(asked):
        if dim.size == 0 and not c.get("allowzero", 0):
            if x.rank is not None and axis >= x.rank:
                message = f"can't reshape {x} to {spell(asked)}: 0 copies axis {axis}, which it lacks"
                raise Refused("reshape", message, rank_of=x)
            target[axis] = ANY if x.rank is None else x.dims[axis]
    unknown = [axis for axis, dim in enumerate(asked) if dim.size is UNKNOWN]
    if len(unknown) == 1 and None not in target:  # whatever it is, it takes what is left
        target[unknown[0]] = None
    op = ops.Reshape([-1 if dim is None else dim.size for dim in target])
    if x.rank is None:
        return c.given_by(shaped(dim or ANY for dim in target), op, x)
    given = x._replace(dims=tuple(dim._replace(size=c.run.facts.simplify(dim.size)) for dim in x.dims))
    supply, demand = given.elements, sizes.product(dim.size for dim in target if dim)
    if None in target and isinstance(demand, Expr) and not _has_names_of(supply, demand):
        dims = tuple(dim or c.derived(supply // demand, x.dims) for dim in target)
    else:
        dims = reshaping.reshape(c, given, target)
    return c.given_by(shaped(dims, x.value), op, x)


def _has_names_of(supply: Size, demand: Expr) -> bool:
    """Whether `demand` cancels but for a number. If not, two labels may well stand for one size."""
    number = next(iter(demand.terms.values())) if len(demand.terms) == 1 else 1
    return demand is UNKNOWN or supply is UNKNOWN or sizes.exact_quotient(supply * number, demand) is not None


@rule("Flatten=", "shape")
def flatten(c: Call, x: Tensor) -> Tensor:
    axis = c.get("axis", 1)
    if x.rank is None or (axis != x.rank and c.axis(x, axis) is None):
        return shaped([1 if axis == 0 else ANY, ANY])
    y = shaped([reshaping.merged(c, x.dims[:axis]), reshaping.merged(c, x.dims[axis:])], x.value)
    return c.given_by(y, ops.Flatten() if axis == 1 else ops.Reshape([dim.size for dim in y.dims]), x)


def each_once(x: Tensor, axes: list[int]) -> list[int]:
    """Runtimes let `axes` name an axis twice."""
    return list({axis + (x.rank or 0) if axis < 0 else axis: axis for axis in axes}.values())


@rule("Squeeze=", "shape")
def squeeze(c: Call, x: Tensor, axes: Tensor | None = None) -> Tensor:
    axes = c.either("axes", axes)
    listed = [] if axes is None else constants.integers(axes)
    if listed == [] and all(isinstance(dim.size, int) and not dim.doubtful for dim in x.dims):
        listed = [axis for axis, dim in enumerate(x.dims) if dim.size == 1]
    elif not listed or x.rank is None:  # a named size may be 1 as well, and then the rank differs
        return NOTHING
    return c.apply(ops.Squeeze(each_once(x, listed)), x)


@rule("Unsqueeze=new_axis", "shape")
def unsqueeze(c: Call, x: Tensor, axes: Tensor | None = None) -> Tensor:
    listed = constants.integers(c.either("axes", axes))
    return NOTHING if listed is None else with_new_axes(c, x, listed, "axes")


@rule("Transpose=", "shape")
def transpose(c: Call, x: Tensor) -> Tensor:
    order, c.words = c.numbers("perm") or None, {"axes": "perm"}
    y = c.apply(ops.Transpose(order), c.ranked(x, len(order)) if order and x.rank is None else x)
    return c.following(y, lambda values: values.transpose(order), x)


@rule("Concat=concatenate", "shape")
def concat(c: Call, first: Tensor, *others: Tensor | None) -> Tensor:
    inputs, axis = [first, *filter(None, others)], c.get("axis", 1)
    filled = [x for x in inputs if x.elements != 0]
    if filled and len({x.rank for x in inputs}) == 1:
        inputs = filled  # runtimes don't hold an empty input to the others' sizes
    y = c.apply(ops.Concatenate(axis) if inputs[1:] else ops.Linear(), *inputs)
    if any(x.value is not None for x in inputs):  # one unknown size in a shape must not cost the others
        inputs = [x._replace(value=x.value or constants.whole_numbers(x)) for x in inputs]
    return c.following(y, lambda *parts: np.concatenate(parts, axis), *inputs)


@rule("Split=", "shape")
def split(c: Call, x: Tensor, lengths: Tensor | None = None) -> list[Tensor]:
    axis, lengths, count = c.axis(x, c.get("axis", 0)), c.either("split", lengths), c.op.outputs
    if axis is None:
        return []
    if c.get("num_outputs", count) != count:
        raise Refused(
            "bad-option", f"num_outputs is {c.get('num_outputs', 0)}, but {count} outputs are named"
        )
    parts: Any = count
    if lengths is not None and lengths.elements != 0:
        parts = constants.whole_numbers(lengths) or [UNKNOWN] * count
        if len(parts) != count:
            raise Refused("option-length", f"split gives {len(parts)} sizes for {counted(count, 'output')}")
    elif "num_outputs" in c.attributes:  # the last part may be shorter
        each = sizes.ceil_divide(x.dims[axis].size, count)
        parts = [*[each] * (count - 1), x.dims[axis].size - each * (count - 1)]
    c.words = {"splits": "the number of outputs" if parts is count else "the parts"}
    results, values = c.apply_all(ops.Split(parts, c.get("axis", 0)), x), constants.elements(x)
    if values and x.rank == 1 and not c.size_guessed and all(isinstance(y.elements, int) for y in results):
        rest = iter(values)
        return [c.amended(y, value=tuple(islice(rest, int(str(y.elements))))) for y in results]
    return results


@rule("Expand=broadcast", "shape")
def expand(c: Call, x: Tensor, shape: Tensor) -> Tensor:
    target = dims_in(c, shape)
    if target is None:
        return NOTHING
    if any(isinstance(dim.size, int) and dim.size < 0 for dim in target):
        help = "unlike PyTorch's expand, ONNX's keeps an axis with 1, not with -1"
        raise Refused("broadcast", f"can't expand {x} to {spell(target)}", help)
    dims = shapes.broadcast(c, x.dims, tuple(target))
    whole: Any = [dim.size for dim in dims]
    y = c.given_by(shaped(dims), ops.Broadcast(whole), x)
    return c.following(y, lambda values: np.broadcast_to(values, whole), x)


@rule("Tile=", "shape")
def tile(c: Call, x: Tensor, repeats: Tensor) -> Tensor:
    counts: Any = constants.whole_numbers(repeats)
    if x.rank is None:
        return shaped([ANY] * len(counts) if counts else None)
    counts = [UNKNOWN] * x.rank if counts is None else counts
    c.require_length("repeats", counts, x.rank)
    return c.following(c.apply(ops.Tile(counts), x), lambda values: np.tile(values, counts), x)


@rule("Pad=", "shape")
def pad(
    c: Call, x: Tensor, pads: Tensor | None = None, fill: Tensor | None = None, axes: Tensor | None = None
) -> Tensor:
    if x.rank is None:
        return NOTHING
    listed = list(range(x.rank)) if axes is None else constants.integers(axes)
    positions = None if listed is None else c.axes(x, listed)
    if positions is None:
        return shaped([LOST if c.size_guessed else ANY] * x.rank)
    amounts = constants.whole_numbers(c.either("pads", pads)) or [UNKNOWN] * 2 * len(positions)
    c.require_length("pads", amounts, 2 * len(positions))
    by_axis = dict(zip(positions, zip(amounts, amounts[len(positions) :])))
    sides: Any = [by_axis.get(axis, (0, 0)) for axis in range(x.rank)]
    y = shaped(c.resized(dim, dim.size + low + high) for dim, (low, high) in zip(x.dims, sides))
    filler: Any = constants.scalar(fill) if fill else c.get("value", 0.0)
    for dim, amount in zip(x.dims * 2, (side[end] for end in (0, 1) for side in sides)):
        if c.get("mode", "") == "reflect" and c.exceeds(amount, 0) and c.exceeds(amount + 1, dim.size):
            message = f"reflecting {amount} entries needs an axis longer than that, but {x} has {dim.size}"
            c.error("padding", message, dims=(dim,))
    mode: Any = c.get("mode", "constant")
    if (
        x.rank == 1
        and mode == "constant"
        and all(isinstance(amount, int) and amount >= 0 for amount in amounts)
    ):
        return c.following(y, lambda values: np.pad(values, sides, constant_values=filler), x)
    c.lowers = (
        x.rank > 2 and sides[0] == sides[1] == (0, 0) and mode in ("constant", "reflect", "edge", "wrap")
    )
    return c.given_by(y, ops.Pad(sides[2:], filler, mode=mode), x)


@rule("DepthToSpace=pixel_shuffle SpaceToDepth=pixel_unshuffle", "shape")
def move_blocks(c: Call, x: Tensor) -> Tensor:
    c.lowers = c.get("mode", "DCR") == "CRD"
    return c.apply(c.ours(c.count("blocksize")), c.ranked(x, 4, "[batch, channels, height, width]"))
