"""Finds a loss that gets the wrong kind of number: logits, probabilities or log-probabilities."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, TypeAlias

from modelviz.graphlib import ops
from modelviz.graphlib.analysis.training.steps import Step, Steps, Value
from modelviz.graphlib.analysis.training.warning import Found
from modelviz.graphlib.ops.layers.dense import _Affine

Kind: TypeAlias = Literal["logits", "probabilities", "log-probabilities"]
_MOVES = (
    *(
        ops.Reshape,
        ops.Flatten,
        ops.Transpose,
        ops.Squeeze,
        ops.NewAxis,
        ops.Rearrange,
        ops.Index,
        ops.AsType,
    ),
    *(ops.Slice, ops.SliceAlongAxis, ops.Split, ops.Take, ops.Concatenate, ops.Stack, ops.Clip, ops.Dropout),
    *(ops.Upsample, ops.Resize, ops.Mean, ops.Linear, ops.StopGrad, ops.GlobalAvgPool, ops.AdaptiveAvgPool),
)
"""These keep the kind of their first input."""
_LONGEST_SEARCH = 64
_TINY = 1e-3


def _kind_of(value: Value | None) -> tuple[Kind, Step] | None:
    """The kind, and the step that made it so."""
    is_scaled = False
    for _ in range(_LONGEST_SEARCH):
        if value is None:
            break
        step, op = value.step, value.step.op
        numbers = [each for each in step.inputs if isinstance(each, int | float)]
        if isinstance(op, ops.Softmax | ops.Sigmoid):
            return None if is_scaled else ("probabilities", step)
        if isinstance(op, ops.LogSoftmax | ops.LogSigmoid):
            return None if is_scaled else ("log-probabilities", step)
        if isinstance(op, _Affine | ops.Relu | ops.BatchNorm):
            return "logits", step
        if isinstance(op, ops.Multiply | ops.Divide) and numbers and step.input(0) and numbers[0] > 0:
            is_scaled = True  # by a temperature, which leaves logits as logits
        elif not (
            isinstance(op, _MOVES) or (isinstance(op, ops.Add) and numbers and abs(numbers[0]) < _TINY)
        ):
            break
        value = step.values[0] if step.values else None
    return None


def faults_of_losses(steps: Steps) -> Iterator[Found]:
    for loss in steps.all:
        if loss.op.family == "loss":
            yield from _faults_of(loss)


def _faults_of(loss: Step) -> Iterator[Found]:
    op, name = loss.op, loss.node.op.kind
    kind, maker = _kind_of(loss.input(0)) or (None, loss)
    takes_logits = isinstance(op, ops.CrossEntropy) or (
        isinstance(op, ops.BinaryCrossEntropy) and op.from_logits
    )
    if isinstance(maker.op, ops.LogSoftmax):
        earlier = _kind_of(maker.input(0))
        if earlier and isinstance(earlier[1].op, ops.Softmax):
            kind, maker, takes_logits, name = "probabilities", earlier[1], True, maker.op.kind
    if takes_logits and kind == "probabilities":
        own = "sigmoid" if isinstance(op, ops.BinaryCrossEntropy) else "softmax"
        harm = f"it applies a {own} of its own, so the gradients shrink and the loss can't get near 0"
        yield _found(loss, maker, f"{name} takes logits, but gets probabilities: {harm}", kind,
                     f"pass it the values from before the {maker.op.kind}")  # fmt: skip
    elif isinstance(op, ops.BinaryCrossEntropy) and not op.from_logits and isinstance(maker.op, _Affine):
        message = f"{name} takes probabilities, but gets logits, which may lie outside 0 to 1"
        yield _found(loss, maker, message, "logits", "use the form of this loss that takes logits")
    elif isinstance(op, ops.KlDivergence) or (isinstance(op, ops.NllLoss) and op.reduction != "none"):
        if kind in ("logits", "probabilities"):
            message = f"{name} takes log-probabilities, but gets {kind}, so it goes below 0 and rewards the wrong thing"
            help = (
                "apply log_softmax first"
                if kind == "logits"
                else f"use log_softmax in place of the {maker.op.kind}"
            )
            yield _found(loss, maker, message, kind, help)
        kind, maker = _kind_of(loss.input(1)) or (None, loss)
        if isinstance(op, ops.KlDivergence) and kind == (
            "probabilities" if op.log_target else "log-probabilities"
        ):
            wanted = "log-probabilities" if op.log_target else "probabilities"
            message = f"{name} takes its target as {wanted}, but gets {kind}, so it measures no divergence"
            yield _found(
                loss, maker, message, kind, f"set log_target to {'false' if op.log_target else 'true'}"
            )


def _found(loss: Step, maker: Step, message: str, kind: str, help: str) -> Found:
    path = maker.node.id, loss.node.id
    return Found("loss-input", loss.node, message, help, None, maker.node, f"the {kind} come from here", path)
