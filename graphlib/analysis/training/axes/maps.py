"""The axes of a step's output, made from those of its inputs by the op's routes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from modelviz.graphlib import ops
from modelviz.graphlib.analysis.training.axes.pieces import (
    Axis,
    has_batch,
    new_axis,
    resized,
    size_of,
)
from modelviz.graphlib.analysis.training.axes.reshapes import reshaped
from modelviz.graphlib.analysis.training.steps import Step, Value
from modelviz.graphlib.ir.op import routes_of
from modelviz.graphlib.ir.routes import Regrouping, Routes, Use
from modelviz.graphlib.ops.layers.convolutions import _Convolution

Known: TypeAlias = Mapping[Value, Sequence[Axis]]

_NOT_FROM_DATA = ("table", "positions", "unknown")
_LOSE_THE_LAYOUT = (ops.Pad, ops.Tile, ops.TakeAlongAxis)
"""Code pads an axis in order to reshape across it on purpose, as relative attention does."""


def routes_to(output: Value, channels: str, numbers: Mapping[str, int]) -> Routes | None:
    step = output.step
    if output.shape is None or None in [value.shape for value in step.values]:
        return None
    shapes = [each.shape if isinstance(each, Value) else None if each is None else () for each in step.inputs]
    names = [dim.name for value in step.values[:1] for dim in value.tensor.dims]
    return routes_of(step.op, Use(shapes, output.shape, output.index, channels, False, names, numbers))


def axes_of(output: Value, routes: Routes | None, known: Known) -> Sequence[Axis]:
    """`known` holds the axes of the step's inputs. A value of unknown rank has none."""
    step, shape = output.step, output.shape or ()
    if routes is None:
        return [new_axis(size, "unknown") for size in shape]
    if routes.regrouping:
        return _regrouped(known[step.values[0]], routes.regrouping, shape)
    arriving: list[list[tuple[Value, Axis]]] = [[] for _ in shape]
    for value, its_routes in zip(step.inputs, routes.inputs):
        for axis, route in zip(known[value], its_routes) if isinstance(value, Value) else ():
            if isinstance(value, Value) and route.to is not None:
                arriving[route.to].append((value, axis))
    return [
        new_axis(size, routes.made.get(at, "plain"), made_by=step)
        if at in routes.made or not parts
        else _met(parts, size, step)
        for at, (size, parts) in enumerate(zip(shape, arriving))
    ]


def _regrouped(axes: Sequence[Axis], regrouping: Regrouping, shape: Sequence[int]) -> Sequence[Axis]:
    parts = reshaped(axes, regrouping.shape, ()).axes
    return reshaped([parts[at] for at in regrouping.order], shape, ()).axes


def _met(parts: Sequence[tuple[Value, Axis]], size: int, step: Step) -> Axis:
    """Of the axes that meet in one place, that which says most."""
    (value, first), op = parts[0], step.op
    if isinstance(op, ops.Matmul) and not value.is_data and value is step.values[1] and len(parts) == 1:
        return new_axis(size, "features", made_by=step)
    if isinstance(op, _Convolution) and not has_batch(first):
        return new_axis(size, "plain")
    fitting = [
        axis for _, axis in sorted(parts, key=lambda part: not part[0].is_data) if size_of(axis) == size
    ]
    if fitting:
        return min(
            fitting, key=lambda axis: (not has_batch(axis), not axis or axis[0].root.role in _NOT_FROM_DATA)
        )
    is_batch = any(has_batch(axis) for _, axis in parts)
    if isinstance(op, ops.Concatenate):
        is_known = all(piece.root.role != "unknown" for _, axis in parts for piece in axis)
        is_plain = is_known and not is_batch and all(value.is_data for value, _ in parts)
        return new_axis(size, "plain" if is_plain else "unknown", is_batch)
    return (
        new_axis(size, "unknown", is_batch)
        if isinstance(op, _LOSE_THE_LAYOUT)
        else resized(first, size, step)
    )
