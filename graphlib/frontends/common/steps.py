"""What the rules of several front ends say alike with our ops."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any, cast

from modelviz.graphlib import ops
from modelviz.graphlib.engine.recording import RecordingCheck
from modelviz.graphlib.ir.lowering import Lowering, Step
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.ir.registry import OPS
from modelviz.graphlib.shapes.tensor import Tensor

_MOST_ELEMENTS = 2**16


class Unlisted(Op):
    """An imported op whose fields are no options of the user's, so that pictures and diffs show none."""

    least_inputs = 0

    def options(self) -> dict[str, Any]:
        return {}


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def with_our_ops(names: str) -> Iterator[tuple[str, type[Op] | None]]:
    """A framework's names, each with our op that does the same. `Add=` is short for `Add=add`.

    >>> [(name, op and op.kind) for name, op in with_our_ops("Add= Mul=multiply Det")]
    [('Add', 'add'), ('Mul', 'multiply'), ('Det', None)]
    """
    for name, equals, ours in (word.partition("=") for word in names.split()):
        yield name, OPS[ours or snake_case(name)] if equals else None


def with_new_axes(c: RecordingCheck, x: Tensor, axes: Sequence[int], option: str) -> Tensor:
    """NumPy's `expand_dims`: `axes` are places in the result."""
    places = [None if x.rank is None else c.axis(x, each, option, extra=len(axes)) for each in axes]
    if None not in places and len(set(places)) < len(places):
        c.error("axis", f"{option} names an axis twice: {list(axes)}")
    if None in places or c.size_guessed:
        return c.output(None, x.dtype)
    for place in sorted(place or 0 for place in places):
        x = c.apply(ops.NewAxis(place), x)
    return x


def swapped(c: RecordingCheck, x: Tensor, first: int = -2, second: int = -1) -> Tensor:
    """NumPy's `swapaxes`."""
    i, j = c.axis(x, first, "axis1"), c.axis(x, second, "axis2")
    if i is None or j is None or x.rank is None:
        return c.output(None, x.dtype)
    return c.apply(ops.Transpose([{i: j, j: i}.get(axis, axis) for axis in range(x.rank)]), x)


def stored_lowering(x: Tensor, is_weight: bool = False) -> Lowering | None:
    """The lowering of an array that stands in a file. Only a small one comes with its elements."""
    shape = x.shape
    if x.dtype is None or shape is None or not all(isinstance(size, int) for size in shape):
        return None
    if is_weight or x.value is None or len(x.value) > _MOST_ELEMENTS:
        return (Step((ops.Param if is_weight else ops.Constant)(shape, x.dtype), ()),)
    if not all(isinstance(each, int | float) for each in x.value):
        return None
    import numpy

    value = numpy.array(x.value).reshape(cast("tuple[int, ...]", shape)).tolist()
    return (Step(ops.Constant(dtype=x.dtype, value=value) if x.value else ops.Constant(shape, x.dtype), ()),)
