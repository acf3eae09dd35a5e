"""Finds dense layers with nothing between them, which together can do no more than one."""

from __future__ import annotations

from collections.abc import Iterator

from modelviz.graphlib import ops
from modelviz.graphlib.analysis.training.steps import Step, Steps, Value
from modelviz.graphlib.analysis.training.walk import Walk
from modelviz.graphlib.analysis.training.warning import Found

_BETWEEN = ops.Dropout, ops.Linear, ops.AsType
_WIDE = 32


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


def _widths(first: Step, second: Step) -> list[int]:
    return [each.shape[-1] for each in (first.values[0], first.outputs[0], second.outputs[0]) if each.shape]


def _collapsing_pairs(steps: Steps) -> Iterator[tuple[Step, Step]]:
    """A narrow middle is a low-rank factoring, and one block's projection may well feed another's.

    A middle that is narrower than the input counts only with a further sign of a hidden layer: dropout, or a third.
    """
    layer_before: dict[Step, Step] = {}
    for second in steps.all:
        first = _layer_before(second, steps) if type(second.op) is ops.Dense and second.values else None
        if first is None or not _is_a_trained_layer(second, steps):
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


def _is_a_trained_layer(step: Step, steps: Steps) -> bool:
    return (
        type(step.op) is ops.Dense
        and step.is_data
        and bool(step.values[0].shape and step.outputs[0].shape)
        and any(param.trainable for param in steps.nodes[step.node.id].result.params)
    )


def _layer_before(step: Step, steps: Steps) -> Step | None:
    """If nothing else takes its result."""
    value = step.values[0]
    while isinstance(value.step.op, _BETWEEN) and _has_one_use(value, steps):
        value = value.step.values[0]
    return value.step if _is_a_trained_layer(value.step, steps) and _has_one_use(value, steps) else None


def _has_one_use(value: Value, steps: Steps) -> bool:
    return len(steps.readers[value]) == 1 and value not in steps.outputs
