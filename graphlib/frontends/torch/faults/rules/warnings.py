"""Calls that run, but rarely do what was meant."""

from __future__ import annotations

from modelviz.graphlib.frontends.torch.faults.rules.losses import BROADCASTING
from modelviz.graphlib.frontends.torch.faults.rules.shapes import ARITHMETIC, broadcast_shape
from modelviz.graphlib.frontends.torch.trace.data import Finding, Value
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation

SQUEEZE_ALL = "squeeze-all"


def warning_for(call: Invocation) -> Finding | None:
    if call.stem == "squeeze" and len(call.args) + len(call.kwargs) == 1:
        return _squeeze_all(call.values[0])
    if len(call.values) == 2 and not any(value.shape_guessed for value in call.values):
        if call.name in BROADCASTING:
            return _stretched_loss(*call.values)
        if call.name in ARITHMETIC or call.name in ("eq", "ne"):
            return _outer_broadcast(*call.values)
    return None


def _squeeze_all(x: Value) -> Finding | None:
    """It stands only if the batch, its evidence, turns out to be 1 or a name."""
    batch = next((axis for axis in x.axes if axis.is_batch), None)
    if batch is None:
        return None
    meant = [at for at, axis in enumerate(x.axes) if axis.size == 1 and axis is not batch]
    help = (
        f"name the axis, as in .squeeze({meant[0] if len(meant) == 1 else tuple(meant)})" if meant else None
    )
    message = f"squeeze() with no axis also drops the batch of {x} when it is 1"
    return Finding(SQUEEZE_ALL, message, help, (batch,), severity="warning")


def _stretched_loss(guess: Value, target: Value) -> Finding | None:
    shape = broadcast_shape([guess, target])
    if shape.numel() == max(guess.meta.numel(), target.meta.numel()):
        return None
    column = max(guess, target, key=lambda value: value.rank)
    help = f"drop the last axis of {column}, with .squeeze(-1)" if column.shape[-1] == 1 else None
    message = f"{guess} against {target} broadcasts, so the loss compares every pair"
    return Finding("silent-broadcast", message, help, severity="warning")


def _outer_broadcast(a: Value, b: Value) -> Finding | None:
    """`[n, 1]` against `[n]`, unless the 1 was put there by `unsqueeze`, `keepdim` or the like."""
    column, row = (a, b) if a.rank > b.rank else (b, a)
    if not row.rank or column.shape != (*row.shape, 1) or row.shape[-1] == 1 or row.source is None:
        return None
    one = column.axes[-1]
    if not one.is_weight and not (one.origin and one.origin.kind == "input"):
        return None
    if row.weight is not None or row.known is not None:
        return None
    message = f"{list(column.axes)} against {list(row.axes)} broadcasts to {[*row.axes, row.axes[-1]]}"
    help = (
        f"drop the last axis of {column}, with .squeeze(-1); if every pair is meant, .unsqueeze(0) the other"
    )
    return Finding("silent-broadcast", message, help, (one,), severity="warning")
