"""Operators that reduce axes."""

from __future__ import annotations

from functools import reduce
from typing import Any

from modelviz.graphlib import ops
from modelviz.graphlib.frontends.onnx.infer import constants
from modelviz.graphlib.frontends.onnx.infer.context import Call, rule, shaped
from modelviz.graphlib.frontends.onnx.rules.layout import each_once
from modelviz.graphlib.shapes.tensor import ANY, Tensor

_FOLDS = {
    "ReduceProd": constants.multiply,
    "ReduceSum": constants.add,
    "ReduceMin": constants.smaller,
    "ReduceMax": constants.larger,
}


@rule("ReduceSum=sum ReduceProd=product ReduceMean=mean ReduceMax= ReduceMin=", "reduction")
@rule(
    "ReduceLogSumExp=logsumexp ReduceL1=vector_norm ReduceL2=vector_norm ReduceLogSum ReduceSumSquare",
    "reduction",
)
def reduction(c: Call, x: Tensor, axes: Tensor | None = None) -> Tensor:
    axes, keep = c.either("axes", axes), bool(c.get("keepdims", 1))
    listed = [] if axes is None else constants.integers(axes)
    if listed is None:
        return shaped([ANY] * x.rank if keep and x.rank is not None else None)
    if not listed and (c.get("noop_with_empty_axes", 0) or (keep and x.rank is None)):
        return shaped(x.dims if x.rank is not None or not keep else None)
    options: dict[str, Any] = {"order": 1.0} if c.op.kind == "ReduceL1" else {}
    y = c.apply((c.ours or ops.Sum)(each_once(x, listed) or None, keep, **options), x)
    values = constants.elements(x)
    if c.op.kind in _FOLDS and y.elements == 1 and (values or (values == () and c.ours is ops.Product)):
        return c.amended(y, value=[reduce(_FOLDS[c.op.kind], values or [1])])
    return y


@rule("ArgMax=argmax ArgMin=argmin", "reduction")
def arg_extreme(c: Call, x: Tensor) -> Tensor:
    tie_break = "high" if c.get("select_last_index", 0) else "low"
    return c.apply(c.ours(c.get("axis", 0), bool(c.get("keepdims", 1)), tie_break), x)


@rule("TopK=", "index")
def top_k(c: Call, x: Tensor, k: Tensor | None = None) -> list[Tensor]:
    c.exact = bool(c.get("largest", 1))
    return c.apply_all(ops.TopK(constants.size_in(c.either("k", k)), c.get("axis", -1)), x)


@rule("GlobalAveragePool=global_avg_pool GlobalMaxPool= GlobalLpPool=", "pool")
def global_pool(c: Call, x: Tensor) -> Tensor:
    return c.apply(c.ours(True, **({"norm": c.get("p", 2)} if "p" in c.attributes else {})), x)
