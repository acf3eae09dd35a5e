"""Finds a loss that gets the wrong kind of number, and logits that a ReLU has cut off at 0."""

from __future__ import annotations

from collections.abc import Iterator

from modelviz.graphlib import ops
from modelviz.graphlib.analysis.training.steps import Step, Value
from modelviz.graphlib.analysis.training.values import before_moves, only_moves
from modelviz.graphlib.analysis.training.walk import Walk
from modelviz.graphlib.analysis.training.warning import Found
from modelviz.graphlib.ops.layers.dense import _Affine


def faults_of_losses(walk: Walk) -> Iterator[Found]:
    for step in walk.steps.all:
        if step.op.family == "loss" and step.values:
            yield from _wrong_kind(step, walk)
            yield from _wrong_target(step, walk)
            if _takes_logits(step):
                yield from _clipped_logits(step.values[0], step, walk)
            elif (maker := walk.values.of(step.values[0]).maker) and _is_a_squash(maker):
                yield from _clipped_logits(maker.values[0], step, walk)
    if not any(step.op.family == "loss" for step in walk.steps.all):
        for output in map(before_moves, walk.steps.outputs):
            if isinstance(output.step.op, ops.Sigmoid | ops.LogSoftmax):
                yield from _clipped_logits(output.step.values[0], output.step, walk)


def _takes_logits(loss: Step) -> bool:
    op = loss.op
    return isinstance(op, ops.CrossEntropy) or (isinstance(op, ops.BinaryCrossEntropy) and op.from_logits)


def _is_a_squash(step: Step) -> bool:
    return bool(step.op.normalizes) or isinstance(step.op, ops.Sigmoid)


def _wrong_kind(loss: Step, walk: Walk) -> Iterator[Found]:
    op, name, takes_logits = loss.op, loss.node.op.kind, _takes_logits(loss)
    bounds, kind, maker = walk.values.of(loss.values[0])
    if maker and isinstance(maker.op, ops.LogSoftmax):
        earlier = walk.values.of(maker.values[0])
        if (
            earlier.maker
            and earlier.kind == "probabilities"
            and not isinstance(earlier.maker.op, ops.Sigmoid)
        ):
            name, takes_logits, (_, kind, maker) = maker.op.kind, True, earlier
    if maker is None or kind is None:
        return
    if takes_logits and kind == "probabilities":
        own = "sigmoid" if isinstance(op, ops.BinaryCrossEntropy) else "softmax"
        harm = f"it applies a {own} of its own, so the gradients shrink and the loss can't get near 0"
        message = f"{name} takes logits, but gets probabilities: {harm}"
        yield _found(loss, maker, message, kind, f"pass it the values from before the {maker.op.kind}")
    elif isinstance(op, ops.BinaryCrossEntropy) and not op.from_logits:
        if kind != "probabilities" and (bounds.low < 0 or bounds.high > 1):
            message = f"{name} takes probabilities, but gets {kind}, which may lie outside 0 to 1"
            yield _found(loss, maker, message, kind, "use the form of this loss that takes logits")
    elif isinstance(op, ops.KlDivergence) or (isinstance(op, ops.NllLoss) and not _only_picks(loss, walk)):
        harm = "so it goes below 0 and rewards the wrong thing"
        if kind != "log-probabilities" and bounds.high > 0:
            log_softmax = walk.steps.model.dialect.syntax.op("log_softmax")
            help = (
                f"apply {log_softmax} first"
                if kind == "logits"
                else f"use {log_softmax} in place of the {maker.op.kind}"
            )
            yield _found(loss, maker, f"{name} takes log-probabilities, but gets {kind}, {harm}", kind, help)


def _only_picks(loss: Step, walk: Walk) -> bool:
    """With no reduction, NLL is also a way to pick each row's entry, as a focal loss does before it takes the log."""
    waiting = list(loss.outputs) if loss.op.reduction == "none" else []
    for value in waiting:
        for reader in walk.steps.readers.get(value, ()):
            is_negated = any(isinstance(each, int | float) and each < 0 for each in reader.inputs)
            if is_negated or not (
                only_moves(reader) or isinstance(reader.op, ops.Sum | ops.Mean | ops.Multiply | ops.Divide)
            ):
                return True
            waiting += [each for each in reader.outputs if each.shape]
    return False


def _wrong_target(loss: Step, walk: Walk) -> Iterator[Found]:
    if not isinstance(loss.op, ops.KlDivergence):
        return
    _, kind, maker = walk.values.of(loss.input(1))
    wanted = "log-probabilities" if loss.op.log_target else "probabilities"
    if maker and kind and kind != wanted:
        message = (
            f"{loss.node.op.kind} takes its target as {wanted}, but gets {kind}, so it measures no divergence"
        )
        help = f"set log_target to {'false' if loss.op.log_target else 'true'}"
        if kind == "logits":
            help = f"apply {'log_' * loss.op.log_target}softmax to the target"
        yield _found(loss, maker, message, kind, help)


def _clipped_logits(logits: Value, reader: Step, walk: Walk) -> Iterator[Found]:
    """SqueezeNet pools after its last ReLU, and is left alone."""
    step = before_moves(logits).step
    is_a_relu = isinstance(step.op, ops.Relu | ops.Relu6) or (
        isinstance(step.op, ops.Clip | ops.Max)
        and len(step.values) == 1
        and walk.values.of(logits).range.low == 0
    )
    if is_a_relu and isinstance(before_moves(step.values[0]).step.op, _Affine) and step.is_data:
        is_binary = isinstance(reader.op, ops.BinaryCrossEntropy | ops.Sigmoid)
        harm = (
            "no probability can be below 0.5"
            if is_binary
            else "a class whose logit falls below 0 stops learning"
        )
        message = f"{step.op.kind} cuts the logits off at 0, so {harm}"
        path = step.node.id, reader.node.id
        help = "put no activation after the last layer"
        yield Found(
            "loss-input",
            step.node,
            message,
            help,
            "activation",
            reader.node,
            "they are used as logits here",
            path,
        )


def _found(loss: Step, maker: Step, message: str, kind: str, help: str) -> Found:
    path = maker.node.id, loss.node.id
    return Found("loss-input", loss.node, message, help, None, maker.node, f"the {kind} come from here", path)
