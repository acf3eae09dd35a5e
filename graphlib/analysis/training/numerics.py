"""Finds constants of the wrong size, and a log that can meet 0."""

from __future__ import annotations

from collections.abc import Iterator

from modelviz.graphlib import ops
from modelviz.graphlib.analysis.training.steps import Step
from modelviz.graphlib.analysis.training.values import only_moves
from modelviz.graphlib.analysis.training.walk import Walk
from modelviz.graphlib.analysis.training.warning import Found

_LEAST_IN_HALF = 2**-25
"""A number up to this rounds to 0 in f16."""
_LARGE_EPSILON = 0.1


def faults_of_numbers(walk: Walk) -> Iterator[Found]:
    for step in walk.steps.all:
        op = step.op
        epsilon = getattr(op, "epsilon", None) if op.family == "norm" else None
        if (
            isinstance(epsilon, int | float)
            and _LARGE_EPSILON <= epsilon < 1
            and not isinstance(op, ops.Normalize)
        ):
            yield _large_epsilon(step, epsilon)
        if step.values and step.outputs[0].tensor.dtype == "f16" and (lost := _lost_epsilon(step, walk)):
            message = (
                f"{lost:g} is too small for f16, so it doesn't keep "
                f"{step.node.op.kind} away from 0, and NaN follows"
            )
            help = "use at least 1e-4 in f16, or do this step in f32"
            yield Found(
                "not-finite", step.node, message, help, "epsilon", evidence=f"in f16, {lost:g} rounds to 0"
            )
        if isinstance(op, ops.Log) and not walk.steps.model.testimony.is_possible:
            yield from _log_of_zero(step, walk)


def _large_epsilon(step: Step, epsilon: float) -> Found:
    message = (
        f"an epsilon of {epsilon:g} is added to the variance, so small activations are hardly normalised"
    )
    help = (
        "if it was meant for the momentum, give it by name"
        if hasattr(step.op, "momentum")
        else "use about 1e-5"
    )
    return Found("large-epsilon", step.node, message, help, "epsilon")


def _lost_epsilon(step: Step, walk: Walk) -> float | None:
    """One that guards a division, a log or a root. The norms of a framework add theirs in f32."""
    op = step.op
    if isinstance(op, ops.Normalize):
        numbers: list[object] = [op.epsilon]
    elif isinstance(op, ops.Add | ops.Max | ops.Clip) and _feeds_a_hazard(step, walk):
        numbers = [op.min] if isinstance(op, ops.Clip) else list(step.inputs)
    else:
        return None
    return next((n for n in numbers if isinstance(n, float) and 0 < n <= _LEAST_IN_HALF), None)


def _feeds_a_hazard(step: Step, walk: Walk) -> bool:
    waiting = list(step.outputs)
    for value in waiting:
        for reader in walk.steps.readers.get(value, ()):
            if reader.op.hazard and reader.input(reader.op.hazard.slot) is value:
                return True
            waiting += reader.outputs if only_moves(reader) else ()
    return False


def _log_of_zero(step: Step, walk: Walk) -> Iterator[Found]:
    bounds, kind, maker = walk.values.of(step.inputs[0])
    if (
        maker
        and kind == "probabilities"
        and bounds.low == 0
        and step.is_data
        and isinstance(maker.op, ops.Sigmoid | ops.Softmax)
    ):
        message = f"a {maker.op.kind} rounds to exactly 0 or 1 once its logits are large, and this log is then infinite"
        help = f"use log_{maker.op.kind} on the logits"
        path = maker.node.id, step.node.id
        yield Found(
            "not-finite", step.node, message, help, None, maker.node, "the probabilities are made here", path
        )
