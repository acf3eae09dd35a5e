"""Translations of positional encodings, attention and the recurrent layers."""

from __future__ import annotations

from modelviz.graphlib.export.pytorch.ops.functions import activation_function
from modelviz.graphlib.export.pytorch.ops.site import (
    MODULE,
    Code,
    Expression,
    Site,
    call,
    translates,
)
from modelviz.graphlib.shapes import dtypes
from modelviz.graphlib.shapes.sizes import UNKNOWN


@translates("positional_encoding")
def positional_encoding(site: Site, x: Expression) -> str:
    op, axis, x = site.op, site.axis(x, site.op.axis), x.as_dtype(site.result.dtype)
    axis -= x.rank if axis >= 0 else 0
    code = str(x) if axis == -2 else f"{x}.movedim({axis}, -2)"
    if op.learned:
        rows = x.shape[axis] if op.max_length is None else op.max_length
        site.module("nn.Parameter", f"0.02 * {call('torch.randn', rows, x.shape[-1])}")
        code = f"{code} + {MODULE}" + ("" if op.max_length is None else f"[:{x}.shape[{axis}]]")
    else:
        code = call("add_sinusoids", code, base=(op.base, 10000.0))
    return code if axis == -2 else f"({code}).movedim(-2, {axis})"


def _mask(mask: Expression, query: Expression) -> Expression:
    """A mask of floats is added to the scores. Any other says which keys are seen."""
    return mask.as_dtype(query.checked.dtype if mask.checked.dtype in dtypes.FLOATS else "bool")


@translates("attention")
def attention(
    site: Site,
    query: Expression,
    context: Expression | None = None,
    mask: Expression | None = None,
    value: Expression | None = None,
) -> str:
    op = site.op
    site.module(
        "MultiHeadAttention",
        query.shape[-1],
        heads=(op.heads, None),
        context_width=((context or query).shape[-1], query.shape[-1]),
        value_width=(value and value.shape[-1], None),
        kv_heads=(op.kv_heads, None),
        head_size=(op.head_size, None),
        bias=(op.use_bias, True),
        causal=(op.causal, False),
        rotary=(op.rotary, False),
        dropout=(op.dropout, 0),
    )
    lined_up = None
    if mask is not None:
        lined_up = f"{_mask(mask, query)}{_new_axes(site, query, context or query, mask)}"
        lined_up = Code(f"None if {mask} is None else {lined_up}" if mask.checked.optional else lined_up)
    return call(MODULE, query, *([context] if context else []), mask=(lined_up, None), value=(value, None))


def _new_axes(site: Site, query: Expression, context: Expression, mask: Expression) -> str:
    """What lines a mask of [batch, keys] or [batch, queries, keys] up with [batch, heads, queries, keys]."""
    *batch, queries, _ = (dim.size for dim in query.checked.dims)
    keys, heads = context.checked.dims[-2].size, getattr(site.entry.node.op, "heads", 1)
    forms = {"[..., None, None, :]": (*batch, keys), "[..., None, :, :]": (*batch, queries, keys)}
    forms = {code: form for code, form in forms.items() if len(form) == mask.rank}
    forms[""] = (*batch, heads, queries, keys)

    def misfits(code: str) -> int:
        pairs = zip(reversed(mask.checked.dims), reversed(forms[code]))
        return sum(dim.size not in (1, UNKNOWN, size) and size is not UNKNOWN for dim, size in pairs)

    return min(forms, key=misfits)


@translates("scaled_dot_product_attention")
def dot_product_attention(
    site: Site, query: Expression, key: Expression, value: Expression, mask: Expression | None = None
) -> str:
    op, causal = site.op, site.op.causal
    seen = mask and Code(str(_mask(mask, query)))
    if seen and causal is not False:
        both = f"also_causal({seen}, {query}, {key})"
        seen, causal = Code(both if causal is True else f"{both} if {causal} else {seen}"), False
    return call(
        "F.scaled_dot_product_attention",
        query,
        key,
        value,
        attn_mask=(seen, None),
        dropout_p=(op.dropout != 0 and Code(f"{op.dropout} if self.training else 0.0"), False),
        is_causal=(causal, False),
        scale=(op.scale, None),
    )


@translates("rnn gru lstm")
def recurrent(site: Site, x: Expression, *given: Expression | None) -> str:
    op, is_lstm = site.op, site.op.kind == "lstm"
    *states, mask = (*given, None, None, None)[: 3 if is_lstm else 2]
    if mask is not None:
        site.refuse("PyTorch's recurrent layers take no mask")
    width, biases = x.shape[-1] if op.in_features is None else op.in_features, site.policy.recurrent_biases
    gates, gate = {"rnn": 1, "gru": 3, "lstm": 4}[op.kind], getattr(op, "gate", "sigmoid")
    usual = ("tanh", "relu") if op.kind == "rnn" else ("tanh",)
    if (biases[op.kind] == 2 * gates or not op.use_bias) and op.activation in usual and gate == "sigmoid":
        options = {"nonlinearity": (op.activation, "tanh"), "bias": (op.use_bias, True)}
        site.module(f"nn.{op.kind.upper()}", width, op.units, **options, batch_first=(True, False))
        site.unpacking = (
            ("{0}, ({2}, {1})", "{}", "{}[0]", "{}[0]") if is_lstm else ("{0}, {1}", "{}", "{}[0]")
        )
        known = next(filter(None, states), None)
        first = [f"{each}[None]" if each else f"torch.zeros_like({known})[None]" for each in reversed(states)]
        return call(MODULE, x, *([f"({', '.join(first)})"] if known else []))
    site.module(
        f"Plain{op.kind.upper()}",
        width,
        op.units,
        biases=(biases[op.kind] if op.use_bias else 0, None),
        activation=(activation_function(site, op.activation), "torch.tanh"),
        gate=(activation_function(site, gate), "torch.sigmoid"),
    )
    names = ("cell", "hidden")[-len(states) :]
    return call(MODULE, x, **{name: (state, None) for name, state in zip(names, states)})
