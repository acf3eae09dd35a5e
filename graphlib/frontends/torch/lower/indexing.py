"""Lowerings of indexing, and of the calls that cut a tensor into parts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from modelviz.graphlib import ops
from modelviz.graphlib.frontends.torch.lower.table import Array, Result, lowers, shaped, step
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.ir.lowering import NoRule, Step
from modelviz.graphlib.ir.options.subscript import Span, Subscript
from modelviz.graphlib.ops.unnamed import Shaped
from modelviz.graphlib.rules.slicing import slice_length
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size


def _index(x: Array, entries: Sequence[Any]) -> Step:
    return step(ops.Index, x, at=Subscript(tuple(entries)))


def _along(x: Array, axis: int, entry: Size | Span) -> Step:
    return _index(x, [*[Span()] * (axis % x.rank), entry])


def _span(item: slice) -> Span:
    return Span(*(UNKNOWN if isinstance(end, Array) else end for end in (item.start, item.stop, item.step)))


@lowers("getitem")
def index(call: Invocation) -> Result | None:
    x, given = call.args
    is_a_sequence = isinstance(given, list) and any(isinstance(item, slice) for item in given)
    items = list(given) if isinstance(given, tuple) or is_a_sequence else [given]
    if any(
        isinstance(item, bool) or (isinstance(item, Array) and item.dtype in ("bool", "u8")) for item in items
    ):
        return None
    entries = [_span(item) if isinstance(item, slice) else item for item in items]
    if any(isinstance(entry, Array | list) for entry in entries):
        return _pick(x, entries)
    return _index(x, entries)


def _pick(x: Array, entries: list[Any]) -> Result | None:
    """Indexing by tensors or lists. The rest of the index is applied first, as PyTorch does."""
    rest = entries.index(...) if ... in entries else len(entries)
    entries[rest : rest + 1] = [Span()] * (
        x.rank - sum(each is not None and each is not ... for each in entries)
    )
    lengths, shape, picked = iter(x.shape), list[Size](), dict[int, Any]()
    for entry in entries:
        length = 1 if entry is None else next(lengths)
        if isinstance(entry, Array | list):
            picked[len(shape)] = entry
        if entry is None or isinstance(entry, Array | list | Span):
            shape.append(slice_length(length, *entry) if isinstance(entry, Span) else length)
    plain = [Span() if isinstance(entry, Array | list) else entry for entry in entries]
    source = x if all(entry == Span() for entry in plain) else _index(x, plain)
    axes, indices = list(picked), list(picked.values())
    if len(picked) == 1 and isinstance(indices[0], Array):
        return step(ops.Take, source, indices[0], axis=axes[0])
    shapes = [each.shape if isinstance(each, Array) else (len(each),) for each in indices]
    together = [
        next((each[-back] for each in shapes if len(each) >= back and each[-back] != 1), 1)
        for back in range(max(map(len, shapes)), 0, -1)
    ]
    kept: list[int | None] = [axis for axis in range(len(shape)) if axis not in picked]
    result = [size for axis, size in enumerate(shape) if axis not in picked]
    at = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    result[at:at], kept[at:at] = together, [None] * len(together)
    return step(Shaped, source, shape=tuple(result), kept=tuple(kept))


@lowers("select")
def select(call: Invocation) -> Result:
    return _along(call.get(0, "input"), call.get(1, "dim"), call.get(2, "index"))


@lowers("narrow")
def narrow(call: Invocation) -> Result:
    x, axis, start, length = (
        call.get(at, name) for at, name in enumerate(("input", "dim", "start", "length"))
    )
    if isinstance(start, Array):
        raise NoRule
    return step(ops.SliceAlongAxis, x, start_index=start, len=length, axis=axis)


@lowers("split split_with_sizes chunk")
def split(call: Invocation) -> list[Step]:
    x, axis = call.get(0, "input", "tensor"), call.get(2, "dim", "axis", default=0)
    parts = call.get(1, "split_size_or_sections", "split_size", "split_sizes", "chunks")
    if not isinstance(parts, list | tuple):
        whole, count = x.shape[axis], len(call.outputs)
        each = sizes.ceil_divide(whole, parts) if call.name == "chunk" else parts
        if each * count != whole:
            return [_along(x, axis, Span(each * at, each * (at + 1))) for at in range(count)]
        parts = [each] * count
    first = step(ops.Split, x, splits=len(parts) if len(set(parts)) == 1 else tuple(parts), axis=axis)
    return [first._replace(output=at) for at in range(len(parts))]


@lowers("unbind")
def unbind(call: Invocation) -> list[Step]:
    x, axis = call.get(0, "input"), call.get(1, "dim", default=0)
    return [_along(x, axis, at) for at in range(len(call.outputs))]


@lowers("index_select")
def index_select(call: Invocation) -> Result | None:
    indices = call.get(2, "index")
    return step(ops.Take, call.get(0, "input"), indices, axis=call.get(1, "dim")) if indices.rank else None


@lowers("gather")
def gather(call: Invocation) -> Result:
    x, axis, indices = call.get(0, "input"), call.get(1, "dim"), call.get(2, "index")
    others = [at for at in range(x.rank) if at != axis % x.rank]
    if all(x.shape[at] == indices.shape[at] for at in others):
        return step(ops.TakeAlongAxis, x, indices, axis=axis)
    return shaped(x, indices.shape, [None] * x.rank)


@lowers("one_hot")
def one_hot(call: Invocation) -> Result | None:
    classes = call.get(1, "num_classes", default=-1)
    return None if classes == -1 else step(ops.OneHot, call.get(0, "tensor"), classes=classes)


@lowers(
    "setitem copy fill zero scatter scatter_add scatter_reduce index_add index_copy index_fill index_put "
    "masked_scatter fill_diagonal bernoulli uniform"
)
def write_into(call: Invocation) -> Result:
    x = call.get(0, "input")
    return shaped(x, x.shape)
