"""Operators that reduce axes."""

from __future__ import annotations

from functools import reduce

from modelviz.graphlib.frontends.onnx.infer import constants
from modelviz.graphlib.frontends.onnx.infer.context import NOTHING, Call, rule, shaped
from modelviz.graphlib.frontends.onnx.rules.layout import each_once
from modelviz.graphlib.rules import shapes
from modelviz.graphlib.shapes.tensor import ANY, Dim, Tensor

_FOLDS = {
    "ReduceProd": constants.multiply,
    "ReduceSum": constants.add,
    "ReduceMin": constants.smaller,
    "ReduceMax": constants.larger,
}


@rule("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin", "reduction")
@rule("ReduceProd ReduceSum ReduceSumSquare", "reduction")
def reduction(n: Call, x: Tensor, axes: Tensor | None = None) -> Tensor:
    axes, keep = n.either("axes", axes), bool(n.get("keepdims", 1))
    listed = [] if axes is None else constants.integers(axes)
    if listed is None:
        return shaped([ANY] * x.rank if keep and x.rank is not None else None)
    if not listed and n.get("noop_with_empty_axes", 0):
        return shaped(x.dims)
    if x.rank is None and not listed and keep:
        return NOTHING
    dims = shapes.reduce(n.c, x, each_once(x, listed) or None, keep)
    values = constants.elements(x)
    if n.op_type in _FOLDS and dims is not None and all(dim.size == 1 for dim in dims) and values is not None:
        if values:
            return shaped(dims, [reduce(_FOLDS[n.op_type], values)])
        if n.op_type == "ReduceProd":
            return shaped(dims, [1])
    return shaped(dims)


@rule("ArgMax ArgMin", "reduction")
def arg_extreme(n: Call, x: Tensor) -> Tensor:
    return shaped(shapes.reduce(n.c, x, [n.get("axis", 0)], bool(n.get("keepdims", 1)), "axis"))


@rule("TopK", "index")
def top_k(n: Call, x: Tensor, k: Tensor | None = None) -> Tensor:
    axis, count = n.c.axis(x, n.get("axis", -1)), constants.size_in(n.either("k", k))
    kept = n.c.derived(count, ())
    if axis is not None and n.c.exceeds(count, x.dims[axis].size):
        message = f"k is {count}, but axis {axis} of {x} has only {x.dims[axis].size} entries"
        n.c.error("index-range", message, dims=(x.dims[axis],))
    return shaped(shapes.replaced(x, axis, kept))


@rule("GlobalAveragePool GlobalMaxPool GlobalLpPool", "pool")
def global_pool(n: Call, x: Tensor) -> Tensor:
    if not n.c.rank(x, 3, layout="[batch, channels, spatial...]"):
        return NOTHING
    return shaped((*x.dims[:2], *[Dim(1)] * (len(x.dims) - 2)))
