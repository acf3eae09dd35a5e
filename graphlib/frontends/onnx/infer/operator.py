"""The op of every ONNX node: it checks dtypes by the standard's signature, and shapes by a rule from the table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Any

from onnx import AttributeProto

from modelviz.graphlib.engine.check import Check
from modelviz.graphlib.frontends.onnx.infer import constants
from modelviz.graphlib.frontends.onnx.infer.context import NOTHING, Call, Refused, Rule
from modelviz.graphlib.frontends.onnx.infer.declared_shapes import Declared, hold_to_declared
from modelviz.graphlib.frontends.onnx.infer.fallback import ask_onnx
from modelviz.graphlib.frontends.onnx.infer.progress import progress_of
from modelviz.graphlib.frontends.onnx.infer.schemas import Signature
from modelviz.graphlib.frontends.onnx.infer.sequences import Contents
from modelviz.graphlib.frontends.onnx.rules import RULES
from modelviz.graphlib.frontends.onnx.translate import labels
from modelviz.graphlib.ir.op import Family, Op
from modelviz.graphlib.ir.report import Param
from modelviz.graphlib.shapes import dtypes
from modelviz.graphlib.shapes.dtypes import DType
from modelviz.graphlib.shapes.tensor import REST, Dim, Tensor

NEWEST_RULES = 29
"""The opset that the rules were checked against. An operator that changes after it gets onnx's own rule."""


class Imported(Op):
    """What the ops of this importer have in common. Each instance has its own `kind`."""

    least_inputs = 0

    _: KW_ONLY
    outputs: int = 1
    declared: Sequence[Declared | None] = ()
    weights: Sequence[Param] = ()

    def options(self) -> dict[str, Any]:
        return {}

    def output_count(self) -> int:
        return self.outputs

    def infer(self, c: Check, *inputs: Tensor | None) -> tuple[Tensor, ...]:
        self.steer(c)
        for weight in self.weights:
            name, shape, dtype = weight.name, weight.shape, weight.dtype
            c.param(name, *shape, trainable=weight.trainable, dtype=dtype, key=weight.key)
        progress = progress_of(c.run)
        if not progress.reached:
            return (c.output(None, None),) * self.outputs
        if not progress.quiet and not progress.trials:
            return self._outputs(c)
        muted = Check(c.run, c.node._replace(has_error=True), c.inputs)
        muted.size_guessed = False
        outputs = self._outputs(muted)
        c.unchecked, c.multiply_adds = muted.unchecked, muted.multiply_adds
        progress.faulted |= muted.size_guessed and not progress.quiet
        return outputs

    def _outputs(self, c: Check) -> tuple[Tensor, ...]:
        results = (*self.results(c), *[NOTHING] * self.outputs)
        outputs = [_output(c, result) for result in results[: self.outputs]]
        for index, declared in enumerate(self.declared):
            if declared:
                outputs[index] = hold_to_declared(c, outputs[index], declared)
        return tuple(outputs)

    def steer(self, c: Check) -> None:
        """Enter or leave a branch. This happens even where the model never goes."""

    def results(self, c: Check) -> Sequence[Tensor]:
        raise NotImplementedError


class Stored(Imported):
    """An initializer."""

    family = "weights"

    template: Tensor

    def results(self, c: Check) -> Sequence[Tensor]:
        return [self.template]


class Operator(Imported):
    key: str
    """Its key in the table of rules."""
    opset: int
    signature: Signature | None
    attributes: Mapping[str, Any]
    protos: Mapping[str, AttributeProto]
    faulty: bool = False
    """The node is not written as its signature says, which is already reported."""

    @property
    def family(self) -> Family:  # type: ignore[override]
        family = RULES[self.key].family if self.key in RULES else "other"
        return "weights" if self.weights and self.kind in ("MatMul", "Gather", "Einsum") else family

    @property
    def glyph(self) -> str | None:  # type: ignore[override]
        return None if self.weights else labels.GLYPHS.get(self.key)

    def options(self) -> dict[str, Any]:
        return labels.options(self.attributes)

    def describe(self) -> str:
        return labels.describe(self.options(), self.weights)

    def results(self, c: Check) -> Sequence[Tensor]:
        if self.faulty:
            return []
        entry = RULES.get(self.key)
        if self.signature:
            implied = self.signature.output_dtypes(c, self.outputs)
        elif entry:
            implied = [c.inputs[0].dtype if c.inputs and c.inputs[0] else None] * self.outputs
        else:
            c.unchecked = f"{self.key} is not a standard ONNX operator"
            return []
        try:
            if entry and self._is_familiar() and _takes(entry.rule, c.inputs):
                call = Call(c, self.kind, self.opset, self.attributes, self.outputs)
                returned = entry.rule(call, *c.inputs)
            else:
                returned = ask_onnx(c, self.signature, self.protos, self.outputs)
        except Refused as refused:
            c.error(refused.code, refused.message, refused.help, **refused.evidence)
            returned = NOTHING
        results = returned if isinstance(returned, list) else [returned] * self.outputs
        padded = (*results, *[NOTHING] * self.outputs)
        return [_typed(result, dtype) for result, dtype in zip(padded, implied)]

    def _is_familiar(self) -> bool:
        return self.signature is None or self.signature.schema.since_version <= NEWEST_RULES


def _takes(rule: Rule, inputs: Sequence[Tensor | None]) -> bool:
    """Whether `rule` can be called with `inputs`. Another version of the operator may take others."""
    code = rule.__code__
    most = code.co_argcount - 1
    least = most - len(rule.__defaults__ or ())
    if len(inputs) < least or any(x is None for x in inputs[:least]):
        return False
    return len(inputs) <= most or bool(code.co_flags & 0x04)  # it has *inputs


def _typed(result: Tensor, implied: DType) -> Tensor:
    dtype = result.dtype or implied
    if result.value is None or isinstance(result.value, Contents):
        return result._replace(dtype=dtype)
    followed = dtype in dtypes.REAL
    return result._replace(dtype=dtype, value=constants.stored(result.value, dtype) if followed else None)


def _output(c: Check, result: Tensor) -> Tensor:
    dims: Sequence[Any] = result.dims
    if c.run.facts.aliases:
        dims = [_unified(c, dim) for dim in dims]
    output = c.output(dims, result.dtype, value=None if c.size_guessed else result.value)
    return output._replace(optional=result.optional) if output.optional != result.optional else output


def _unified(c: Check, dim: object) -> object:
    if not isinstance(dim, Dim) or dim is REST or isinstance(dim.size, int):
        return dim
    return dim._replace(size=c.run.facts.simplify(dim.size))
