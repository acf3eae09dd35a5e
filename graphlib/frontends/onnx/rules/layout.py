"""Operators that rearrange, join, split or repeat elements."""

from __future__ import annotations

import numpy as np

from modelviz.graphlib.base.wording import counted
from modelviz.graphlib.engine.check import LOST
from modelviz.graphlib.frontends.onnx.infer import constants
from modelviz.graphlib.frontends.onnx.infer.context import NOTHING, Call, Refused, rule, shaped
from modelviz.graphlib.frontends.onnx.rules.elementwise import can_follow
from modelviz.graphlib.frontends.onnx.rules.sources import dims_in
from modelviz.graphlib.rules import reshaping, shapes, windows
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN, Expr, Size
from modelviz.graphlib.shapes.tensor import ANY, Dim, Tensor, spell


@rule("Reshape", "shape")
def reshape(n: Call, x: Tensor, shape: Tensor | None = None) -> Tensor:
    c, asked = n.c, dims_in(n, n.either("shape", shape) or NOTHING)
    if asked is None:
        return NOTHING
    numbers = [dim.size for dim in asked if isinstance(dim.size, int)]
    if numbers.count(-1) > 1 or min(numbers, default=0) < -1:
        raise Refused(
            "reshape", f"can't reshape {x} to {spell(asked)}: only one size may be -1, and none lower"
        )
    target: list[Dim | None] = [None if dim.size == -1 else dim for dim in asked]
    for axis, dim in enumerate(asked):
        if dim.size == 0 and not n.get("allowzero", 0):
            if x.rank is not None and axis >= x.rank:
                message = f"can't reshape {x} to {spell(asked)}: 0 copies axis {axis}, which it lacks"
                raise Refused("reshape", message, rank_of=x)
            target[axis] = ANY if x.rank is None else x.dims[axis]
    unknown = [axis for axis, dim in enumerate(asked) if dim.size is UNKNOWN]
    if len(unknown) == 1 and None not in target:  # whatever it is, it takes what is left
        target[unknown[0]] = None
    if x.rank is None:
        return shaped(dim or ANY for dim in target)
    x = x._replace(dims=tuple(dim._replace(size=c.run.facts.simplify(dim.size)) for dim in x.dims))
    supply, demand = x.elements, sizes.product(dim.size for dim in target if dim)
    if None in target and isinstance(demand, Expr) and not _has_names_of(supply, demand):
        return shaped((dim or c.derived(supply // demand, x.dims) for dim in target), x.value)
    return shaped(reshaping.reshape(c, x, target), x.value)


def _has_names_of(supply: Size, demand: Expr) -> bool:
    """Whether `demand` cancels but for a number. If not, two labels may well stand for one size."""
    number = next(iter(demand.terms.values())) if len(demand.terms) == 1 else 1
    return demand is UNKNOWN or supply is UNKNOWN or sizes.exact_quotient(supply * number, demand) is not None


@rule("Flatten", "shape")
def flatten(n: Call, x: Tensor) -> Tensor:
    axis = n.get("axis", 1)
    if x.rank is None or (axis != x.rank and n.c.axis(x, axis) is None):
        return shaped([1 if axis == 0 else ANY, ANY])
    return shaped([reshaping.merged(n.c, x.dims[:axis]), reshaping.merged(n.c, x.dims[axis:])], x.value)


def each_once(x: Tensor, axes: list[int]) -> list[int]:
    """Runtimes let `axes` name an axis twice."""
    return list({axis + (x.rank or 0) * (axis < 0): axis for axis in axes}.values())


@rule("Squeeze", "shape")
def squeeze(n: Call, x: Tensor, axes: Tensor | None = None) -> Tensor:
    c, axes = n.c, n.either("axes", axes)
    listed = [] if axes is None else constants.integers(axes)
    if listed is None or x.rank is None:
        return NOTHING
    if not listed:  # a named size may be 1 as well, and then the rank differs
        certain = all(isinstance(dim.size, int) and not dim.doubtful for dim in x.dims)
        return shaped([dim for dim in x.dims if dim.size != 1], x.value) if certain else NOTHING
    positions = c.axes(x, each_once(x, listed))
    if positions is None:
        return NOTHING
    for axis in positions:
        if not x.dims[axis].doubtful and not c.equal(x.dims[axis].size, 1):
            message = f"can't squeeze axis {axis} of {x}: its size is {x.dims[axis].size}, not 1"
            raise Refused("squeeze", message, dims=(x.dims[axis],))
    return shaped([dim for axis, dim in enumerate(x.dims) if axis not in positions], x.value)


@rule("Unsqueeze", "shape")
def unsqueeze(n: Call, x: Tensor, axes: Tensor | None = None) -> Tensor:
    listed = constants.integers(n.either("axes", axes))
    if listed is None or x.rank is None:
        return NOTHING
    positions = {n.c.axis(x, axis, "axes", extra=len(listed)) for axis in listed}
    if None in positions:
        return NOTHING
    if len(positions) < len(listed):
        raise Refused("axis", f"axes names an axis twice: {listed}")
    rest = iter(x.dims)
    return shaped(
        [Dim(1) if axis in positions else next(rest) for axis in range(x.rank + len(listed))], x.value
    )


@rule("Transpose", "shape")
def transpose(n: Call, x: Tensor) -> Tensor:
    order = n.numbers("perm")
    if x.rank is None:
        return shaped([ANY] * len(order) if order else None)
    order = order or list(reversed(range(x.rank)))
    n.require_length("perm", order, x.rank)
    positions, values = n.c.axes(x, order, "perm"), constants.array(x)
    if positions is None:
        return NOTHING
    value = None if values is None else constants.flat(values.transpose(positions))
    return shaped([x.dims[axis] for axis in positions], value)


@rule("Concat", "shape")
def concat(n: Call, first: Tensor, *others: Tensor | None) -> Tensor:
    inputs, axis = [first, *filter(None, others)], n.get("axis", 1)
    filled = [x for x in inputs if x.elements != 0]
    if filled and len(filled) < len(inputs) and len({x.rank for x in inputs}) == 1:
        inputs = filled  # runtimes don't hold an empty input to the others' sizes
    dims = shapes.concatenate(n.c, inputs, axis)
    if dims is None or not can_follow(n, dims) or all(x.value is None for x in inputs):
        return shaped(dims)
    parts = [_elements_or_unknown(x) for x in inputs]
    arrays = [part for part in parts if part is not None]
    return shaped(dims, constants.flat(np.concatenate(arrays, axis)) if len(arrays) == len(parts) else None)


def _elements_or_unknown(x: Tensor) -> constants.Array | None:
    """One unknown size in a shape must not cost the others."""
    if (values := constants.array(x)) is not None:
        return values
    shape = constants.small_shape(x.shape)
    return None if shape is None else np.full(shape, UNKNOWN, dtype=object)


@rule("Split", "shape")
def split(n: Call, x: Tensor, lengths: Tensor | None = None) -> list[Tensor]:
    axis = n.c.axis(x, n.get("axis", 0))
    if axis is None:
        return []
    dim, lengths = x.dims[axis], n.either("split", lengths)
    if lengths is None or lengths.elements == 0:
        parts = _equal_parts(n, x, dim)
    else:
        parts = constants.whole_numbers(lengths) or [UNKNOWN] * n.outputs
        if len(parts) != n.outputs:
            raise Refused(
                "option-length", f"split gives {len(parts)} sizes for {counted(n.outputs, 'output')}"
            )
        message = (
            f"the parts {spell(parts)} add up to {sizes.total(parts)}, but axis {axis} of {x} is {dim.size}"
        )
        n.c.fits(dim, Dim(sizes.total(parts)), message)
    results, start = [], 0
    values = constants.elements(x) if x.rank == 1 else None
    for part in parts:
        values = values if isinstance(part, int) else None
        stop = start + part if isinstance(part, int) else start
        piece = n.c.derived(part, [dim] if lengths is None else [])
        results.append(shaped(shapes.replaced(x, axis, piece), values and values[start:stop]))
        start = stop
    return results


def _equal_parts(n: Call, x: Tensor, dim: Dim) -> list[Size]:
    count = n.outputs
    if n.get("num_outputs", count) != count:
        raise Refused(
            "bad-option", f"num_outputs is {n.get('num_outputs', 0)}, but {count} outputs are named"
        )
    if "num_outputs" in n.attributes:  # the last part may be shorter
        each = sizes.ceil_divide(dim.size, count)
        return [*[each] * (count - 1), dim.size - each * (count - 1)]
    if not dim.doubtful and not n.c.divides(count, dim.size):
        n.c.error("not-divisible", f"can't split the {dim.size} of {x} into {count} equal parts", dims=(dim,))
    return [dim.size // count] * count


@rule("Expand", "shape")
def expand(n: Call, x: Tensor, shape: Tensor) -> Tensor:
    target = dims_in(n, shape)
    if target is None:
        return NOTHING
    if any(isinstance(dim.size, int) and dim.size < 0 for dim in target):
        help = "unlike PyTorch's expand, ONNX's keeps an axis with 1, not with -1"
        raise Refused("broadcast", f"can't expand {x} to {spell(target)}", help)
    dims, values = shapes.broadcast(n.c, x.dims, tuple(target)), constants.array(x)
    small = constants.small_shape(dim.size for dim in dims)
    if values is None or small is None or n.c.size_guessed:
        return shaped(dims)
    return shaped(dims, constants.flat(np.broadcast_to(values, small)))


@rule("Tile", "shape")
def tile(n: Call, x: Tensor, repeats: Tensor) -> Tensor:
    counts = constants.whole_numbers(repeats)
    if x.rank is None:
        return shaped([ANY] * len(counts) if counts else None)
    counts = [UNKNOWN] * x.rank if counts is None else counts
    n.require_length("repeats", counts, x.rank)
    dims = tuple(resized(n, dim, dim.size * count) for dim, count in zip(x.dims, counts))
    values, numbers = constants.array(x), constants.integers(repeats)
    if values is None or numbers is None or not can_follow(n, dims) or values.size == 0:
        return shaped(dims)
    return shaped(dims, constants.flat(np.tile(values, numbers)))


def resized(n: Call, dim: Dim, size: Size) -> Dim:
    """As `Check.resized`, but never the very same axis when unknown: a reshape would cancel the two."""
    return n.c.derived(size, [dim]) if size is UNKNOWN else n.c.resized(dim, size)


@rule("Pad", "shape")
def pad(
    n: Call, x: Tensor, pads: Tensor | None = None, fill: Tensor | None = None, axes: Tensor | None = None
) -> Tensor:
    if x.rank is None:
        return NOTHING
    listed = list(range(x.rank)) if axes is None else constants.integers(axes)
    positions = None if listed is None else n.c.axes(x, listed)
    if positions is None:
        return shaped([LOST if n.c.size_guessed else ANY] * x.rank)
    amounts = constants.whole_numbers(n.either("pads", pads))
    if amounts is None:
        amounts = [UNKNOWN for _ in range(2 * len(positions))]
    n.require_length("pads", amounts, 2 * len(positions))
    dims = list(x.dims)
    for axis, low, high in zip(positions, amounts, amounts[len(positions) :]):
        dims[axis] = resized(n, dims[axis], dims[axis].size + low + high)
    values = constants.elements(x) if x.rank == 1 and n.get("mode", "constant") == "constant" else None
    match amounts:
        case [int(low), int(high)] if (
            values is not None and 0 <= min(low, high) <= low + high < constants.MOST
        ):
            filler = [constants.scalar(fill) if fill else n.get("value", 0.0)]
            return shaped(dims, [*filler * low, *values, *filler * high])
    return shaped(dims)


@rule("DepthToSpace SpaceToDepth", "shape")
def move_blocks(n: Call, x: Tensor) -> Tensor:
    c, block = n.c, n.count("blocksize")
    image = windows.image(c, x, "first", 2)
    if image is None:
        return shaped([ANY] * 4 if x.rank is None else None)

    def divided(dim: Dim, divisor: int) -> Dim:
        if not dim.doubtful and not c.size_guessed and not c.divides(divisor, dim.size):
            message = f"blocksize {block} needs a multiple of {divisor}, but {x} has {dim.size}"
            c.error("not-divisible", message, dims=(dim,))
        return resized(n, dim, dim.size // divisor)

    if n.op_type == "DepthToSpace":
        spatial = [resized(n, dim, dim.size * block) for dim in image.spatial]
        return shaped(image.dims(divided(image.channels, block * block), spatial))
    channels = resized(n, image.channels, image.channels.size * block * block)
    return shaped(image.dims(channels, [divided(dim, block) for dim in image.spatial]))
