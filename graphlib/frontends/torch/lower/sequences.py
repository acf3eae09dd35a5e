"""Lowerings of attention and of the recurrent layers."""

from __future__ import annotations

from typing import Any

from modelviz.graphlib import ops
from modelviz.graphlib.frontends.torch.lower.table import (
    Array,
    Result,
    lowers,
    repeated,
    shaped,
    step,
)
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.ir.lowering import Step
from modelviz.graphlib.ir.op import Op


def _swapped(x: Result) -> Step:
    """Between PyTorch's [sequence, batch, features] and our [batch, sequence, features]."""
    return step(ops.Transpose, x, axes=(1, 0, 2))


@lowers("scaled_dot_product_attention")
def dot_product_attention(call: Invocation) -> Result:
    query, key, value = (call.get(at, name) for at, name in enumerate(("query", "key", "value")))
    if call.kwargs.get("enable_gqa"):
        key, value = (repeated(x, query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    mask, causal = call.get(3, "attn_mask"), bool(call.get(5, "is_causal"))
    return step(ops.ScaledDotProductAttention, query, key, value, mask, causal=causal)


@lowers("multi_head_attention_forward")
def multi_head_attention(call: Invocation) -> list[Step] | None:
    query, key, _, _, heads = call.args[:5]
    if query.rank != 3:
        return None
    mask: Any = call.kwargs.get("attn_mask")
    if mask and mask.rank == 2:
        mask = step(ops.Index, mask, at=(None, None))
        if call.kwargs["attn_mask"].dtype == "bool":  # here True hides a key, and in our op it shows one
            mask = step(ops.LogicalNot, mask)
    else:
        mask = None
    context = None if key.value is query.value else _swapped(key)
    options = {"heads": heads, "use_bias": bool(call.args[6]), "causal": bool(call.kwargs.get("is_causal"))}
    result = _swapped(step(ops.Attention, _swapped(query), context, mask, **options))
    if not call.kwargs.get("need_weights", True):
        return [result]
    each_head = [] if call.kwargs.get("average_attn_weights", True) else [heads]
    shape = [query.shape[1], *each_head, query.shape[0], key.shape[0]]
    return [result, shaped(query, shape, [1, *[None] * (len(shape) - 1)])]


_RECURRENT: dict[str, type[Op]] = {"LSTM": ops.Lstm, "GRU": ops.Gru}


@lowers("recurrent_layer")
def recurrent_layer(call: Invocation) -> list[Step] | None:
    """`nn.RNN`, `nn.GRU` or `nn.LSTM`: one op of ours for each layer and direction."""
    rnn, (x, given) = call.module, call.args
    if x.rank != 3 or rnn.proj_size:
        return None
    kind = _RECURRENT.get(rnn.mode, ops.Rnn)
    first_states = [] if given is None else [given] if isinstance(given, Array) else list(given)[::-1]
    sequence: Any = x if rnn.batch_first else _swapped(x)
    runs: list[Step] = []
    for _ in range(rnn.num_layers):
        both = []
        for is_reversed in (False, True)[: 1 + rnn.bidirectional]:
            source = step(ops.Reverse, sequence, axes=(1,)) if is_reversed else sequence
            states = [step(ops.Index, state, at=(len(runs),)) for state in first_states]
            runs.append(step(kind, source, *states, units=rnn.hidden_size, use_bias=rnn.bias))
            both.append(step(ops.Reverse, runs[-1], axes=(1,)) if is_reversed else runs[-1])
        sequence = step(ops.Concatenate, *both) if rnn.bidirectional else both[0]
    outputs = (2, 1) if kind is ops.Lstm else (1,)  # PyTorch gives the hidden state first, and we the cell
    last = [step(ops.Stack, *(run._replace(output=output) for run in runs)) for output in outputs]
    return [sequence if rnn.batch_first else _swapped(sequence), *last]


@lowers("lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell")
def recurrent_cell(call: Invocation) -> list[Step]:
    x, _, _, hidden_weights = call.args[:4]
    shape = [x.shape[0], hidden_weights.shape[1]]
    return [shaped(x, shape, [0, None]) for _ in range(2 if call.name == "lstm_cell" else 1)]
