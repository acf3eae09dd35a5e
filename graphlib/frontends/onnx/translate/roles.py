"""Tells layers from plumbing, and gives each weight to the layer that uses it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, repeat
from typing import Any

from modelviz.graphlib.engine.inputs import Source
from modelviz.graphlib.frontends.onnx.infer.control_flow import Branch, LoopStart
from modelviz.graphlib.frontends.onnx.infer.operator import Imported, Operator, Stored
from modelviz.graphlib.frontends.onnx.rules.sources import constant_in
from modelviz.graphlib.ir.model import Node, Ref
from modelviz.graphlib.ir.report import Param
from modelviz.graphlib.shapes import dtypes, sizes

_CASTS = {"Identity", "Cast", "CastLike", "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"}
_RESHAPES = {"Reshape", "Transpose", "Squeeze", "Unsqueeze", "Expand"}
_VIEWS = _CASTS | _RESHAPES
_WEIGHT_DTYPES = dtypes.INEXACT | {"i16", "u16", "i8", "u8", "i4", "u4", "i2", "u2"}
_SETTING = re.compile(r".*_(scale|zero_point)|scales|(cos|sin)_cache|roi|min|max|starts|ends|split")
"""The names of inputs that hold a setting, whatever their dtype."""
_STATISTIC = re.compile(r"(input_)?(mean|var)")
_BIAS_PORTS = {("DequantizeLinear", "x"), ("QLinearConv", "B"), ("QGemm", "C")}
"""Where an array of `i32` is a quantised bias, and no list of sizes or indices."""
_CHOICES = {"Where", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Min", "Max"}
"""To these, an array of one element is a constant of the formula, such as the -inf of a mask."""
_MOST_WEIGHTS_CARRIED = 16


def assign_roles(nodes: Sequence[Node]) -> list[Node]:
    """Mark as plumbing the views, the masks, and whatever hangs only on constants and sizes."""
    # The nodes that no data reaches, with the weights that they pass on.
    fixed: dict[str, Sequence[Param]] = {}
    uses: dict[str, set[tuple[str, str]]] = {}
    ports = [_ports(node) if node.inputs else [] for node in nodes]
    for node, own in zip(nodes, ports):
        for port, ref in own:
            uses.setdefault(ref.node, set()).add((node.op.kind, port))
    scales = {Ref(node.id, 1) for node in nodes if node.op.kind == "DynamicQuantizeLinear"}
    for node, own in zip(nodes, ports):
        op = node.op
        if isinstance(op, Stored) or (isinstance(op, Operator) and op.key == "Constant"):
            fixed[node.id] = _as_weight(node.id, op, uses.get(node.id, set()))
            op.is_weight = bool(fixed[node.id])
        elif isinstance(op, Branch) or (isinstance(op, Operator) and op.kind in ("Shape", "Size")):
            fixed[node.id] = ()
        elif isinstance(op, Imported):
            is_rescaling = op.kind == "Mul" and not scales.isdisjoint(node.inputs)  # a scale times a scale
            op.weights = [] if is_rescaling else _arriving(node, own, fixed)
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
        if isinstance(node.op, Operator) and node.op.kind in _VIEWS and not node.op.weights
    }
    for node in nodes:
        for id in views.keys() & _sources(node):
            view = views[id]
            if view.op.kind in _RESHAPES and view.group and not f"{node.group}/".startswith(f"{view.group}/"):
                del views[id]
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


def _as_weight(id: str, op: Stored | Operator, uses: set[tuple[str, str]]) -> Sequence[Param]:
    """A scalar is a constant of the formula, such as an epsilon."""
    x = op.template if isinstance(op, Stored) else constant_in(op.attributes)
    is_bias = x.dtype == "i32" and not uses.isdisjoint(_BIAS_PORTS)
    if not (is_bias or x.dtype in _WEIGHT_DTYPES) or not x.shape or x.elements == 0:
        return ()
    is_neutral = isinstance(op, Operator) and x.value and set(x.value) in ({0}, {1})
    if is_neutral and {kind for kind, _ in uses} == {"InstanceNormalization"}:
        return ()  # PyTorch's exporter writes these for a norm that has no weights, and within a group norm
    return [Param(id, x.shape, x.dtype, x.elements, key=id)]


def _ports(node: Node) -> list[tuple[str, Ref]]:
    """The node's own inputs, each with its name in the signature."""
    op = node.op
    names = [port.name for port in op.signature.inputs] if isinstance(op, Operator) and op.signature else []
    own = node.inputs[: op.outputs] if isinstance(op, LoopStart) else node.inputs
    return [(name, ref) for name, ref in zip(chain(names, repeat("")), own) if isinstance(ref, Ref)]


def _arriving(node: Node, ports: Sequence[tuple[str, Ref]], fixed: dict[str, Sequence[Param]]) -> list[Param]:
    weights = {}
    for port, ref in ports:
        for weight in fixed[ref.node] if fixed.get(ref.node) and not _SETTING.fullmatch(port) else ():
            if weight.scalars == 1 and node.op.kind in _CHOICES:
                continue
            if port == "packed" and isinstance(node.op, Operator) and weight.dtype == "u8":
                weight = _unpacked(weight, node.op.attributes)
            weights[weight.key] = weight._replace(trainable=not _STATISTIC.fullmatch(port))
    return list(weights.values())


def _unpacked(weight: Param, attributes: Mapping[str, Any]) -> Param:
    """The matrix that an array of bytes holds, at several entries a byte."""
    bits, matrix = attributes.get("bits", 4), (attributes.get("K"), attributes.get("N"))
    if bits not in (2, 4, 8):
        return weight
    shape: Any = (*weight.shape[:-1], weight.shape[-1] * (8 // int(bits)))
    if all(isinstance(size, int) and size > 0 for size in matrix):
        shape = matrix
    return weight._replace(shape=shape, dtype=f"u{int(bits)}", scalars=sizes.product(shape))
