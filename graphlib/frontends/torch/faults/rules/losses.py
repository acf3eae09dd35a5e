"""Rules for losses."""

from __future__ import annotations

from collections.abc import Sequence

from modelviz.graphlib.frontends.torch.faults.rules.common import adapter, cast_to, doubted
from modelviz.graphlib.frontends.torch.faults.rules.shapes import broadcast
from modelviz.graphlib.frontends.torch.tensors import names
from modelviz.graphlib.frontends.torch.trace.data import Axis, Finding, Value
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.shapes import dtypes

BROADCASTING = names("mse_loss l1_loss smooth_l1_loss huber_loss")
PAIRED = BROADCASTING | names("binary_cross_entropy binary_cross_entropy_with_logits")


def _result(call: Invocation, each: Sequence[Axis]) -> list[Axis]:
    return doubted(each) if call.kwargs.get("reduction") == "none" else []


def classes(call: Invocation) -> Finding | None:
    scores: Value = call.get(0, "input")
    target: Value = call.get(1, "target")
    wanted = [*scores.axes[:1], *scores.axes[2:]] if scores.rank > 1 else []
    stand_in, shape = _result(call, wanted), tuple(axis.size for axis in wanted)
    if scores.dtype not in dtypes.FLOATS:
        message, help = (
            f"the scores must be floats, got {scores}",
            "pass the logits, not the predicted classes",
        )
        return Finding("dtype", message, help, dtype_of=scores, stand_in=stand_in)
    if call.name == "cross_entropy" and target.shape == scores.shape and target.dtype in dtypes.FLOATS:
        return None  # class probabilities
    if target.shape == shape or (scores.rank == 1 and target.shape == (1,)):
        if target.dtype in ("i64", "u8"):
            return None
        message = f"a target of class indices must be i64, got {target}"
        return Finding("index-dtype", message, "convert it with .long()", dtype_of=target, stand_in=stand_in)
    message = (
        f"for the scores {scores}, with the classes on axis 1, the target must be {wanted}, got {target}"
    )
    changes = []
    if target.shape == scores.shape:
        changes = [adapter(call, target, "the target seems to be one-hot: take its classes", "argmax", 1)]
    elif target.shape == (*shape[:1], 1, *shape[1:]):
        changes = [adapter(call, target, "drop the target's extra axis", "squeeze", 1)]
    elif scores.rank > 2 and target.shape == scores.shape[:-1]:
        changes = [adapter(call, scores, "the classes seem to come last: move them", "movedim", -1, 1)]
    if target.rank != len(shape):
        return Finding("rank", message, rank_of=target, stand_in=stand_in, changes=changes)
    clash = next((a, b) for a, b in zip(wanted, target.axes) if a.size != b.size)
    return Finding("size-mismatch", message, None, clash, stand_in=stand_in, changes=changes)


def paired(call: Invocation) -> Finding | None:
    guess: Value = call.get(0, "input")
    target: Value = call.get(1, "target")
    stand_in = _result(call, guess.axes)
    if call.name in BROADCASTING:
        found = broadcast([guess, target])
        return found and found._replace(stand_in=stand_in, rank_guessed=False)
    if guess.shape != target.shape:
        message = f"the target must have the input's shape, {list(guess.axes)}, got {target}"
        help = "drop the input's last axis, with .squeeze(-1)" if guess.shape == (*target.shape, 1) else None
        pairs = zip(guess.axes, target.axes) if guess.rank == target.rank else ()
        clash = next(((a, b) for a, b in pairs if a.size != b.size), ())
        return Finding("size-mismatch", message, help, clash, stand_in=stand_in)
    is_strict = call.name == "binary_cross_entropy" or target.dtype not in dtypes.FLOATS
    if is_strict and guess.dtype != target.dtype and guess.dtype in ("f32", "f64"):
        message = f"the target must be {guess.dtype}, like the input, got {target}"
        help = f"convert it with {cast_to(guess.dtype)}"
        return Finding("dtype-mismatch", message, help, dtype_of=target, stand_in=stand_in)
    return None
