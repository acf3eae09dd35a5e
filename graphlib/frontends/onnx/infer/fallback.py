"""The standard operators that have no rule here: the onnx package is asked about the one node."""

from __future__ import annotations

import re
from collections.abc import Mapping

from onnx import AttributeProto, NodeProto, TensorProto, TypeProto, checker, helper, shape_inference

from modelviz.graphlib.engine.check import Check
from modelviz.graphlib.frontends.onnx.infer import constants
from modelviz.graphlib.frontends.onnx.infer.context import Refused
from modelviz.graphlib.frontends.onnx.infer.schemas import Signature
from modelviz.graphlib.frontends.onnx.infer.sequences import Contents
from modelviz.graphlib.frontends.onnx.read.protos import DTYPE_NUMBERS, template_of
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.graphlib.shapes.tensor import Tensor

_REFUSALS = shape_inference.InferenceError, checker.ValidationError, ValueError, IndexError, RuntimeError


def ask_onnx(
    c: Check, signature: Signature | None, attributes: Mapping[str, AttributeProto], outputs: int
) -> list[Tensor]:
    schema = signature and signature.schema
    if signature is None or not schema or not schema.has_type_and_shape_inference_function:
        c.unchecked = f"there is no rule for {c.node.op.kind}"
        return []
    if any(attribute.HasField("g") for attribute in attributes.values()):
        c.unchecked = f"the body of {c.node.op.kind} is not followed"
        return []
    given = {f"x{slot}": x for slot, x in enumerate(c.inputs) if x is not None}
    if any(x.dtype not in DTYPE_NUMBERS or any(dim.doubtful for dim in x.dims) for x in given.values()):
        return []
    node = NodeProto(
        op_type=schema.name,
        domain=schema.domain,
        input=["" if x is None else f"x{slot}" for slot, x in enumerate(c.inputs)],
        output=[f"y{index}" for index in range(outputs)],
        attribute=attributes.values(),
    )
    labels: dict[Size, str] = {}
    types = {name: _type_of(x, labels) for name, x in given.items()}
    data = {name: proto for name, x in given.items() if (proto := _data_of(x)) is not None}
    try:
        inferred = shape_inference.infer_node_outputs(schema, node, types, data)
    except _REFUSALS as error:
        reason = re.sub(r"\[\w+Error\] ", "", str(error)).strip().partition("\n")[0]
        # Some of onnx's rules refuse what they merely don't know.
        is_certain = signature.binding and all(x.rank is not None for x in given.values())
        if isinstance(error, shape_inference.InferenceError) and is_certain:
            shown = ", ".join(map(str, given.values()))
            raise Refused("size-mismatch", f"{schema.name} can't take {shown}; onnx says: {reason}") from None
        c.unchecked = f"onnx's own rule gave up: {reason}"
        return []
    meanings = {label: size for size, label in labels.items()}
    results = [
        template_of(inferred.get(name, TypeProto()), lambda label: meanings.get(label, UNKNOWN))
        for name in node.output
    ]
    is_shapeless = any(y.rank is None and y.value is None for y in results)
    if is_shapeless and all(x.rank is not None for x in given.values()):
        c.unchecked = f"onnx's own rule gives no shape for {schema.name}"
    return results


def _type_of(x: Tensor, labels: dict[Size, str]) -> TypeProto:
    if isinstance(x.value, Contents):
        return helper.make_sequence_type_proto(_type_of(Tensor(x.dtype), labels))
    shape = [size if isinstance(size, int) else _label(size, labels) for size in x.shape or ()]
    return helper.make_tensor_type_proto(DTYPE_NUMBERS[x.dtype or ""], None if x.rank is None else shape)


def _label(size: Size, labels: dict[Size, str]) -> str | None:
    return None if size is UNKNOWN else labels.setdefault(size, f"n{len(labels)}")


def _data_of(x: Tensor) -> TensorProto | None:
    values = constants.array(x)
    if values is None or x.dtype not in ("i32", "i64", "f32", "f64"):
        return None
    if not all(isinstance(value, int | float) for value in values.flat):
        return None
    return helper.make_tensor("", DTYPE_NUMBERS[x.dtype], values.shape, list(values.flat))
