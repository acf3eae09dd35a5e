"""What tells one attention from another: its heads, its mask, and how it knows positions."""

from __future__ import annotations

import re

from modelviz.render.picture.fold.layers import Layers
from modelviz.render.picture.fold.parts import SELF_ATTENTION, Part
from modelviz.render.picture.fold.words.names import beyond, name_words, own_name, without_model
from modelviz.render.picture.fold.words.operations import heads_of

_USUAL = "self cross attention encoder decoder multi multihead mha sdpa flash vision scaled dot product layer"
"""Words of a class or an attribute that say nothing of how it attends."""


def notes_on_attention(part: Part, layers: Layers, with_options: bool) -> list[str]:
    numbers = part.ranges[0]
    notes = _heads(part, layers) * with_options
    is_causal = any(
        entry.node.id in layers.report.causal
        or (entry.node.op.family == "attention" and "causal" in entry.node.op.describe())
        for entry in layers.entries[numbers.start : numbers.stop]
    )
    notes += ["causal"] * (is_causal and with_options)
    names = " ".join(layers.entries[n].node.id.rpartition(part.id)[2] for n in numbers).lower()
    names += " ".join(["", *(each.name for each in part.children if each.found)])
    notes += ["relative positions"] * bool(re.search(r"rel(ative)?_?(pos|attention_bias)", names))
    notes += ["position bias"] * ("attention_biases" in names)
    notes += ["QK norm"] * ("q_norm" in names and "k_norm" in names)
    notes += ["RoPE"] * bool(re.search(r"rotary|\brope", names))
    model = layers.report.model.name
    said = f"{_USUAL} {' '.join(notes)}"
    return [beyond(own_name(part.name), said) or _of_its_class(part, model, said), *notes]


def _of_its_class(part: Part, model: str, said: str) -> str:
    """`talking head` for a `TalkingHeadAttn`."""
    words = name_words("_".join(without_model(part.kind, model)[1]))
    own = [word for word in words if word.lower() not in said.lower().split() and word not in model.lower()]
    return " ".join(own) if beyond("_".join(own), said) else ""


def _heads(part: Part, layers: Layers) -> list[str]:
    """Keys and values have fewer, if they are projected to a fraction of the queries' width."""
    core, heads = next(((n, h) for n in part.ranges[0] if (h := heads_of(layers.entries[n]))), (0, 1))
    if heads == 1:
        return []
    widths = [
        (layers.entries[n].result.outputs[0].shape or (0,))[-1]
        for n in range(part.start, core)
        if layers.kind(n) == "linear" and part.role == SELF_ATTENTION
    ]
    match widths:
        case [int(queries), int(keys), values] if keys == values and 0 < keys < queries:
            shared, rest = divmod(heads * keys, queries)
            return [f"{heads} heads" if rest else f"{heads} query heads, {shared} key-value"]
    return [f"{heads} heads"]
