"""The op of every ONNX node: it checks dtypes by the standard's signature, and shapes by a rule from the table."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Any

from onnx import AttributeProto

from modelviz.graphlib.engine.check import Check
from modelviz.graphlib.frontends.common.steps import Unlisted, stored_lowering
from modelviz.graphlib.frontends.onnx.infer import constants
from modelviz.graphlib.frontends.onnx.infer.attributes import check_attributes
from modelviz.graphlib.frontends.onnx.infer.context import NOTHING, Call, Refused, Rule, shaped
from modelviz.graphlib.frontends.onnx.infer.declared_shapes import Declared, hold_to_declared
from modelviz.graphlib.frontends.onnx.infer.fallback import ask_onnx
from modelviz.graphlib.frontends.onnx.infer.progress import Progress, progress_of
from modelviz.graphlib.frontends.onnx.infer.schemas import Signature
from modelviz.graphlib.frontends.onnx.infer.sequences import Contents
from modelviz.graphlib.frontends.onnx.rules import RULES
from modelviz.graphlib.frontends.onnx.translate import labels
from modelviz.graphlib.ir.dialect import Dialect
from modelviz.graphlib.ir.lowering import Lowering
from modelviz.graphlib.ir.op import Family
from modelviz.graphlib.ir.report import Param
from modelviz.graphlib.shapes import dtypes
from modelviz.graphlib.shapes.dtypes import DType
from modelviz.graphlib.shapes.policies import POLICIES
from modelviz.graphlib.shapes.tensor import REST, Dim, Tensor

NEWEST_RULES = 29
"""The opset that the rules were checked against. An operator that changes after it gets onnx's own rule."""


_POLICY = POLICIES["torch"]._replace(
    same_padding_with_strides=True,
    pool_padding_within_half=False,
    squeeze_skips_larger=False,
    scalars_have_an_axis=False,
)
DIALECT = Dialect(
    _POLICY, is_native=False, names_are_promises=False, axis="axis={}", transpose="a Transpose with perm=[{}]"
)


class Imported(Unlisted):
    """What the ops of this importer have in common. Each instance has its own `kind`."""

    _: KW_ONLY
    outputs: int = 1
    declared: Sequence[Declared | None] = ()
    attributes: Mapping[str, Any] = {}
    weights: Sequence[Param] = ()
    weight_slots: Sequence[int] = ()
    """The inputs at which those weights arrive."""

    def output_count(self) -> int:
        return self.outputs

    def infer(self, c: Check, *inputs: Tensor | None) -> list[Tensor]:
        self.steer(c)
        progress = progress_of(c.run)
        outputs = self._checked(c, progress) if progress.reached else [c.output(None, None)] * self.outputs
        c.params = list(self.weights)
        return outputs

    def _checked(self, c: Check, progress: Progress) -> list[Tensor]:
        is_muted = progress.quiet or progress.trials > 0
        call = Call(c.run, c.node._replace(has_error=True) if is_muted else c.node, c.inputs)
        call.size_guessed = False
        results = self._results(call)
        outputs = [_output(call, result) for result in results]
        c.run.lowerings[c.node.id] = self._lowering(call, results)
        for index, declared in enumerate(self.declared):
            if declared:
                outputs[index] = hold_to_declared(call, outputs[index], declared)
        call.hand_over(c)
        progress.faulted |= call.size_guessed and not progress.quiet
        return outputs

    def _results(self, c: Call) -> list[Tensor]:
        try:
            results = self.results(c)
        except Refused as refused:
            c.error(refused.code, refused.message, refused.help, **refused.evidence)
            results = []
        return [*results, *[NOTHING] * self.outputs][: self.outputs]

    def _lowering(self, c: Call, results: Sequence[Tensor]) -> Lowering | None:
        """After the rule has given `results`."""
        return self.lower(c.given)

    def steer(self, c: Check) -> None:
        """Enter or leave a branch. This happens even where the model never goes."""

    def results(self, c: Call) -> Sequence[Tensor]:
        raise NotImplementedError


class Stored(Imported):
    """An initializer."""

    kind = "initializer"
    family = "weights"

    template: Tensor
    is_weight: bool = False

    def _checked(self, c: Check, progress: Progress) -> list[Tensor]:
        """It has no rule to run, and nothing that can be wrong."""
        c.run.lowerings[c.node.id] = self.lower(())
        return [_output(c, self.template)]

    def lower(self, inputs: Sequence[Tensor | None]) -> Lowering | None:
        return stored_lowering(self.template, self.is_weight)


class Operator(Imported):
    key: str
    """Its key in the table of rules."""
    opset: int
    signature: Signature | None
    protos: Mapping[str, AttributeProto]
    faulty: bool = False
    """The node is not written as its signature says, which is already reported."""
    is_weight: bool = False
    """It is a `Constant` that holds a weight."""

    @property
    def family(self) -> Family:  # type: ignore[override]
        family = RULES[self.key].family if self.key in RULES else "other"
        return "weights" if self.weights and self.kind in ("MatMul", "Gather", "Einsum") else family

    @property
    def glyph(self) -> str | None:  # type: ignore[override]
        ours = RULES[self.key].ours if self.key in RULES else None
        return ours.glyph if ours and not self.weights else None

    def options(self) -> dict[str, Any]:
        return labels.options(self.attributes)

    def describe(self) -> str:
        return labels.describe(self.options(), self.weights)

    def lower(self, inputs: Sequence[Tensor | None]) -> Lowering | None:
        c = Call.silent(DIALECT, self, inputs)
        return self._lowering(c, self._results(c))

    def _lowering(self, c: Call, results: Sequence[Tensor]) -> Lowering | None:
        steps = c.lowering(results) if c.ours else None
        if steps is None and self.outputs == 1 and (results[0].value is not None or self.key == "Constant"):
            return stored_lowering(_output(c, results[0]), self.is_weight)
        return steps

    def _results(self, c: Call) -> list[Tensor]:
        implied = [c.given[0].dtype if self.key in RULES and c.given and c.given[0] else None] * self.outputs
        if self.faulty:
            return [NOTHING] * self.outputs
        if self.signature:
            implied = self.signature.output_dtypes(c, self.outputs)
        return [_typed(c, result, dtype) for result, dtype in zip(super()._results(c), implied)]

    def results(self, c: Call) -> Sequence[Tensor]:
        entry = RULES.get(self.key)
        is_familiar = not self.signature or self.signature.since <= NEWEST_RULES
        if is_familiar:
            check_attributes(c)
        if entry and is_familiar and _takes(entry.rule, c.given):
            c.ours = entry.ours
            returned = entry.rule(c, *c.given)
            return (
                returned
                if isinstance(returned, list)
                else [returned, *[shaped(returned.dims)] * self.outputs]
            )
        if entry or self.signature:
            return ask_onnx(c, self.signature, self.protos, self.outputs)
        c.unchecked = f"{self.key} is not a standard ONNX operator"
        return []


def _takes(rule: Rule, inputs: Sequence[Tensor | None]) -> bool:
    """Whether `rule` can be called with `inputs`. Another version of the operator may take others."""
    code = rule.__code__
    most = code.co_argcount - 1
    least = most - len(rule.__defaults__ or ())
    if len(inputs) < least or None in inputs[:least]:
        return False
    return len(inputs) <= most or bool(code.co_flags & inspect.CO_VARARGS)


def _typed(c: Call, result: Tensor, implied: DType) -> Tensor:
    dtype, value = result.dtype or implied, result.value
    if value is not None and not isinstance(value, Contents):
        value = constants.stored(value, dtype) if dtype in dtypes.REAL else None
    is_as_it_was = dtype == result.dtype and value is result.value
    return result if is_as_it_was else c.amended(result, dtype=dtype, value=value)


def _output(c: Check, result: Tensor) -> Tensor:
    dims: Sequence[Any] = result.dims
    if c.run.facts.aliases:
        dims = [_unified(c, dim) for dim in dims]
    output = c.output(dims, result.dtype, value=None if c.size_guessed else result.value)
    return output if output.optional == result.optional else output._replace(optional=result.optional)


def _unified(c: Check, dim: object) -> object:
    if not isinstance(dim, Dim) or dim is REST or isinstance(dim.size, int):
        return dim
    return dim._replace(size=c.run.facts.simplify(dim.size))
