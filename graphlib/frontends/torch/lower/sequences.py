"""Lowerings of attention and of the recurrent layers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

from modelviz.graphlib import ops
from modelviz.graphlib.frontends.torch.lower.table import (
    Array,
    AxisOf,
    Result,
    exact_if,
    expect,
    expect_shape,
    holding,
    inexact,
    is_in_eval_mode,
    listed,
    lowers,
    plus,
    repeated,
    require,
    shaped,
    size_of,
    step,
)
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.ir.lowering import Step
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.ir.options.subscript import Span, Subscript
from modelviz.graphlib.ops.expected import FitsWeights, HasDtype, HasRank
from modelviz.graphlib.shapes import dtypes, sizes

_Axis = TypeVar("_Axis")
_Shapes: TypeAlias = Sequence[Sequence[AxisOf | int]]


def _batch_first(x: Array) -> Step:
    """PyTorch has [sequence, batch, features], or one sequence alone. We have [batch, sequence, features]."""
    return step(ops.Transpose, x, axes=(1, 0, 2)) if x.rank == 3 else step(ops.NewAxis, x, axis=0)


def _laid_out_as(x: Array, result: Result) -> Step:
    """Undoes `_batch_first(x)`."""
    return (
        step(ops.Transpose, result, axes=(1, 0, 2)) if x.rank == 3 else step(ops.Squeeze, result, axes=(0,))
    )


@lowers("scaled_dot_product_attention", multiplies=True)
def dot_product_attention(
    call: Invocation,
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Result:
    if attn_mask and attn_mask.dtype != "f32":
        suggested = query.dtype if attn_mask.dtype in dtypes.FLOATS else "bool"
        expect(call, HasDtype, attn_mask, what="attn_mask", dtypes=("bool", query.dtype), suggested=suggested)
    shared: list[Result] = [key, value]
    if enable_gqa:
        require(min(query.rank, key.rank, value.rank) > 2 and 0 not in (key.shape[-3], value.shape[-3]))
        shared = [repeated(x, x.rank, x.rank - 3, query.shape[-3] // x.shape[-3]) for x in (key, value)]
    options = {"causal": is_causal, "scale": scale, "dropout": float(dropout_p)}
    attended = step(ops.ScaledDotProductAttention, query, *shared, attn_mask, **options)
    return exact_if(not (dropout_p and is_in_eval_mode(call)), attended)


@lowers("multi_head_attention_forward", multiplies=True)
def multi_head_attention(
    call: Invocation, query: Array, key: Array, value: Array, embed_dim_to_check: int, num_heads: int,
    in_proj_weight: Array | None, in_proj_bias: Array | None, bias_k: Array | None, bias_v: Array | None,
    add_zero_attn: bool, dropout_p: float, out_proj_weight: Array, out_proj_bias: Array | None, *,
    training: bool = True, key_padding_mask: Array | None = None, need_weights: bool = True,
    attn_mask: Array | None = None, is_causal: bool = False, use_separate_proj_weight: bool = False,
    q_proj_weight: Array | None = None, k_proj_weight: Array | None = None, v_proj_weight: Array | None = None,
    average_attn_weights: bool = True,
) -> list[Result]:  # fmt: skip
    """`is_causal` is only a hint that `attn_mask` is causal, which PyTorch's own layers work out from the mask."""
    require(query.rank == key.rank == value.rank and query.rank in (2, 3))
    _expect_projections(call, (query, key, value), (q_proj_weight, k_proj_weight, v_proj_weight))
    batch, keys = [AxisOf(query, 1)] * (query.rank == 3), AxisOf(key, 0)
    if key_padding_mask:
        expect_shape(call, "key_padding_mask", key_padding_mask, [*batch, keys])
    if attn_mask:
        stacked = [AxisOf(query, 1, num_heads) if batch else num_heads] * (attn_mask.rank == 3)
        expect_shape(call, "attn_mask", attn_mask, [*stacked, AxisOf(query, 0), keys])
    inputs = (
        _batch_first(query),
        None if key.value is query.value else _batch_first(key),
        _one_mask(attn_mask, key_padding_mask, num_heads),
        None if value.value is key.value else _batch_first(value),
    )
    options = {"heads": num_heads, "use_bias": bool(in_proj_bias), "dropout": float(dropout_p)}
    weights = (
        in_proj_weight,
        in_proj_bias,
        out_proj_weight,
        out_proj_bias,
        q_proj_weight,
        k_proj_weight,
        v_proj_weight,
    )
    result = holding(_laid_out_as(query, step(ops.Attention, *inputs, **options)), *weights)
    added_keys = bool(bias_k) + add_zero_attn
    result = inexact(result, bias_k, bias_v) if added_keys else result
    if not need_weights:
        return [result]
    each_head = [] if average_attn_weights else [num_heads]
    shape = [*query.shape[1:-1], *each_head, query.shape[0], key.shape[0] + added_keys]
    kept = [*[1] * (query.rank == 3), *[None] * len(each_head)]
    return [result, shaped(query, shape, kept, key, attn_mask, key_padding_mask)]


def _expect_projections(call: Invocation, inputs: Sequence[Array], own: Sequence[Array | None]) -> None:
    """Our op sizes its weights by its inputs. `own` are the weights of each input, unless they share one."""
    width, shared = call.args[3], call.args[5]
    for x, weight, option in zip(inputs, own, ("embed_dim", "kdim", "vdim")):
        as_given = _batch_first(x) if x.rank == 3 and getattr(call.module, "batch_first", False) else x
        wanted = weight.shape[-1] if weight and weight.rank else width
        expect(call, FitsWeights, as_given, dtype=(weight or shared or x).dtype, width=wanted, option=option)


def _one_mask(attn_mask: Array | None, key_padding_mask: Array | None, heads: int) -> Result | None:
    """A mask that broadcasts to [batch, heads, queries, keys]. In PyTorch's, True hides a key; in ours it shows one."""
    masks: list[tuple[Array, Step]] = []
    if attn_mask and attn_mask.rank == 3:
        masks.append((attn_mask, step(ops.Reshape, attn_mask, shape=(-1, heads, *attn_mask.shape[1:]))))
    elif attn_mask:
        masks.append((attn_mask, step(ops.Index, attn_mask, at=(None, None))))
    if key_padding_mask:
        at = (Span(), None, None) if key_padding_mask.rank == 2 else (None, None, None)
        masks.append((key_padding_mask, step(ops.Index, key_padding_mask, at=Subscript(at))))
    if len(masks) == 1 and masks[0][0].dtype == "bool":
        return step(ops.LogicalNot, masks[0][1])
    added = [step(ops.Select, mask, -math.inf, 0.0) if x.dtype == "bool" else mask for x, mask in masks]
    return plus(*added) if len(added) > 1 else next(iter(added), None)


def _recurrent_op(mode: str) -> tuple[type[Op], dict[str, object]]:
    """`mode` is "lstm", "gru", "rnn_tanh" or "rnn_relu"."""
    kinds: dict[str, type[Op]] = {"lstm": ops.Lstm, "gru": ops.Gru}
    return kinds.get(mode, ops.Rnn), {"activation": "relu" if mode == "rnn_relu" else "tanh"}


def _last_states(run: Step) -> list[Step]:
    """PyTorch gives the hidden state first, and we the cell."""
    return [run._replace(output=output) for output in ((2, 1) if isinstance(run.op, ops.Lstm) else (1,))]


@lowers("recurrent_layer", multiplies=True)
def recurrent_layer(
    call: Invocation, x: Array, hx: Array | Sequence[Array] = (), packed_batch: Array | None = None
) -> list[Result]:
    """`nn.RNN`, `nn.GRU` or `nn.LSTM`: one op of ours for each layer and direction.

    For a packed sequence, `packed_batch` has an entry for each sample.
    """
    rnn, first_states = call.module, listed(hx)[::-1]
    kind, options = _recurrent_op(rnn.mode.lower())
    layout = "[batch, sequence, features]" if rnn.batch_first else "[sequence, batch, features]"
    expect(call, HasRank, x, least=2, most=3, layout=layout)
    require(x.rank in (2, 3))
    axes = [AxisOf(x, at) for at in range(x.rank)]
    shapes = recurrent_shapes(rnn, axes, AxisOf(packed_batch, 0) if packed_batch else None)
    _expect_to_fit(call, x, listed(hx), shapes[1:])
    require(len(first_states) in (0, len(shapes) - 1))
    if packed_batch or rnn.proj_size:
        return _some_recurrence(rnn, x, first_states, shapes)
    is_ours = rnn.batch_first and x.rank == 3
    sequence: Result = x if is_ours else _batch_first(x)
    runs: list[Step] = []
    for layer in range(rnn.num_layers):
        sequence = step(ops.Dropout, sequence, rate=rnn.dropout) if layer and rnn.dropout else sequence
        both = []
        for is_reversed in (False, True)[: 1 + rnn.bidirectional]:
            source = step(ops.Reverse, sequence, axes=(1,)) if is_reversed else sequence
            at = (len(runs),) if x.rank == 3 else (len(runs), None)
            states = [step(ops.Index, state, at=at) for state in first_states]
            width = None if layer else rnn.input_size
            runs.append(
                step(
                    kind,
                    source,
                    *states,
                    units=rnn.hidden_size,
                    use_bias=bool(rnn.bias),
                    in_features=width,
                    **options,
                )
            )
            both.append(step(ops.Reverse, runs[-1], axes=(1,)) if is_reversed else runs[-1])
        sequence = step(ops.Concatenate, *both) if rnn.bidirectional else both[0]
    last = [step(ops.Stack, *states) for states in zip(*map(_last_states, runs))]
    last = last if x.rank == 3 else [step(ops.Squeeze, states, axes=(1,)) for states in last]
    return [sequence if is_ours else _laid_out_as(x, sequence), *last]


def recurrent_shapes(rnn: Any, x: Sequence[_Axis], packed_batch: _Axis | None) -> list[list[_Axis | int]]:
    """The axes of the sequence that `rnn` gives for an input with the axes `x`, and then those of each state."""
    directions, width = 1 + rnn.bidirectional, rnn.proj_size or rnn.hidden_size
    batch = [packed_batch] if packed_batch else [x[not rnn.batch_first]] if len(x) > 2 else []
    widths = [width, rnn.hidden_size] if rnn.mode == "LSTM" else [width]
    return [[*x[:-1][:2], directions * width], *([directions * rnn.num_layers, *batch, n] for n in widths)]


def _expect_to_fit(call: Invocation, x: Array, states: Sequence[Array], shapes: _Shapes) -> None:
    """PyTorch takes the first states of all layers and directions in one tensor."""
    dtype = call.values[-1].dtype
    expect(call, FitsWeights, x, dtype=dtype, width=call.module.input_size, option="input_size")
    for state, shape in zip(states, shapes):
        expect(call, FitsWeights, state, dtype=dtype, what="the initial state")
        is_swapped = len(shape) == 3 and state.shape[:2] == (size_of(shape[1]), shape[0])
        help = "swap its first two axes; batch_first doesn't apply to the state" if is_swapped else None
        why = f"(layers × directions, {'batch, ' * (len(shape) == 3)}hidden_size)"
        expect_shape(call, "the initial state", state, shape, why, help)


def _some_recurrence(rnn: Any, x: Array, first_states: Sequence[Array], shapes: _Shapes) -> list[Result]:
    """Our ops have no projection, and take no packed sequence."""
    weights = sum(weight.numel() for weight in rnn.parameters() if weight.dim() == 2)
    work = [weights * sizes.product(x.shape[:-1]), 0, 0]
    batch = AxisOf(x, int(not rnn.batch_first)) if x.rank == 3 else None
    results: list[Result] = []
    for shape, multiply_adds in zip(shapes, work):
        kept = [batch.axis if batch and each == batch else None for each in shape]
        results.append(shaped(x, list(map(size_of, shape)), kept, *first_states, multiply_adds=multiply_adds))
    return results


@lowers("lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell", multiplies=True)
def recurrent_cell(
    call: Invocation,
    x: Array,
    hx: Array | Sequence[Array],
    w_ih: Array,
    w_hh: Array,
    b_ih: Array | None = None,
    b_hh: Array | None = None,
) -> list[Result]:
    kind, options = _recurrent_op(call.name.removesuffix("_cell"))
    require(x.rank == w_ih.rank == w_hh.rank == 2 and len(listed(hx)) == (2 if kind is ops.Lstm else 1))
    options.update(units=w_hh.shape[1], in_features=w_ih.shape[1], use_bias=bool(b_ih))
    run = step(kind, step(ops.NewAxis, x, axis=1), *listed(hx)[::-1], **options)
    return [holding(state, w_ih, w_hh, b_ih, b_hh) for state in _last_states(run)]
