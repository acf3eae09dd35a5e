"""Tells layers from plumbing, and gives each weight to the layer that uses it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from modelviz.graphlib.engine.inputs import Source
from modelviz.graphlib.frontends.onnx.infer.control_flow import Branch, LoopStart
from modelviz.graphlib.frontends.onnx.infer.operator import Imported, Operator, Stored
from modelviz.graphlib.ir.model import Node, Ref
from modelviz.graphlib.ir.report import Param
from modelviz.graphlib.shapes import dtypes

_CASTS = {"Identity", "Cast", "CastLike", "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"}
_RESHAPES = {"Reshape", "Transpose", "Squeeze", "Unsqueeze", "Expand"}
_WEIGHT_DTYPES = dtypes.INEXACT | {"i8", "u8", "i4", "u4", "i2", "u2"}
_SETTING = re.compile(r".*_(scale|zero_point)|scales|roi|min|max|starts|ends|split")
"""The names of inputs that hold a setting, whatever their dtype."""
_STATISTIC = re.compile(r"(input_)?(mean|var)")
_MOST_WEIGHTS_CARRIED = 16


def assign_roles(nodes: Sequence[Node]) -> list[Node]:
    """Mark as plumbing the views, the masks, and whatever hangs only on constants and sizes."""
    # The nodes that no data reaches, with the weights that they pass on.
    fixed: dict[str, Sequence[Param]] = {}
    for node in nodes:
        op = node.op
        if isinstance(op, Stored):
            fixed[node.id] = _as_weight(node.id, op)
            op.is_weight = bool(fixed[node.id])
        elif isinstance(op, Branch) or (isinstance(op, Operator) and op.kind in ("Shape", "Size")):
            fixed[node.id] = ()
        elif isinstance(op, Imported):
            op.weights = _arriving(node, fixed)
            op.weight_slots = [
                at for at, ref in enumerate(node.inputs) if isinstance(ref, Ref) and fixed.get(ref.node)
            ]
            if isinstance(op, Operator) and _is_fixed(node, op, fixed):
                fixed[node.id], op.weights = op.weights, ()
    hidden = {*fixed, *_views(nodes), *_mask_arithmetic(nodes, fixed)}
    return [node._replace(plumbing=True) if node.id in hidden else node for node in nodes]


def _sources(node: Node) -> list[str]:
    return [ref.node for ref in node.inputs if isinstance(ref, Ref)]


def _views(nodes: Sequence[Node]) -> set[str]:
    """A reshape that gives a block's result stays in sight, or the block would show another shape."""
    views = {
        node.id: node
        for node in nodes
        if isinstance(node.op, Operator) and node.op.kind in _CASTS | _RESHAPES and not node.op.weights
    }
    for node in nodes:
        for view in (views[id] for id in _sources(node) if id in views):
            if view.op.kind in _RESHAPES and view.group and not f"{node.group}/".startswith(f"{view.group}/"):
                del views[view.id]
    return set(views)


def _mask_arithmetic(nodes: Sequence[Node], fixed: Iterable[str]) -> set[str]:
    """What turns integer inputs into masks and positions for the layers, before any weight has touched them."""
    untouched, arithmetic, used = set(fixed), set(), set()
    for node in nodes:
        op = node.op
        if isinstance(op, Source) and op.template.dtype in ("i32", "i64", "bool"):
            untouched.add(node.id)
        elif isinstance(op, Operator) and op.signature and not op.weights and untouched >= {*_sources(node)}:
            untouched.add(node.id)
            arithmetic.add(node.id)
    for node in reversed(nodes):
        if node.id in used or (isinstance(node.op, Imported) and node.op.weights):
            used.update(_sources(node))
    return arithmetic & used


def _is_fixed(node: Node, op: Operator, fixed: dict[str, Sequence[Param]]) -> bool:
    """A position embedding takes no data either, but it is a layer."""
    is_layer = op.weights and (op.family in ("weights", "norm") or len(op.weights) > _MOST_WEIGHTS_CARRIED)
    if is_layer or op.signature is None or op.kind.startswith("Random"):
        return False
    return all(id in fixed for id in _sources(node))


def _as_weight(id: str, op: Stored) -> Sequence[Param]:
    """A scalar is a constant of the formula, such as an epsilon."""
    x = op.template
    if x.dtype not in _WEIGHT_DTYPES or not x.shape or x.elements == 0:
        return ()
    return [Param(id, x.shape, x.dtype, x.elements, key=id)]


def _arriving(node: Node, fixed: dict[str, Sequence[Param]]) -> list[Param]:
    ports = node.op.signature.inputs if isinstance(node.op, Operator) and node.op.signature else ()
    own = node.inputs[: node.op.outputs] if isinstance(node.op, LoopStart) else node.inputs
    weights = {}
    for slot, ref in enumerate(own):
        port = ports[slot].name if slot < len(ports) else ""
        if isinstance(ref, Ref) and fixed.get(ref.node) and not _SETTING.fullmatch(port):
            for weight in fixed[ref.node]:
                weights[weight.key] = weight._replace(trainable=not _STATISTIC.fullmatch(port))
    return list(weights.values())
