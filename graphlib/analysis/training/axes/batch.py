"""Decides which axis of the inputs is the batch."""

from __future__ import annotations

import re
from collections.abc import Sequence

from modelviz.graphlib import ops
from modelviz.graphlib.analysis.training.axes.pieces import Axis, Root, new_axis, whole
from modelviz.graphlib.analysis.training.steps import Steps, Value
from modelviz.graphlib.base.patterns import lazy_pattern
from modelviz.graphlib.engine.inputs import Source
from modelviz.graphlib.shapes import dtypes, sizes
from modelviz.graphlib.shapes.tensor import Dim

_BATCH = lazy_pattern(r"b|B|bs|bsz|BS|(?i:(n|num|mini)?_?batch_?(size|sz|dim)?)")
_TIME = lazy_pattern(r"(?i:t|s|l|time|steps?|frames?|tokens?|(src_|tgt_|seq_?)?(len|length)|seq(uence)?)")


def _is_named(dim: Dim, pattern: re.Pattern[str]) -> bool:
    return bool(pattern.fullmatch(dim.name or "") or pattern.fullmatch(sizes.name_of(dim.size) or ""))


def is_named_batch(dim: Dim) -> bool:
    return _is_named(dim, _BATCH)


def is_named_time(dim: Dim) -> bool:
    return _is_named(dim, _TIME)


class Batch:
    def __init__(self, steps: Steps) -> None:
        inputs = [
            step.outputs[0] for step in steps.all if isinstance(step.op, Source) and step.outputs[0].shape
        ]
        self.is_named = any(is_named_batch(dim) for value in inputs for dim in value.tensor.dims)
        self.is_named &= not steps.model.batch_may_be_second
        self.is_confirmed = self.is_named or any(map(_is_an_image, inputs[:1]))
        """It is named so, it counts images, or a layer that takes its batch first has got it there."""
        self.rival: Root | None = None
        """The second axis, which is the batch if the inputs are `[time, batch, ...]`."""
        self.axes: dict[Value, list[Axis]] = {}
        """Those of each input."""
        shapes = [value.shape or () for value in inputs]
        may_be_first = bool(inputs) and not (self.is_named or steps.model.takes_one_sample)
        first = self._guess(inputs, steps) if may_be_first else None
        self.unnamed = inputs[0] if may_be_first and has_a_strange_name(inputs[0].tensor.dims[0]) else None
        """An input whose first axis may be the batch, under a name that we don't know."""
        seconds = {shape[1] for shape in shapes if len(shape) > 1}
        if len(seconds) == 1 and not all(len(value.shape or ()) < 3 and _is_float(value) for value in inputs):
            self.rival = Root(seconds.pop(), "plain")
        roots: dict[int, Root] = {}
        for value, shape in zip(inputs, shapes):
            self.axes[value] = axes = [new_axis(size, "plain") for size in shape]
            if self.rival and len(shape) > 1:
                axes[1] = whole(self.rival)
            for at, dim in enumerate(value.tensor.dims):
                if is_named_batch(dim) or (at == 0 and shape[0] == first):
                    axes[at] = whole(roots.setdefault(shape[at], Root(shape[at], "plain", is_batch=True)))

    @staticmethod
    def _guess(inputs: Sequence[Value], steps: Steps) -> int | None:
        """The size of the first axis, unless that has another name, or counts the nodes of a graph."""
        first, rows = inputs[0].tensor.dims[0], (inputs[0].shape or (0,))[0]
        if has_a_strange_name(first) or is_named_time(first):
            return None
        matrices = [value for value in inputs if len(value.shape or ()) == 2]
        has_adjacency = len(matrices) > 1 and any(
            value.shape == (rows, rows) and _links_rows(value, steps) for value in matrices
        )
        has_edges = any(map(_is_float, matrices)) and any(
            not _is_float(value) and 2 in (shape := value.shape or ()) and shape[0] != rows
            for value in matrices
        )
        return None if has_adjacency or has_edges else rows


def has_a_strange_name(dim: Dim) -> bool:
    """PyTorch's docs call the batch `N`, but others count nodes or points so. It is guessed at, as a number is."""
    is_a_number = isinstance(dim.size, int) or sizes.is_unknown(dim.size) or sizes.name_of(dim.size) == "N"
    return not (is_a_number or is_named_time(dim))


def _links_rows(matrix: Value, steps: Steps) -> bool:
    """Whether a square input is multiplied with other data, or chooses among it, before any layer has taken it."""
    waiting, seen = [matrix], {matrix}
    for value in waiting:
        for step in steps.readers.get(value, ()):
            is_a_product = isinstance(step.op, ops.Matmul | ops.Einsum) and all(
                each.is_data for each in step.values
            )
            if (
                is_a_product
                or not all(map(_is_float, step.outputs))
                or steps.routes_to(step.outputs[0]) is None
            ):
                return True
            if step.op.family not in ("weights", "loss"):
                waiting += [each for each in step.outputs if each not in seen]
                seen.update(step.outputs)
    return False


def _is_an_image(value: Value) -> bool:
    _, *rest = value.shape or (0,)
    return len(rest) == 3 and _is_float(value) and rest[0] in (1, 3) and min(rest[1:]) >= 16


def _is_float(value: Value) -> bool:
    return value.tensor.dtype in dtypes.INEXACT
