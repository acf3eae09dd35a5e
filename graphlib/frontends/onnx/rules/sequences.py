"""Operators on sequences and optional values."""

from __future__ import annotations

from modelviz.graphlib.base import limits
from modelviz.graphlib.frontends.onnx.infer import constants
from modelviz.graphlib.frontends.onnx.infer.context import NOTHING, Call, Refused, rule, shaped
from modelviz.graphlib.frontends.onnx.infer.sequences import (
    Contents,
    container,
    contents_of,
    either,
    sequence_of,
)
from modelviz.graphlib.rules import shapes
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN
from modelviz.graphlib.shapes.tensor import ANY, UNRANKED, Dim, Tensor


@rule("SequenceEmpty", "shape")
def empty(c: Call) -> Tensor:
    return sequence_of([])._replace(dtype=c.dtype("dtype", "f32"))


@rule("SequenceConstruct", "shape")
def construct(c: Call, *items: Tensor | None) -> Tensor:
    return sequence_of([item or NOTHING for item in items])


def _position(position: Tensor | None, items: tuple[Tensor, ...] | None, spare: int = 0) -> int | None:
    """Where in `items` an operator works: by default, at the end. `spare` allows one place past it."""
    if items is None:
        return None
    index = len(items) - 1 + spare if position is None else constants.size_in(position)
    if not isinstance(index, int):
        return None
    if not -len(items) <= index < len(items) + spare:
        raise Refused("index-range", f"the position is {index}, but the sequence's length is {len(items)}")
    return index + len(items) if index < 0 else index


@rule("SequenceInsert", "shape")
def insert(c: Call, sequence: Tensor, x: Tensor, position: Tensor | None = None) -> Tensor:
    held = contents_of(sequence)
    each, index = either(held.each, x) if held.each else x, _position(position, held.items, spare=1)
    if held.items is None or index is None or len(held.items) >= limits.OUTPUTS:
        return container(Contents(each, held.length + 1))
    return container(Contents(each, held.length + 1, (*held.items[:index], x, *held.items[index:])))


@rule("SequenceErase", "shape")
def erase(c: Call, sequence: Tensor, position: Tensor | None = None) -> Tensor:
    held = contents_of(sequence)
    index = _position(position, held.items)
    if held.items is None or index is None:
        return container(Contents(held.each, held.length - 1))
    return sequence_of([*held.items[:index], *held.items[index + 1 :]])


@rule("SequenceAt", "index")
def at(c: Call, sequence: Tensor, position: Tensor) -> Tensor:
    held = contents_of(sequence)
    index = _position(position, held.items)
    item = held.each if held.items is None or index is None else held.items[index]
    return item or shaped(None, dtype=sequence.dtype)


@rule("SequenceLength", "shape")
def length(c: Call, sequence: Tensor) -> Tensor:
    return shaped((), [contents_of(sequence).length])


@rule("SplitToSequence", "shape")
def split_to_sequence(c: Call, x: Tensor, split: Tensor | None = None) -> Tensor:
    axis = c.axis(x, c.get("axis", 0))
    if axis is None:
        return container(Contents(Tensor(x.dtype)))
    whole = x.dims[axis].size

    def part(size: sizes.Size) -> Tensor:
        kept = (Dim(size, origin=c.node.id),) if split is not None or c.get("keepdims", 1) else ()
        return Tensor(x.dtype, (*x.dims[:axis], *kept, *x.dims[axis + 1 :]))

    if split is not None and split.rank != 0:
        listed = constants.whole_numbers(split) if split.rank else None
        return container(Contents(part(UNKNOWN))) if listed is None else sequence_of([*map(part, listed)])
    each = 1 if split is None else constants.size_in(split)
    count = sizes.ceil_divide(whole, each)
    if isinstance(count, int) and 0 < count <= limits.OUTPUTS:
        return sequence_of([*[part(each)] * (count - 1), part(whole - each * (count - 1))])
    return container(Contents(part(each if count * each == whole else UNKNOWN), count))


@rule("ConcatFromSequence", "shape")
def concat_from_sequence(c: Call, sequence: Tensor) -> Tensor:
    held, axis = contents_of(sequence), c.get("axis", 0)
    each = held.each or NOTHING
    if c.get("new_axis", 0):
        dims = shapes.inserted(c, each, each.dims, axis, c.derived(held.length, ()))
    elif held.items:
        dims = shapes.concatenate(c, held.items, axis)
    else:
        position = c.axis(each, axis)
        size = UNKNOWN if position is None else each.dims[position].size * held.length
        dims = shapes.replaced(each, position, ANY._replace(size=size))
    return shaped(dims or UNRANKED, dtype=sequence.dtype)


@rule("Optional", "shape")
def optional(c: Call, x: Tensor | None = None) -> Tensor:
    return (x or c.get("type", NOTHING))._replace(optional=True)


@rule("OptionalGetElement", "shape")
def get_element(c: Call, x: Tensor) -> Tensor:
    return x._replace(optional=False)


@rule("OptionalHasElement", "shape")
def has_element(c: Call, x: Tensor | None = None) -> Tensor:
    return shaped(())
