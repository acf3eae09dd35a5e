"""Lowerings of indexing, of writes into a tensor, and of the calls that cut one into parts."""

from __future__ import annotations

from collections.abc import Sequence
from types import EllipsisType
from typing import Any

from modelviz.graphlib import ops
from modelviz.graphlib.frontends.torch.lower.sources import filled
from modelviz.graphlib.frontends.torch.lower.table import (
    Array,
    AxisOf,
    Result,
    Sizes,
    Term,
    exact_if,
    expect,
    expect_shape,
    listed,
    lowers,
    plus,
    require,
    shaped,
    step,
    times,
)
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.ir.lowering import Step
from modelviz.graphlib.ir.options.subscript import Span, Subscript
from modelviz.graphlib.ops.expected import HasRank
from modelviz.graphlib.rules.slicing import slice_length
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size

_MASKS = "bool", "u8"


def _index(x: Result, entries: Sequence[Any]) -> Step:
    return step(ops.Index, x, at=Subscript(tuple(entries)))


def _along(x: Array, dim: int, entry: Size | Span) -> Step:
    return _index(x, [*[Span()] * x.axis(dim), entry])


def _entries(given: Any) -> list[Any]:
    """What stands between the brackets. A list of ints is one entry, and any other list is read as a tuple."""
    is_a_sequence = isinstance(given, list) and not all(isinstance(item, int) for item in given)
    entries = list(map(_entry, given if is_a_sequence or isinstance(given, tuple) else [given]))
    require(entries.count(...) < 2)
    return entries


def _entry(item: object) -> object:
    if isinstance(item, slice):
        ends = [UNKNOWN if isinstance(end, Array) else end for end in (item.start, item.stop, item.step)]
        require(all(isinstance(end, Size | None) for end in ends) and ends[2] != 0)
        return Span(*ends)
    if isinstance(item, list | tuple):
        require(item and all(type(each) is int for each in item))
        return list(item)
    require(isinstance(item, Size | Array | EllipsisType | None) and type(item) is not bool)
    return item


def _for_every_axis(x: Array, entries: list[Any]) -> list[Any]:
    rest = entries.index(...) if ... in entries else len(entries)
    missing = x.rank - sum(each is not None and each is not ... for each in entries)
    require(missing >= 0)
    return [*entries[:rest], *[Span()] * missing, *entries[rest + 1 :]]


def _is_sure(entries: Sequence[Any]) -> bool:
    return not any(end is UNKNOWN for entry in entries if isinstance(entry, Span) for end in entry)


def _is_a_mask(entry: object) -> bool:
    return isinstance(entry, Array) and entry.dtype in _MASKS


def _expect_to_fit(call: Invocation, x: Array, entries: Sequence[Any]) -> None:
    """A mask has the shape of the axes that it picks from, and constant indices stay within their axis."""
    spans = [each.rank if _is_a_mask(each) else int(each is not None and each is not ...) for each in entries]
    at, spare = 0, x.rank - sum(spans)
    for entry, span in zip(entries, spans) if spare >= 0 else ():
        if _is_a_mask(entry):
            axes = [AxisOf(x, axis) for axis in range(at, at + span)]
            expect_shape(call, "the mask", entry, axes, "(the axes that it picks from)")
        elif isinstance(entry, Array):
            expect(call, ops.Take, x, entry, axis=at)
        at += spare if entry is ... else span


@lowers("getitem")
def index(call: Invocation, x: Array, given: Any) -> Result:
    entries = _entries(given)
    _expect_to_fit(call, x, entries)
    require(not any(map(_is_a_mask, entries)))
    picks = any(isinstance(entry, Array | list) for entry in entries)
    return exact_if(_is_sure(entries), _pick(x, _for_every_axis(x, entries)) if picks else _index(x, entries))


def _pick(x: Array, entries: list[Any]) -> Result:
    """Indexing by tensors or lists. The rest of the index is applied first, as PyTorch does."""
    lengths, shape, picked = iter(x.shape), list[Size](), dict[int, Any]()
    for entry in entries:
        length = 1 if entry is None else next(lengths)
        if isinstance(entry, Array | list):
            picked[len(shape)] = entry
        if entry is None or isinstance(entry, Array | list | Span):
            shape.append(slice_length(length, *entry) if isinstance(entry, Span) else length)
    plain = [Span() if isinstance(entry, Array | list) else entry for entry in entries]
    source = x if all(entry == Span() for entry in plain) else _index(x, plain)
    axes = list(picked)
    indices = [
        each if isinstance(each, Array) else step(ops.Constant, dtype="i64", value=each)
        for each in picked.values()
    ]
    if len(axes) == 1:
        return step(ops.Take, source, indices[0], axis=axes[0])
    first = axes[0]
    if axes[-1] - first >= len(axes):  # axes that stand apart come to the front
        source, first = (
            step(ops.Transpose, source, axes=(*axes, *(at for at in range(len(shape)) if at not in axes))),
            0,
        )
    place: Result = step(ops.Remainder, indices[0], shape[axes[0]])  # a negative index counts from the end
    for axis, index in zip(axes[1:], indices[1:]):
        place = plus(times(place, shape[axis]), step(ops.Remainder, index, shape[axis]))
    merged = step(ops.Flatten, source, axes=tuple(range(first, first + len(axes))))
    return step(ops.Take, merged, place, axis=first)


@lowers("setitem")
def write(call: Invocation, x: Array, given: Any, value: Term) -> Result:
    entries = _entries(given)
    _expect_to_fit(call, x, entries)
    first, is_number = next(iter(entries), None), not (isinstance(value, Array) and value.rank)
    if len(entries) == 1 and isinstance(first, Array) and first.dtype == "bool" and is_number:
        mask = _index(first, [..., *[None] * (x.rank - first.rank)]) if x.rank > first.rank else first
        return step(ops.Select, mask, value, x)
    if any(isinstance(entry, Array | list | None) for entry in entries):
        return write_somewhere(call, x, entries, value)
    entries = _for_every_axis(x, entries)
    if not _is_sure(entries) or any(
        isinstance(entry, Span) and entry.step not in (None, 1) for entry in entries
    ):
        return write_somewhere(call, x, value)
    box = [slice_length(size, *entry) for size, entry in zip(x.shape, entries) if isinstance(entry, Span)]
    if 0 in box or (isinstance(value, Array) and value.rank > len(box)):
        return write_somewhere(call, x, value)
    part = _copied(value, box, x)
    if len(box) < x.rank:
        part = _index(part, [Span() if isinstance(entry, Span) else None for entry in entries])
    if all(entry == Span() for entry in entries):
        return part
    return step(ops.PutSlice, x, part, start_indices=tuple(map(_start, x.shape, entries)))


def _start(size: Size, entry: Size | Span) -> Size:
    if not isinstance(entry, Span):
        return entry
    return 0 if entry.start is None else size - slice_length(size, entry.start, None, None)


def _copied(value: Term, shape: Sequence[Size], into: Array) -> Result:
    if not isinstance(value, Array):
        return filled(shape, into.dtype, value)
    converted = value if value.dtype == into.dtype else step(ops.AsType, value, dtype=into.dtype)
    return converted if value.shape == tuple(shape) else step(ops.Broadcast, converted, shape=tuple(shape))


@lowers("copy")
def copy(call: Invocation, x: Array, other: Array, non_blocking: bool = False) -> Result:
    return _copied(other, x.shape, x)


@lowers(
    "scatter scatter_add scatter_reduce index_add index_copy index_fill index_put masked_scatter fill_diagonal"
)
def write_somewhere(call: Invocation, x: Array, *rest: Any) -> Result:
    """A write whose places we can't say. The elements that it leaves alone stay where they are."""
    require(all(output.shape == x.value.shape for output in call.outputs))  # masked_scatter broadcasts
    return shaped(x, x.shape, range(x.rank), *(each for each in listed(rest) if isinstance(each, Array)))


@lowers("select")
def select(call: Invocation, x: Array, dim: int, index: Size) -> Result:
    return _along(x, dim, index)


@lowers("narrow")
def narrow(call: Invocation, x: Array, dim: int, start: Size, length: Size) -> Result:
    return step(ops.SliceAlongAxis, x, start_index=start, len=length, axis=dim)


@lowers("split split_with_sizes chunk")
def split(call: Invocation, x: Array, parts: Sizes, dim: int = 0) -> list[Step]:
    if isinstance(parts, Size):
        whole, count = x.shape[x.axis(dim)], len(call.outputs)
        require(parts != 0 and count)
        each = sizes.ceil_divide(whole, parts) if call.name == "chunk" else parts
        if each * count != whole:
            return [_along(x, dim, Span(each * at, each * (at + 1))) for at in range(count)]
        parts = [each] * count
    require(parts)
    first = step(
        ops.Split,
        x,
        splits=len(parts) if len(set(parts)) == 1 and not call.has_failed else tuple(parts),
        axis=dim,
    )
    return [first._replace(output=at) for at in range(len(parts))]


@lowers("unbind")
def unbind(call: Invocation, x: Array, dim: int = 0) -> list[Step]:
    return [_along(x, dim, at) for at in range(len(call.outputs))]


@lowers("index_select")
def index_select(call: Invocation, x: Array, dim: int, index: Array) -> Result:
    expect(call, HasRank, index, least=0, most=1, what="the index")
    require(x.rank)
    return step(ops.Take, x, index if index.rank else step(ops.NewAxis, index, axis=0), axis=dim)


@lowers("gather")
def gather(call: Invocation, x: Array, dim: int, index: Array) -> Result:
    """On the other axes the index may be the shorter, and then only the start of `x` is read."""
    require(x.rank == index.rank)
    cuts = [
        Span() if at == x.axis(dim) or size == x.shape[at] else Span(None, size)
        for at, size in enumerate(index.shape)
    ]
    require(cuts)
    return step(ops.TakeAlongAxis, x if set(cuts) == {Span()} else _index(x, cuts), index, axis=dim)


@lowers("take_along_dim")
def take_along_axis(call: Invocation, x: Array, indices: Array, dim: int) -> Result:
    return step(ops.TakeAlongAxis, x, indices, axis=dim)


@lowers("one_hot")
def one_hot(call: Invocation, x: Array, num_classes: Size = -1) -> Result:
    require(num_classes != -1)
    return step(ops.OneHot, x, classes=num_classes)
