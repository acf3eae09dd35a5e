"""Finds dense layers with nothing between them, which together can do no more than one."""

from __future__ import annotations

from collections.abc import Iterator
from operator import attrgetter

from modelviz.graphlib import ops
from modelviz.graphlib.analysis.training.steps import Step, Steps, Value
from modelviz.graphlib.analysis.training.walk import Walk
from modelviz.graphlib.analysis.training.warning import Found

_BETWEEN = ops.Dropout, ops.Linear, ops.AsType
_WIDE = 32
_TRAINS = attrgetter("trainable")


def collapsing_layers(walk: Walk) -> Iterator[Found]:
    """One for each run of such layers, at its second."""
    runs: dict[Step, list[Step]] = {}
    for first, second in _collapsing_pairs(walk.steps):
        run = runs[second] = runs.pop(first, [first])
        run.append(second)
    for first, second, *more in runs.values():
        before, middle, after = _widths(first, second)
        message = (
            f"nothing but a linear map lies between {first.node.id} and {second.node.id}, so the {middle} features "
            f"between them add nothing to one layer from {before} to {after}"
        )
        message += f"; the same holds for each layer up to {more[-1].node.id}" if more else ""
        help = f"put an activation between {'each two' if more else 'them'}"
        path = first.node.id, (more or [second])[-1].node.id
        yield Found("no-activation", second.node, message, help, None, first.node, "the first is here", path)


def _widths(first: Step, second: Step) -> tuple[int, int, int]:
    before, middle, after = first.values[0].shape, first.outputs[0].shape, second.outputs[0].shape
    assert before and middle and after
    return before[-1], middle[-1], after[-1]


def _collapsing_pairs(steps: Steps) -> Iterator[tuple[Step, Step]]:
    """A narrow middle is a low-rank factoring, and one block's projection may well feed another's.

    A middle that is narrower than the input counts only with a further sign of a hidden layer: dropout, or a third.
    """
    layer_before: dict[Step, Step] = {}
    trained = {step: None for step in steps.all if type(step.op) is ops.Dense and _is_trained(step, steps)}
    for second in trained:
        value = second.values[0]
        while isinstance(value.step.op, _BETWEEN) and _has_one_use(value, steps):
            value = value.step.values[0]
        if (first := value.step) not in trained or not _has_one_use(value, steps):
            continue
        layer_before[second] = first
        if first.node is second.node or first.node.group != second.node.group:
            continue
        before, middle, after = _widths(first, second)
        is_hidden = (
            middle >= max(before, after) or second.values[0].step is not first or first in layer_before
        )
        if middle >= _WIDE and middle > min(before, after) and is_hidden:
            yield first, second


def _is_trained(step: Step, steps: Steps) -> bool:
    if not (step.is_data and step.values[0].shape and step.outputs[0].shape):
        return False
    return any(map(_TRAINS, steps.nodes[step.node.id].result.params))


def _has_one_use(value: Value, steps: Steps) -> bool:
    return len(steps.readers[value]) == 1 and value not in steps.outputs
