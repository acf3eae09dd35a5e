"""The domain of samples: any op that reads across the batch mixes it, unless that is one of the few meant cases.

A model that is code is left to the witnesses, which can tell more of the meant cases from the rest.
"""

from __future__ import annotations

from typing import NamedTuple

from modelviz.graphlib import ops
from modelviz.graphlib.analysis.training.axes.flow import Flow
from modelviz.graphlib.analysis.training.axes.pieces import has_batch, is_batch, size_of
from modelviz.graphlib.analysis.training.steps import Step, Value
from modelviz.graphlib.shapes import dtypes

_MIXING = "across", "window"
_SHUFFLES = ops.Reverse, ops.Roll


class Crossing(NamedTuple):
    step: Step
    is_a_statistic: bool
    """It has not yet met the samples again."""


class Crossings:
    def __init__(self, flow: Flow) -> None:
        model = flow.steps.model
        self.is_needed = flow.batch.is_named and not (
            model.testimony.is_possible or model.dialect.is_a_script
        )
        self.behind: dict[Value, Crossing] = {}
        self._flow = flow

    def visit(self, step: Step) -> None:
        if not step.is_data or not step.values:
            return
        earlier = next(filter(None, map(self.behind.get, step.values)), None) if self.behind else None
        for output in step.outputs:
            crossing = earlier or self._crossing(step, output)
            if crossing and not self._is_meant(step, output, crossing):
                meets = any(each not in self.behind and self._batches(each) for each in step.values)
                self.behind[output] = (
                    crossing._replace(is_a_statistic=False) if earlier and meets else crossing
                )

    def reaching_the_samples(self) -> dict[Step, Value]:
        """Each step that mixes, and an output with a row for each sample that depends on it."""
        ends = (each for each in self._flow.steps.outputs if each in self.behind and self._batches(each) == 1)
        return {self.behind[end].step: end for end in ends}

    def _batches(self, value: Value) -> int:
        return sum(map(has_batch, self._flow.axes[value]))

    def _crossing(self, step: Step, output: Value) -> Crossing | None:
        routes = None if step.keeps_the_axes else self._flow.steps.routes_to(output)
        for value, its_routes in zip(step.inputs, routes.inputs) if routes else ():
            for axis, route in zip(self._flow.axes[value] if isinstance(value, Value) else (), its_routes):
                mixes = route.how in _MIXING or (route.how == "moved" and isinstance(step.op, _SHUFFLES))
                if mixes and is_batch(axis) and size_of(axis) > 1:
                    return Crossing(step, route.to is None)
        return None

    def _is_a_batch_norm(self, step: Step, output: Value) -> bool:
        """Written out: each feature's mean and its spread."""
        spreads = ops.Variance, ops.StandardDeviation
        has_both = any(isinstance(each.op, spreads) for each in self._flow.steps.readers[step.values[0]])
        return has_both and sum(size != 1 for size in output.shape or ()) == 1

    def _is_meant(self, step: Step, output: Value, crossing: Crossing) -> bool:
        return (
            step.op.family == "loss"
            or (step is crossing.step and self._is_a_batch_norm(step, output))
            or any(
                self._batches(each) > 1 for each in (*step.values, output)
            )  # every sample against every other
            or output.tensor.dtype not in dtypes.INEXACT  # routing by capacity
            or (
                crossing.is_a_statistic and isinstance(step.op, ops.Concatenate)
            )  # a critic sees the batch's spread
            or isinstance(step.op, ops.Round)  # a quantiser's scale
        )
