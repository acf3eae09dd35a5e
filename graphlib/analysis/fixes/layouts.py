"""Faults in which the right sizes stand on the wrong axes, as steps worth putting before the layer."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from modelviz.graphlib.analysis.fixes.rewire import insert
from modelviz.graphlib.engine.ledger import CLASHES, Fault
from modelviz.graphlib.engine.propagate import Engine
from modelviz.graphlib.ir.fix import Fix
from modelviz.graphlib.shapes.sizes import Size
from modelviz.graphlib.shapes.tensor import Tensor

_MOST_CHANNELS_IN_AN_IMAGE = 4


class Misplaced(NamedTuple):
    """`x` has the size that is needed at axis `at`, but on `axis`."""

    x: Tensor
    axis: int
    at: int


def propose(engine: Engine, fault: Fault) -> Iterator[Fix]:
    x, kind = fault.inputs[0] if fault.inputs else None, fault.node.op.kind
    if x is not None and len(x.dims) > 2 and kind == "dense":
        yield from insert(engine, fault, x, "flatten")
    if x is not None and kind.startswith("conv") and x.dims[:1] == tuple(fault.dims[1:]):
        yield from insert(engine, fault, x, "new_axis", "the channel axis seems to be missing: ", axis=1)
    for each, axis, at in misplaced(fault):
        which = f" of the {'first' if each is x else 'second'} input" if len(fault.inputs) == 2 else ""
        why = f"axis {axis}{which} has that size: " if engine.model.dialect.calls else ""
        yield from insert(engine, fault, each, "transpose", why, axes=_moved(each, axis, at))


def for_a_loss(engine: Engine, fault: Fault) -> Iterator[Fix]:
    """A prediction and a target whose axes don't correspond."""
    scores, target = (*fault.inputs, None, None)[:2]
    if fault.node.op.family != "loss" or not (scores and scores.shape and target and target.shape):
        return
    if fault.node.op.kind in ("cross_entropy", "nll_loss"):
        classes = 1 if engine.run.channels == "first" else -1
        if target.shape == scores.shape and (fault.rank_of or fault.dtype_of is target):
            yield from insert(
                engine, fault, target, "argmax", "the target seems to be one-hot: ", axis=classes
            )
        if classes == 1 and len(scores.dims) > 2 and target.shape == scores.shape[:-1]:
            order = _moved(scores, len(target.dims), 1)
            if not engine.model.dialect.is_native:  # our op has an option for that
                yield from insert(
                    engine,
                    fault,
                    scores,
                    "transpose",
                    "the axis of the classes seems to come last: ",
                    axes=order,
                )
    for x in () if fault.dtype_of else (target, scores):
        for axis in (at for at, dim in enumerate(x.dims) if at and dim.size == 1):
            yield from insert(engine, fault, x, "squeeze", f"{x} has an axis too many: ", axes=(axis,))


def misplaced(fault: Fault) -> Iterator[Misplaced]:
    if fault.diagnostic.code not in CLASHES or len(fault.dims) != 2 or fault.node.op.family == "loss":
        return
    for x in reversed([x for x in fault.inputs if x is not None and x.rank]):
        for dim, other in fault.dims, fault.dims[::-1]:
            if dim in x.dims:
                at = len(x.dims) - 1 - x.dims[::-1].index(dim)
                is_a_width = other.origin == fault.node.id
                yield from (Misplaced(x, axis, at) for axis in _axes_with(x, other.size, at, is_a_width))


def _axes_with(x: Tensor, size: Size, at: int, is_a_width: bool) -> list[int]:
    """Those that may be meant for axis `at`, the last first. A width equals the batch only by chance."""
    first = int(len(x.dims) > 2 or is_a_width)
    axes = [axis for axis in reversed(range(first, len(x.dims))) if x.dims[axis].size == size]
    if at == 1 and len(x.dims) > 3:  # channels may stand last, but in [batch, 16, 32, 32] the 32 is a width
        return axes[:1] if axes[:1] == [len(x.dims) - 1] and (len(axes) == 1 or is_few(size)) else []
    return axes


def _moved(x: Tensor, axis: int, to: int) -> tuple[int, ...]:
    order = [each for each in range(len(x.dims)) if each != axis]
    return (*order[:to], axis, *order[to:])


def is_few(size: Size) -> bool:
    """Whether it is small enough for the channels of an input image."""
    return isinstance(size, int) and size <= _MOST_CHANNELS_IN_AN_IMAGE
