"""RNNs and packed sequences by formula. On meta tensors, PyTorch unrolls the one and can't run the other."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import nn

from modelviz.graphlib.frontends.torch.faults.rules.common import adapter, other_dtype, other_width
from modelviz.graphlib.frontends.torch.trace.axis_lineage import weight_axis
from modelviz.graphlib.frontends.torch.trace.data import Axis, Finding, Value
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation

_FORWARDS = (nn.RNN.forward, nn.GRU.forward, nn.LSTM.forward)


class Recurrence(NamedTuple):
    steps: list[Axis]
    states: list[list[Axis]]
    fault: Finding | None


def is_recurrent(module: nn.Module) -> bool:
    return isinstance(module, nn.RNNBase) and type(module).forward in _FORWARDS


def recur(rnn: Any, x: Value, given: Any, weight: Value, packed_batch: Axis | None) -> Recurrence:
    """The shapes that `rnn` gives for `x`, from the state `given`."""
    directions, width = 1 + rnn.bidirectional, rnn.proj_size or rnn.hidden_size
    batch = [packed_batch] if packed_batch else [x.axes[not rnn.batch_first]] if x.rank > 2 else []
    steps = [*x.axes[:-1][:2], weight_axis(directions * width, None)]
    widths = [width, rnn.hidden_size] if rnn.mode == "LSTM" else [width]
    layers = weight_axis(directions * rnn.num_layers, None)
    states = [[layers, *batch, weight_axis(size, None)] for size in widths]
    fault = _input_fault(rnn, x) or other_dtype(x, weight, steps) or _state_fault(rnn, given, states, weight)
    return Recurrence(steps, states, fault)


def _input_fault(rnn: Any, x: Value) -> Finding | None:
    if x.rank not in (2, 3):
        layout = "batch, sequence" if rnn.batch_first else "sequence, batch"
        return Finding(
            "rank", f"the input must be [{layout}, features], got {x}", rank_of=x, rank_guessed=True
        )
    if (got := x.axes[-1]).size == rnn.input_size:
        return None
    message = f"the last axis must be {rnn.input_size} (input_size), but it is {got} in {x}"
    is_swapped = x.rank == 3 and x.shape[1] == rnn.input_size
    evidence = got, weight_axis(rnn.input_size, None)
    return Finding("size-mismatch", message, None, evidence, rank_guessed=is_swapped or x.rank == 2)


def with_changes(found: Finding, call: Invocation) -> Finding:
    x, rnn = call.values[0], call.module
    if found.code != "size-mismatch" or x.shape[-1] == rnn.input_size:
        return found
    if x.rank == 3 and x.shape[1] == rnn.input_size:
        found = found._replace(
            changes=[adapter(call, x, "axis 1 has that size: swap them", "transpose", 1, 2)]
        )
    return other_width(found, call, "input_size")


def _state_fault(rnn: Any, given: Any, states: list[list[Axis]], weight: Value) -> Finding | None:
    if given is None:
        return None
    if isinstance(given, Value) == (rnn.mode == "LSTM"):
        wanted = "a pair of tensors, (h_0, c_0)" if rnn.mode == "LSTM" else "one tensor"
        return Finding("input-count", f"the initial state must be {wanted}")
    for state, axes in zip([given] if isinstance(given, Value) else given, states):
        if state.shape != tuple(axis.size for axis in axes):
            layout = "layers × directions, batch, hidden_size" if len(axes) == 3 else "layers, hidden_size"
            message = f"the initial state must be {axes} ({layout}), got {state}"
            help = None
            if state.rank == len(axes) == 3 and state.shape[:2] == (axes[1].size, axes[0].size):
                help = "swap its first two axes; batch_first doesn't apply to the state"
            clash = next(((a, b) for a, b in zip(state.axes, axes) if a.size != b.size), ())
            return Finding("size-mismatch", message, help, clash)
        if found := other_dtype(state, weight, axes, "the initial state"):
            return found
    return None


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
