"""What only PyTorch's modules and methods can get wrong, where no rule of an op applies."""

from __future__ import annotations

from torch import nn

from modelviz.graphlib.frontends.torch.trace.data import Finding, Value
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation

SQUEEZE_ALL = "squeeze-all"

_BATCH_NORM_RANKS: dict[type, tuple[int, ...]] = {
    nn.BatchNorm1d: (2, 3),
    nn.BatchNorm2d: (4,),
    nn.BatchNorm3d: (5,),
}


def squeeze_all(call: Invocation) -> Finding | None:
    """It stands only if the batch, its evidence, turns out to be 1 or a name."""
    if call.stem != "squeeze" or len(call.args) + len(call.kwargs) != 1:
        return None
    x = call.values[0]
    batch = next((axis for axis in x.axes if axis.is_batch), None)
    if batch is None:
        return None
    meant = [at for at, axis in enumerate(x.axes) if axis.size == 1 and axis is not batch]
    help = (
        f"name the axis, as in .squeeze({meant[0] if len(meant) == 1 else tuple(meant)})" if meant else None
    )
    message = "squeeze() with no axis also drops the batch of {x} when it is 1"
    return Finding(SQUEEZE_ALL, message, help, (batch,), severity="warning", parts={"x": x})


def wrong_rank_for(module: nn.Module, x: Value) -> Finding | None:
    """The check that batch norms make in Python, before any function is called."""
    ranks = _BATCH_NORM_RANKS.get(type(module), (x.rank,))
    if x.rank in ranks:
        return None
    fitting = next(
        (f"use nn.{kind.__name__}" for kind, own in _BATCH_NORM_RANKS.items() if x.rank in own), None
    )
    parts = {"ranks": " or ".join(map(str, ranks)), "x": x}
    return Finding("rank", "the input must have {ranks} axes, got {x}", fitting, rank_of=x, parts=parts)
