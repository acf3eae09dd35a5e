"""Decides which axis of the inputs is the batch."""

from __future__ import annotations

from collections.abc import Sequence

from modelviz.graphlib.analysis.training.axes.pieces import Axis, Root, new_axis, whole
from modelviz.graphlib.analysis.training.steps import Value
from modelviz.graphlib.shapes import dtypes, sizes
from modelviz.graphlib.shapes.tensor import Dim

NAMES = ("batch", "b", "B", "bs", "batch_size")


def _is_named_batch(dim: Dim) -> bool:
    return dim.name in NAMES or sizes.name_of(dim.size) in NAMES


class Batch:
    def __init__(self, inputs: Sequence[Value]) -> None:
        inputs = [value for value in inputs if value.shape]
        self.is_named = any(_is_named_batch(dim) for value in inputs for dim in value.tensor.dims)
        self.is_confirmed = self.is_named
        """It is named so, or a layer that takes its batch first has got it there."""
        self.rival: Root | None = None
        """The second axis, which is the batch if the inputs are `[time, batch, ...]`."""
        self.axes: dict[Value, list[Axis]] = {}
        """Those of each input."""
        shapes = [value.shape or () for value in inputs]
        first = self._guess(inputs) if inputs and not self.is_named else None
        seconds = {shape[1] for shape in shapes if len(shape) > 1}
        if len(seconds) == 1 and not all(len(value.shape or ()) < 3 and _is_float(value) for value in inputs):
            self.rival = Root(seconds.pop(), "plain")
        roots: dict[int, Root] = {}
        for value, shape in zip(inputs, shapes):
            self.axes[value] = axes = [new_axis(size, "plain") for size in shape]
            if self.rival and len(shape) > 1:
                axes[1] = whole(self.rival)
            for at, dim in enumerate(value.tensor.dims):
                if _is_named_batch(dim) or (at == 0 and shape[0] == first):
                    axes[at] = whole(roots.setdefault(shape[at], Root(shape[at], "plain", is_batch=True)))

    @staticmethod
    def _guess(inputs: Sequence[Value]) -> int | None:
        """The size of the first axis, unless that has another name, or counts the nodes of a graph."""
        size, rows = inputs[0].tensor.dims[0].size, (inputs[0].shape or (0,))[0]
        if not isinstance(size, int) and not sizes.is_unknown(size):
            return None
        matrices = [value for value in inputs if len(value.shape or ()) == 2]
        has_adjacency = any(value.shape == (rows, rows) for value in matrices) and len(matrices) > 1
        has_edges = any(map(_is_float, matrices)) and any(
            not _is_float(value) and 2 in (shape := value.shape or ()) and shape[0] != rows
            for value in matrices
        )
        return None if has_adjacency or has_edges else rows


def _is_float(value: Value) -> bool:
    return value.tensor.dtype in dtypes.INEXACT
