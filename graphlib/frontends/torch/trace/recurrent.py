"""RNNs and packed sequences by formula. On meta tensors, PyTorch unrolls the one and can't run the other."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from modelviz.graphlib.frontends.torch.lower.sequences import recurrent_shapes
from modelviz.graphlib.frontends.torch.trace.data import Axis, Value, weight_axis
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation

_FORWARDS = (nn.RNN.forward, nn.GRU.forward, nn.LSTM.forward)


def is_recurrent(module: nn.Module) -> bool:
    return isinstance(module, nn.RNNBase) and type(module).forward in _FORWARDS


def results_of(rnn: Any, x: Value, packed_batch: Axis | None) -> list[list[Axis]]:
    """The axes of the sequence that `rnn` gives for `x`, and then those of each state."""
    shapes = recurrent_shapes(rnn, x.axes, packed_batch)
    return [[weight_axis(each) if isinstance(each, int) else each for each in shape] for shape in shapes]


def packing(call: Invocation) -> list[tuple[torch.dtype, list[Axis], Any]]:
    """The dtype, axes and known elements of each result of packing or padding a sequence."""
    x, counts, is_batch_first = call.args[:3]
    if call.name == "pack_padded_sequence":
        batch, time = x.axes[:2] if is_batch_first else x.axes[1::-1]
        is_guess = counts.known is None
        lengths = torch.full((batch.size,), time.size) if is_guess else counts.known
        sizes = (lengths > torch.arange(int(lengths.max()))[:, None]).sum(1)
        rows, steps = Axis(int(sizes.sum()), doubtful=is_guess), Axis(len(sizes), None, (batch,), is_guess)
        return [(x.meta.dtype, [rows, *x.axes[2:]], None), (torch.int64, [steps], sizes)]
    batch, time, total = batch_of(counts), counts.axes[0], call.args[4]
    time = Axis(total) if total > time.size else time
    leading = [batch, time] if is_batch_first else [time, batch]
    return [(x.meta.dtype, [*leading, *x.axes[1:]], None), (torch.int64, [batch], None)]


def batch_of(batch_sizes: Value) -> Axis:
    parents = batch_sizes.axes[0].parents
    return parents[0] if parents else Axis(1, doubtful=True)
