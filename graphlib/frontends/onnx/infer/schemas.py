"""What the ONNX standard says an operator takes and gives, read from the schemas in the onnx package."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, cast

from onnx import AttributeProto, defs

from modelviz.graphlib.base.wording import counted, did_you_mean, listed, quote
from modelviz.graphlib.engine.check import Check
from modelviz.graphlib.frontends.onnx.infer.context import RUNTIME
from modelviz.graphlib.frontends.onnx.infer.runtime_ports import RUNTIME_PORTS
from modelviz.graphlib.frontends.onnx.read.protos import dtype_named
from modelviz.graphlib.shapes import dtypes
from modelviz.graphlib.shapes.dtypes import DType
from modelviz.graphlib.shapes.tensor import Tensor

NEWEST = {"": defs.onnx_opset_version(), "ai.onnx.ml": defs.onnx_ml_opset_version()}
_RUN_SINCE = {
    "LayerNormalization": 1,
    "ThresholdedRelu": 1,
    "MeanVarianceNormalization": 1,
    "GroupNormalization": 18,
}
"""onnxruntime runs these in opsets in which the standard doesn't have them."""
_FLOATS = frozenset({"f16", "bf16", "f32", "f64"})
_UNTYPED = AttributeProto.UNDEFINED
_LIKELIEST = ("f32", "i64", "i32", "bool", "u8")


class Port(NamedTuple):
    """One input or output. Ports with the same `variable` have the same dtype."""

    name: str
    variable: str | None
    accepts: frozenset[str]
    required: bool


_LATER = Port("", None, frozenset(), False)
"""Stands for whatever a later onnxruntime adds."""


class Signature(NamedTuple):
    name: str
    schema: defs.OpSchema | None
    """None for one of onnxruntime's own operators, of which only the inputs and outputs are known."""
    opset: int
    binding: bool
    """Whether this is the very version that the file asks for. If not, a difference from it is no fault."""
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    attributes: Mapping[str, int] = {}
    """Each one's `AttributeProto` type."""
    required: tuple[str, ...] = ()
    absent: str | None = None
    """Why the file's opset doesn't have this operator."""
    since: int = 0
    """The opset in which the standard last changed it."""

    def faults(
        self, inputs: Sequence[object], outputs: int, attributes: Mapping[str, AttributeProto]
    ) -> Iterator[tuple[str, str, str | None]]:
        """The code, message and help for each way in which a node is not written as the standard says."""
        schema, subject = self.schema, f"{self.name} in opset {self.opset}"
        for name, attribute in attributes.items() if schema else ():
            if name not in self.attributes and not name.startswith("__"):
                moved = name in (port.name for port in self.inputs)
                help = f"this opset takes {name} as an input; was the opset changed without converting the model?"
                hint = help if moved else did_you_mean(name, self.attributes)
                yield "unknown-option", f"{subject} has no attribute {quote(name)}", hint
            elif name in self.attributes and attribute.type not in (self.attributes[name], _UNTYPED):
                wanted, got = map(AttributeProto.AttributeType.Name, (self.attributes[name], attribute.type))
                yield "bad-option", f"the attribute {name} must be {wanted}, got {got}", None
        for name in self.required:
            if name not in attributes:
                yield "missing-option", f"{subject} needs the attribute {name}", None
        for slot, port in enumerate(self.inputs):
            if port.required and not any(inputs[slot : slot + 1]):
                yield "input-count", f"{subject} needs {port.name} as input {slot}", None
        if schema is None:
            return
        if len(inputs) > schema.max_input:
            takes = counted(schema.max_input, "input")
            yield "input-count", f"{subject} takes at most {takes}, got {len(inputs)}", None
        if outputs > schema.max_output:
            gives = counted(schema.max_output, "output")
            yield "bad-structure", f"{subject} gives at most {gives}, but {outputs} are named", None

    def output_dtypes(self, c: Check, count: int) -> list[DType]:
        """Check the dtypes of the inputs, and give those of `count` outputs where they follow."""
        bound: dict[str | None, tuple[Port, Tensor]] = {}
        spoilt: set[str | None] = {None}
        for slot, x in enumerate(c.inputs if self.inputs else ()):
            port = self.inputs[min(slot, len(self.inputs) - 1)]
            if x is None or x.dtype is None or port.variable in spoilt:
                continue
            first = bound.setdefault(port.variable, (port, x))
            if first[1].dtype != x.dtype and port.variable and "(" not in port.variable:
                self._report_mismatch(c, first, (port, x))
                spoilt.add(port.variable)
            elif self.binding and port.accepts and x.dtype not in port.accepts:
                self._report_refusal(c, port, x)
                spoilt.add(port.variable)
        results: list[DType] = []
        for index in range(count):
            port = self.outputs[min(index, len(self.outputs) - 1)]
            if len(port.accepts) == 1:
                results.extend(port.accepts)
            else:
                follows = port.variable in bound and port.variable not in spoilt
                results.append(bound[port.variable][1].dtype if follows else None)
        return results

    def _report_mismatch(self, c: Check, first: tuple[Port, Tensor], second: tuple[Port, Tensor]) -> None:
        (port, a), (other, b) = first, second
        who = "the inputs" if port is other else f"the inputs {port.name} and {other.name}"
        odd, usual = (a, b) if b.dtype == "f32" or a.dtype not in port.accepts else (b, a)
        message = f"{who} must have one dtype, got {a.dtype} and {b.dtype}"
        help = f"ONNX never promotes: cast the {odd.dtype} input to {usual.dtype}"
        if self.binding:
            c.error("dtype-mismatch", message, help, dtype_of=odd, wanted=[usual.dtype])

    def _report_refusal(self, c: Check, port: Port, x: Tensor) -> None:
        usual = [dtype for dtype in _LIKELIEST if dtype in port.accepts] or sorted(port.accepts)
        choices = [*usual, *sorted(port.accepts - {*usual})]
        code = "index-dtype" if port.name == "indices" and port.accepts <= dtypes.INTEGERS else "dtype"
        message = f"{self.name} takes {listed(choices, 'or')} as {port.name}, got {x.dtype}"
        c.error(code, message, f"cast it to {usual[0]}", dtype_of=x, wanted=usual[:1])


@lru_cache(maxsize=1024)
def signature_of(domain: str, op_type: str, opset: int) -> Signature | None:
    """None for an operator that neither the standard nor our table of onnxruntime's has."""
    if domain == RUNTIME and op_type in RUNTIME_PORTS:
        inputs, outputs = (map(_runtime_port, side.split()) for side in RUNTIME_PORTS[op_type].split("->"))
        return Signature(op_type, None, opset, True, (*inputs, _LATER), (*outputs, _LATER))
    if not (op_type + domain).isascii() or not defs.has(op_type, domain):
        return None
    try:
        schema, binding = defs.get_schema(op_type, opset, domain), opset <= NEWEST.get(domain, 1)
        absent = f"{op_type} was removed in opset {schema.since_version}" if schema.deprecated else None
    except defs.SchemaError:
        schema, binding = defs.get_schema(op_type, domain), False
        versions = (
            each
            for each in defs.get_all_schemas_with_history()
            if (each.name, each.domain) == (op_type, domain)
        )
        absent = f"{op_type} came in opset {min(each.since_version for each in versions)}"
    attributes = schema.attributes
    return Signature(
        op_type,
        schema,
        opset,
        binding,
        tuple(map(_port, schema.inputs)),
        tuple(map(_port, schema.outputs)),
        {name: cast(Any, attribute.type).value for name, attribute in attributes.items()},
        tuple(name for name, attribute in attributes.items() if attribute.required),
        None if opset >= _RUN_SINCE.get(op_type, opset + 1) else absent,
        schema.since_version,
    )


def _runtime_port(written: str) -> Port:
    name, _, kind = written.removesuffix("?").partition(":")
    is_required = not written.endswith("?")
    if kind == "any":
        return Port(name, None, frozenset(), is_required)
    if kind.isupper():
        return Port(name, kind, _FLOATS if kind in "FG" else frozenset({"i8", "u8"}), is_required)
    return Port(name, f"tensor({kind})", frozenset({kind}), is_required)


def _port(formal: defs.OpSchema.FormalParameter) -> Port:
    accepts = frozenset(filter(None, map(_element_dtype, formal.types)))
    required = formal.option != defs.OpSchema.FormalParameterOption.Optional
    variadic = formal.option == defs.OpSchema.FormalParameterOption.Variadic
    if variadic and not formal.is_homogeneous:
        return Port(formal.name, None, frozenset(), False)
    return Port(formal.name, formal.type_str, accepts, required)


@lru_cache(maxsize=512)
def _element_dtype(spelling: str) -> DType:
    """
    >>> _element_dtype("seq(tensor(float))")
    'f32'
    """
    match = re.search(r"tensor\((\w+)\)", spelling)
    return dtype_named(match[1]) if match else None
