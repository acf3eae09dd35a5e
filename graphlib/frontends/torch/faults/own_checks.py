"""What only PyTorch's modules and methods can get wrong, where no rule of an op applies."""

from __future__ import annotations

from math import prod

import torch
from torch import nn

from modelviz.graphlib.frontends.torch.trace.data import Finding, Value
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation

SQUEEZE_ALL = "squeeze-all"
NO_INPUT_FITS = "no input can pass through"

_KERNEL_AXES: dict[type, int] = {nn.Conv1d: 1, nn.Conv2d: 2, nn.ConvTranspose1d: 1, nn.ConvTranspose2d: 2}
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


def one_value_in_a_channel(call: Invocation) -> Finding | None:
    """A batch norm has no variance to take then."""
    x = call.values[0]
    if call.name != "batch_norm" or not call.get(5, "training") or x.rank < 2 or prod(x.shape) != x.shape[1]:
        return None
    message = "in training, each channel needs more than one value, but the input is {x}"
    help = "use a larger batch, or put the model in .eval() mode"
    return Finding("size-mismatch", message, help, x.axes[:1], stand_in=x.axes, parts={"x": x})


def wrong_kind_of_state(rnn: nn.RNNBase, state: object) -> Finding | None:
    is_lstm = rnn.mode == "LSTM"
    if state is None or isinstance(state, torch.Tensor) != is_lstm:
        return None
    wanted = "a pair of tensors, (h_0, c_0)" if is_lstm else "one tensor"
    return Finding("input-count", f"the initial state must be {wanted}")


def wrong_rank_for(module: nn.Module, x: Value) -> Finding | None:
    """The check that batch norms make in Python, before any function is called; and a kernel that no input fits."""
    weight = module._parameters.get("weight") if type(module) in _KERNEL_AXES else None
    sides = 0 if weight is None else weight.dim() - 2
    if sides > _KERNEL_AXES.get(type(module), 0) and sides == len(vars(module)["kernel_size"]):
        name = type(module).__name__
        help = f"use nn.{name[:-2]}{sides}d" if sides <= 3 else None
        return Finding("rank", f"{NO_INPUT_FITS} a {name} with the kernel {module.kernel_size}", help)
    ranks = _BATCH_NORM_RANKS.get(type(module), (x.rank,))
    if x.rank in ranks:
        return None
    fitting = next(
        (f"use nn.{kind.__name__}" for kind, own in _BATCH_NORM_RANKS.items() if x.rank in own), None
    )
    parts = {"ranks": " or ".join(map(str, ranks)), "x": x}
    return Finding("rank", "the input must have {ranks} axes, got {x}", fitting, rank_of=x, parts=parts)
