"""The axes of a step's output, made from those of its inputs by the op's routes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from modelviz.graphlib import ops
from modelviz.graphlib.analysis.training.axes.pieces import (
    Axis,
    has_batch,
    is_unknown,
    new_axis,
    resized,
    size_of,
)
from modelviz.graphlib.analysis.training.axes.reshapes import reshaped
from modelviz.graphlib.analysis.training.steps import Step, Value
from modelviz.graphlib.ir.routes import Regrouping, Routes
from modelviz.graphlib.ops.layers.convolutions import _Convolution

Known: TypeAlias = Mapping[Value, Sequence[Axis]]

_NOT_FROM_DATA = ("table", "positions", "unknown")


def axes_of(output: Value, routes: Routes | None, known: Known) -> Sequence[Axis]:
    """`known` holds the axes of the step's inputs. A value of unknown rank has none."""
    step, shape = output.step, output.shape or ()
    if routes is None:
        return [new_axis(size, "unknown") for size in shape]
    if routes.regrouping:
        return _regrouped(known[step.values[0]], routes.regrouping, shape)
    arriving: dict[int, list[tuple[Value, Axis]]] = {}
    for value, its_routes in zip(step.inputs, routes.inputs):
        if isinstance(value, Value):
            for axis, route in zip(known[value], its_routes):
                if route.to is not None:
                    arriving.setdefault(route.to, []).append((value, axis))
    made, axes = routes.made, []
    for at, size in enumerate(shape):
        if at in made or at not in arriving:
            axes.append(new_axis(size, made.get(at, "plain"), False, step))
        else:
            axes.append(_met(arriving[at], size, step))
    return axes


def _regrouped(axes: Sequence[Axis], regrouping: Regrouping, shape: Sequence[int]) -> Sequence[Axis]:
    is_cut = tuple(map(size_of, axes)) != regrouping.shape or list(regrouping.order) != sorted(
        regrouping.order
    )
    parts = reshaped(axes, regrouping.shape, ()).axes if is_cut else axes
    return reshaped([parts[at] for at in regrouping.order], shape, ()).axes


def _met(parts: Sequence[tuple[Value, Axis]], size: int, step: Step) -> Axis:
    """Of the axes that meet in one place, that which says most."""
    (value, first), op = parts[0], step.op
    if not value.is_data and isinstance(op, ops.Matmul) and value is step.values[1] and len(parts) == 1:
        return new_axis(size, "features", made_by=step)
    if isinstance(op, _Convolution) and not has_batch(first):
        return new_axis(size, "plain")
    if len(parts) == 1:
        fitting = [first] if size_of(first) == size else []
    else:
        of_data_first = sorted(parts, key=lambda part: not part[0].is_data)
        fitting = [axis for _, axis in of_data_first if size_of(axis) == size]
    if step.outputs[0].tensor.dtype == "bool":  # a mask that is made from counts holds no positions
        fitting = [
            new_axis(size, "plain") if axis and axis[0].root.role == "positions" else axis for axis in fitting
        ]
    if fitting:
        return fitting[0] if len(fitting) == 1 else min(fitting, key=_says_less)
    if isinstance(op, ops.Tile) and size_of(first) and size % size_of(first) == 0:
        return (*new_axis(size // size_of(first), "plain"), *first)
    is_batch = any(has_batch(axis) for _, axis in parts)
    if isinstance(op, ops.Concatenate):
        is_known = not any(is_unknown(axis) for value, axis in parts if value.is_data)
        return new_axis(size, "plain" if is_known and not is_batch else "unknown", is_batch)
    return (
        new_axis(size, "unknown", is_batch)
        if isinstance(op, ops.TakeAlongAxis)
        else resized(first, size, step)
    )


def _says_less(axis: Axis) -> tuple[bool, bool]:
    return not has_batch(axis), not axis or axis[0].root.role in _NOT_FROM_DATA
