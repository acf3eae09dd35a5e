"""Functions that cut a tensor up, or pick from it."""

from __future__ import annotations

from typing import Any

from modelviz.graphlib import ops
from modelviz.graphlib.base import limits
from modelviz.graphlib.engine.check import LOST
from modelviz.graphlib.frontends.keras.rules import option_types as kinds
from modelviz.graphlib.frontends.keras.rules.base import FUNCTIONS, LayerCheck, reads
from modelviz.graphlib.frontends.keras.rules.functions.layout import flattened, moveaxis
from modelviz.graphlib.frontends.keras.rules.option_types import Count, DTypeName, Flag, Integer, OneOrMore
from modelviz.graphlib.ir.op import spell_option
from modelviz.graphlib.ir.options.subscript import Entry, Span, Subscript
from modelviz.graphlib.shapes import dtypes
from modelviz.graphlib.shapes.sizes import UNKNOWN
from modelviz.graphlib.shapes.tensor import ANY, Tensor

_NEW_AXIS = Subscript((None,))


def _at(c: LayerCheck, x: Tensor, axis: int, entry: Entry) -> Tensor:
    """Index one axis of `x`."""
    entries = (*[Span()] * axis, entry) if axis >= 0 else (..., entry, *[Span()] * (-1 - axis))
    return c.apply(ops.Index(Subscript(entries)), x)


def _split_words(call: Any) -> str:
    return f"{spell_option(call.indices_or_sections)}, axis={call.axis}"


@reads(FUNCTIONS, "ArraySplit=split", shows=_split_words, fixed={"uneven": True})
@reads(FUNCTIONS, "Vsplit=split", shows=_split_words, fixed={"axis": 0})
@reads(FUNCTIONS, "Dsplit=split", shows=_split_words, fixed={"axis": 2})
@reads(FUNCTIONS, "Split=", shows=_split_words, words={"splits": "indices_or_sections"})
def split(
    c: LayerCheck,
    x: Tensor,
    *,
    indices_or_sections: OneOrMore,
    axis: Integer = 0,
    uneven: Flag = False,
    by_sizes: Flag = False,
) -> list[Tensor]:
    """Keras lists the places of the cuts. TensorFlow lists the parts' sizes, which `by_sizes` says."""
    cuts, position = indices_or_sections, c.axis(x, axis)
    whole = (LOST if position is None else x.dims[position]).size
    if isinstance(cuts, int):
        if uneven and 0 < cuts <= limits.OUTPUTS and not isinstance(whole, int):
            return [c.output(_at(c, x, axis, Span(UNKNOWN)).dims, x.dtype)] * cuts
        if uneven and 0 < cuts <= limits.OUTPUTS:
            return c.apply_all(ops.Split([(whole + cuts - 1 - i) // cuts for i in range(cuts)], axis), x)
        return c.apply_all(ops.Split(cuts, axis), x)
    if by_sizes:
        return c.apply_all(ops.Split([whole - sum(cuts) - 1 if n == -1 else n for n in cuts], axis), x)
    ends = zip((None, *cuts), (*cuts, None))
    return [c.output(None, x.dtype) if position is None else _at(c, x, axis, Span(*each)) for each in ends]


@reads(FUNCTIONS, "Unstack", family="shape", shows=None)
def unstack(c: LayerCheck, x: Tensor, *, num: Count | None = None, axis: Integer = 0) -> list[Tensor]:
    position = c.axis(x, axis)
    count = UNKNOWN if position is None else num or x.dims[position].size
    if not isinstance(count, int) or not 0 < count <= limits.OUTPUTS:
        c.unchecked = None if c.size_guessed else "the number of its outputs is not known"
        return [c.output(None, None)]
    return [_at(c, x, axis, index) for index in range(count)]


@reads(FUNCTIONS, "GetItem=index", shows="[{key}]", words={"at": "the index"}, call=("x", "key"))
def get_item(c: LayerCheck, x: Tensor, *, key: kinds.Index = _NEW_AXIS) -> Tensor:
    return c.apply(ops.Index(key), x)


@reads(FUNCTIONS, "Slice", family="index")
def slice_(c: LayerCheck, x: Tensor, *, shape: kinds.Shape) -> Tensor:
    return c.output([ANY if size is None or size < 0 else c.dim(size, "shape") for size in shape], x.dtype)


@reads(FUNCTIONS, "Take= TakeAlongAxis=", shows=None)
def take(c: LayerCheck, x: Tensor, indices: Tensor, *, axis: Integer | None = None) -> Tensor:
    if indices.dtype not in dtypes.INTEGERS:  # some backends cast them
        indices = c.apply(ops.AsType("i32"), indices)
    return c.apply(c.ours(axis or 0), flattened(c, x) if axis is None else x, indices)


@reads(FUNCTIONS, "TopK=", shows=None)
def top_k(c: LayerCheck, x: Tensor, *, k: Count = 1) -> list[Tensor]:
    return c.apply_all(ops.TopK(k), x)


@reads(FUNCTIONS, "OneHot=", shows=None, words={"classes": "num_classes"})
def one_hot(
    c: LayerCheck, x: Tensor, *, num_classes: kinds.Natural, axis: Integer = -1, dtype: DTypeName = "f32"
) -> Tensor:
    y = c.apply(ops.OneHot(num_classes, dtype), x)
    return y if axis == -1 else moveaxis(c, y, source=[-1], destination=[axis])
