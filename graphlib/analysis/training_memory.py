"""Estimates the memory of a training step: weights, gradients, the optimiser's state and saved activations.

Each op says what PyTorch's autograd keeps for it, in `saves` and `scratch`. A tensor counts once, however many
layers keep it and through whatever views, and a layer that no gradient passes through keeps nothing.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from modelviz.graphlib.analysis.costs import bytes_of, costs_of
from modelviz.graphlib.engine.check import Check, Run
from modelviz.graphlib.engine.inputs import size_names
from modelviz.graphlib.engine.lowered import arriving_at, infer_as, lowering_of
from modelviz.graphlib.ir.lowering import Given, Lowering, Operand, Step, steps_of
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.ir.registry import OPS
from modelviz.graphlib.ir.report import NodeReport, Report
from modelviz.graphlib.ops import Activation, AsType, Constant, Param
from modelviz.graphlib.shapes import dtypes, sizes
from modelviz.graphlib.shapes.sizes import Size
from modelviz.graphlib.shapes.tensor import Tensor

OPTIMIZERS = {"adamw": 2, "adam": 2, "sgd": 0}
"""How many arrays each keeps for every trainable one. SGD has no momentum, as by default in PyTorch."""


class TrainingMemory(NamedTuple):
    """Each in bytes."""

    weights: Size
    gradients: Size
    optimizer_state: Size
    saved_activations: Size

    @property
    def total(self) -> Size:
        return sizes.total(self)


def training_memory(report: Report, optimizer: str) -> TrainingMemory:
    params = (param for entry in report.nodes.values() for param in entry.result.params)
    gradients = sizes.total(bytes_of(p.dtype, p.scalars) for p in params if p.trainable and p.owner is None)
    weights = costs_of(report.nodes.values()).parameter_bytes
    state = gradients * OPTIMIZERS[optimizer] if OPTIMIZERS[optimizer] else 0
    return TrainingMemory(weights, gradients, state, _Saved(report).total())


class _Array(NamedTuple):
    """A value of the forward pass."""

    tensor: Tensor
    storage: _Storage
    needs_gradient: bool = False


class _Storage:
    """The memory that an array and its views share."""

    def __init__(self, tensor: Tensor, is_activation: bool = True) -> None:
        self.tensor, self.is_activation = tensor, is_activation


class _Saved:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._run = Run(report.model, size_names(report.model))
        self._arrays: dict[str, Sequence[_Array]] = {}
        self._kept: set[_Storage] = set()

    def total(self) -> Size:
        for id, entry in self._report.nodes.items():
            self._arrays[id] = self._visit(entry)
        kept = Counter((each.tensor.dtype, each.tensor.elements) for each in self._kept if each.is_activation)
        return sizes.total(bytes_of(*kind) * count for kind, count in kept.items())

    def _visit(self, entry: NodeReport) -> Sequence[_Array]:
        op, results = entry.node.op, entry.result.outputs
        op = op.chosen() if isinstance(op, Activation) else op
        given: list[_Array | None] = [
            x and _Array(x, _Storage(x, False)) for x in arriving_at(self._report, entry)
        ]
        for source, output, slot in entry.edges:
            given[slot] = self._arrays[source][output]
        lowering = lowering_of(self._report, entry)
        if lowering is not None and len(lowering) == len(results) and not entry.node.has_error:
            arrays = self._follow(entry, lowering, given)
        else:
            arrays = self._apply(entry, op, given, results, bool(entry.result.params))
        return [each._replace(needs_gradient=False) for each in arrays] if op.cuts_on_purpose else arrays

    def _follow(
        self, entry: NodeReport, lowering: Lowering, given: Sequence[_Array | None]
    ) -> Sequence[_Array]:
        made: dict[int, Sequence[_Array]] = {}

        def array_of(operand: Operand) -> _Array | None:
            if isinstance(operand, Step):
                return made[id(operand.op)][operand.output]
            if isinstance(operand, Given):
                return given[operand.slot] if operand.slot < len(given) else None
            number = None if operand is None else self._run.policy.scalar(operand)
            return number and _Array(number, _Storage(number, False))

        for step in steps_of(lowering):
            inputs = list(map(array_of, step.inputs))
            c = Check(self._run, entry.node._replace(has_error=True), ())  # its faults are reported already
            c.size_guessed = False
            results = infer_as(c, step.op, [x and x.tensor for x in inputs])
            made[id(step.op)] = self._apply(entry, step.op, inputs, results, bool(c.params))
        arrays = (
            array_of(operand) or _Array(y, _Storage(y)) for operand, y in zip(lowering, entry.result.outputs)
        )
        return [array._replace(tensor=y) for array, y in zip(arrays, entry.result.outputs)]

    def _apply(
        self,
        entry: NodeReport,
        op: Op,
        inputs: Sequence[_Array | None],
        results: Sequence[Tensor],
        has_weights: bool,
    ) -> Sequence[_Array]:
        """Notes what one op keeps, and gives its results."""
        present, params = list(filter(None, inputs)), entry.result.params
        trains = has_weights and (not params or any(param.trainable for param in params))
        is_off = op.random == "in training" and entry.node.plumbing
        converts_nothing = isinstance(op, AsType) and all(x.tensor.dtype == op.dtype for x in present)
        shared = present[0].storage if present and (op.is_view or is_off or converts_nothing) else None
        is_stored = isinstance(op, Param | Constant) or (has_weights and not present)
        outputs = [
            _Array(y, shared or _Storage(y, not is_stored), _carries_gradient(y, inputs, trains))
            for y in results
        ]
        if is_off or not any(y.needs_gradient for y in outputs):
            return outputs
        self._kept.update(x.storage for x in _saved_by(op, present, outputs[0], trains))
        self._kept.update(map(_Storage, op.scratch([x and x.tensor for x in inputs], results[0])))
        activation = op.options().get("activation") if op.family == "weights" else None
        return (
            self._apply(entry, OPS[activation](), outputs, results, False) if activation in OPS else outputs
        )


def _carries_gradient(y: Tensor, inputs: Sequence[_Array | None], trains: bool) -> bool:
    reached = inputs if y.grad_to is None else [x for slot, x in enumerate(inputs) if slot in y.grad_to]
    return y.dtype in dtypes.INEXACT and (trains or any(x and x.needs_gradient for x in reached))


def _saved_by(op: Op, inputs: Sequence[_Array], output: _Array, trains: bool) -> Sequence[_Array]:
    if op.saves == "others":
        return [
            x
            for at, x in enumerate(inputs)
            if trains or any(each.needs_gradient for each in (*inputs[:at], *inputs[at + 1 :]))
        ]
    return {"nothing": [], "inputs": inputs, "output": [output], "both": [*inputs, output]}[op.saves]
