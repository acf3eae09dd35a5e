"""Rules for arithmetic, products, joins and reshapes."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy
import torch

from modelviz.graphlib.frontends.torch.faults.changes import Adapter
from modelviz.graphlib.frontends.torch.faults.rules.common import cast_to, doubted, merged
from modelviz.graphlib.frontends.torch.tensors import leaves, names
from modelviz.graphlib.frontends.torch.trace.data import Axis, Finding, Value
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation

ARITHMETIC = names("add sub rsub subtract mul multiply div true_divide")
ELEMENTWISE = ARITHMETIC | names(
    "pow maximum minimum eq ne lt le gt ge and or xor logical_and logical_or where masked_fill lerp addcmul"
)


def elementwise(call: Invocation) -> Finding | None:
    values, stem = call.values, call.stem
    if stem == "where" and len(call.args) + len(call.kwargs) == 1:  # `nonzero` by another name
        return None
    if found := broadcast(values):
        return found
    widest = max(values, key=lambda value: (value.meta.numel(), value.rank))
    if call.name != stem and (shape := broadcast_shape(values)) != values[0].shape:
        message = f"in place, {values[0]} can't grow to take {values[1]}"
        help = "use the form that is not in place, as in x = x + y"
        return Finding("broadcast", message, help, stand_in=[Axis(size, doubtful=True) for size in shape])
    mask = call.get(1, "mask") if stem == "masked_fill" else values[0] if stem == "where" else None
    is_method = stem == "where" and getattr(call.function, "__objclass__", None)
    if mask and not is_method and mask.dtype != "bool" and (stem, mask.dtype) != ("where", "u8"):
        message = f"the mask must be bool, got {mask}"
        return Finding("dtype", message, "convert it with .bool()", dtype_of=mask, stand_in=widest.axes)
    truth = next((value for value in values if value.dtype == "bool"), None)
    if truth and stem in ("sub", "rsub", "subtract"):
        help = "to invert a mask, write ~mask; to do arithmetic on it, convert it with .float()"
        message = f"a bool tensor can't take part in a subtraction, got {truth}"
        return Finding("dtype", message, help, dtype_of=truth, stand_in=widest.axes)
    return None


def broadcast_shape(values: Sequence[Value]) -> torch.Size:
    return torch.Size(numpy.broadcast_shapes(*(value.shape for value in values)))


def broadcast(values: Sequence[Value]) -> Finding | None:
    for index, a in enumerate(values):
        for b in values[index + 1 :]:
            pairs = enumerate(zip(a.axes[::-1], b.axes[::-1]), 1)
            clashes = {
                back: (x, y) for back, (x, y) in pairs if x.size != y.size and 1 not in (x.size, y.size)
            }
            if clashes:
                return _clash(a, b, clashes)
    return None


def _clash(a: Value, b: Value, clashes: dict[int, tuple[Axis, Axis]]) -> Finding:
    sure = [back for back, (x, y) in clashes.items() if not x.doubtful and not y.doubtful]
    back = max(sure or clashes)
    x, y = clashes[back]
    longer, shorter = (a, b) if a.rank >= b.rank else (b, a)
    at = longer.rank - back
    message = f"{a} and {b} don't broadcast: axis {at if a.rank == b.rank else -back} is {x} against {y}"
    help = None
    if shorter.rank < longer.rank and shorter.shape == longer.shape[: shorter.rank]:
        index = ", ".join(["...", *["None"] * (longer.rank - shorter.rank)])
        help = f"axes line up from the last: index {shorter} with [{index}]"
    stand_in = [
        Axis(axis.size, doubtful=True) if longer.rank - at in clashes else axis
        for at, axis in enumerate(longer.axes)
    ]
    return Finding("broadcast", message, help, (x, y), stand_in=stand_in)


def product(call: Invocation) -> Finding | None:
    a, b = call.values[-2:]
    if call.function.__name__ == "__rmatmul__" or call.kwargs:
        return None
    rank = {"mm": 2, "addmm": 2, "bmm": 3, "baddbmm": 3}.get(call.name)
    for x in a, b:
        if rank and x.rank != rank:
            message = f"{call.name} takes tensors of {rank} axes, got {x}"
            return Finding("rank", message, "torch.matmul takes any number", rank_of=x)
    got, wanted = a.axes[-1], b.axes[-min(b.rank, 2)]
    stand_in = [*a.axes[:-1], *b.axes[1:][-1:]]
    if got.size != wanted.size:
        message = f"{a} @ {b} needs the inner sizes to agree, but they are {got} and {wanted}"
        changes = []
        if b.rank > 1 and b.shape[-1] == got.size:
            changes = [
                Adapter(call.place, len(call.values) - 1, "transpose", (-2, -1), "transpose the second")
            ]
            stand_in = [*a.axes[:-1], wanted]
        stand_in = stand_in if b.weight is not None and not changes else doubted(stand_in)
        return Finding("size-mismatch", message, None, (got, wanted), stand_in=stand_in, changes=changes)
    for left, right in zip(a.axes[:-2][::-1], b.axes[:-2][::-1]):
        if left.size != right.size and (rank or 1 not in (left.size, right.size)):
            message = f"{a} @ {b} needs the batch axes to agree, but they are {left} and {right}"
            return Finding("broadcast", message, axes=(left, right), stand_in=doubted(stand_in))
    if a.dtype != b.dtype and not torch.is_autocast_enabled("cpu"):
        odd, usual = (b, a) if a.weight is not None or (a.dtype == "f32" and b.weight is None) else (a, b)
        message, help = f"{a} @ {b} needs one dtype", f"convert {odd} with {cast_to(usual.dtype)}"
        return Finding("dtype-mismatch", message, help, dtype_of=odd, stand_in=stand_in)
    return None


def join(call: Invocation) -> Finding | None:
    is_stack = call.name == "stack"
    first, *others = [value for value in call.get(0, "tensors") if is_stack or value.shape != (0,)]
    dim, rank = call.get(1, "dim", "axis", default=0), first.rank + is_stack
    if not -rank <= dim < rank:
        return None
    dim %= rank
    for other in others:
        if other.rank != first.rank:
            message = f"the tensors must have the same number of axes, got {first} and {other}"
            return Finding("rank", message, rank_of=min(first, other, key=lambda value: value.rank))
        unequal = [at for at, (a, b) in enumerate(zip(first.shape, other.shape)) if a != b]
        if not (clashes := [at for at in unequal if is_stack or at != dim]):
            continue
        at = min(clashes, key=lambda at: first.axes[at].doubtful or other.axes[at].doubtful)
        pair = first.axes[at], other.axes[at]
        where = "on every axis" if is_stack else f"on every axis but {dim}"
        message = f"{first} and {other} must agree {where}, but axis {at} is {pair[0]} against {pair[1]}"
        stand_in = [Axis(a.size, doubtful=True) if i in clashes else a for i, a in enumerate(first.axes)]
        is_other_axis = unequal == [at] and not is_stack and len(others) == 1 and (at < 2 or rank < 4)
        if is_stack:
            stand_in.insert(dim, Axis(len(others) + 1))
        else:
            joined = [value.axes[dim] for value in (first, *others) if value.rank == rank]
            stand_in[dim] = Axis(sum(axis.size for axis in joined), None, joined, is_other_axis)
        help = f"they would join along dim={at}" if is_other_axis else None
        return Finding("size-mismatch", message, help, pair, stand_in=stand_in)
    return None


def reshape(call: Invocation) -> Finding | None:
    x: Value = call.args[0]
    target = list(leaves((call.args[1:], call.kwargs)))
    if not all(isinstance(size, int) and size >= -1 for size in target) or target.count(-1) > 1:
        return None
    fixed, elements = prod(size for size in target if size != -1), x.meta.numel()
    if elements % fixed == 0 if -1 in target else elements == fixed:
        return None
    shown = [next((axis for axis in x.axes if axis.size == size), size) for size in target]
    reason = f"no multiple of {fixed}" if -1 in target else "not as many as that holds"
    message = f"{x} can't be reshaped to {shown}: its {merged(x.axes)} elements are {reason}"
    help, evidence = None, tuple[Axis, ...]()
    if len(target) == 2 and target[0] in (-1, x.shape[0]) and x.rank > 2:
        each = merged(x.axes[1:])
        help, evidence = f"each sample has {each} elements; .flatten(1) keeps the batch at any size", (each,)
    stand_in = [Axis(x.shape[0] if size == -1 else size, doubtful=True) for size in target]
    return Finding("reshape", message, help, evidence, stand_in=stand_in)


def index(call: Invocation) -> Finding | None:
    """Constant indices past the end, as far as each item of the index plainly stands for one axis."""
    x, items = call.args[:2]
    for at, (axis, item) in enumerate(zip(x.axes, items if isinstance(items, tuple) else (items,))):
        if isinstance(item, Value) and item.dtype in ("i64", "i32"):
            if item.known is not None and item.known.numel() and (top := int(item.known.max())) >= axis.size:
                message = f"the indices go up to {top}, on an axis of {axis} in {x}"
                return Finding(
                    "index-range",
                    message,
                )
        elif isinstance(item, Value) and item.dtype == "bool":
            return _mask_fault(x, at, item)
        elif not isinstance(item, int | slice):
            break
    return None


def _mask_fault(x: Value, start: int, mask: Value) -> Finding | None:
    for at, (got, wanted) in enumerate(zip(mask.axes, x.axes[start:]), start):
        if got.size != wanted.size:
            message = f"the mask {mask} doesn't fit {x}: axis {at} is {got} against {wanted}"
            stand_in = [*x.axes[:start], Axis(1, doubtful=True), *x.axes[start + mask.rank :]]
            return Finding(
                "size-mismatch", message, None, (got, wanted), stand_in=stand_in, rank_guessed=True
            )
    return None


def index_select(call: Invocation) -> Finding | None:
    index: Value = call.get(2, "index")
    if index.rank > 1:
        return Finding("rank", f"the index must have one axis, got {index}", rank_of=index)
    if index.dtype not in ("i64", "i32"):
        message = f"the index must be i64 or i32, got {index}"
        return Finding("index-dtype", message, "convert it with .long()", dtype_of=index)
    return None
