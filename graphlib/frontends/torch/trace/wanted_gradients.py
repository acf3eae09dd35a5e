"""Answers `requires_grad`. A trace builds no autograd graph, so the answer is carried along its calls."""

from __future__ import annotations

from modelviz.graphlib.frontends.torch.tensors import is_in_place
from modelviz.graphlib.frontends.torch.trace.data import Call, Value
from modelviz.graphlib.frontends.torch.trace.recorder import Recorder
from modelviz.graphlib.shapes.dtypes import INEXACT

NO, MAYBE, YES = range(3)
"""An input's template doesn't say whether it wants a gradient."""


class WantedGradients:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._leaves: dict[Value, int] = {}
        """The values whose flag `forward` itself has set."""
        self._calls: dict[Call, int] = {}
        self._done = 0

    def set(self, value: Value, is_wanted: bool) -> None:
        self._catch_up()  # what was made of it so far stays as it is
        self._leaves[value] = YES if is_wanted else NO

    def of(self, value: Value) -> int:
        self._catch_up()
        return self._of_value(value)

    def _catch_up(self) -> None:
        calls = self._recorder.trace.calls
        for call in calls[self._done :]:
            self._calls[call] = self._of_call(call)
        self._done = len(calls) - bool(self._recorder.whole)  # a running layer may take more

    def _of_value(self, value: Value) -> int:
        if value in self._leaves:
            return self._leaves[value]
        if value.trains_as is not None:
            return YES
        made = self._calls.get(value.source, NO) if value.source and value.dtype in INEXACT else NO
        return max(made, MAYBE if value in self._recorder.values.wrapped_for_gradients else NO)

    def _of_call(self, call: Call) -> int:
        if call.kind == "input":
            return MAYBE
        operands = [value for each in call.invocations for value in each.values]
        if call.stops_gradient:
            writes = not call.is_layer and any(is_in_place(each.name) for each in call.invocations)
            return self._of_value(operands[0]) if writes and operands else NO
        if any(weight.trainable for weight in call.weights.values()):
            return YES
        lends = call.kind.endswith("_as")  # the second operand gives only a dtype or a shape
        return max(map(self._of_value, operands[:1] if lends else (*call.inputs, *operands)), default=NO)
