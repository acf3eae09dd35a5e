"""What tells one attention from another: its heads, its mask, and how it knows positions."""

from __future__ import annotations

import re
from math import prod

from modelviz.graphlib.base.patterns import lazy_pattern
from modelviz.render.picture.fold.layers import Layers
from modelviz.render.picture.fold.parts import SELF_ATTENTION, Part
from modelviz.render.picture.fold.roles import MANY_STEPS, PRODUCTS
from modelviz.render.picture.fold.words.classes import class_title, without_model
from modelviz.render.picture.fold.words.names import beyond, name_words, own_name, projection
from modelviz.render.picture.fold.words.operations import heads_of, window_of
from modelviz.render.picture.fold.words.titles import is_container
from modelviz.render.picture.fold.words.vocabulary import ROTARY

_USUAL = "self cross attention encoder decoder multi multihead mha sdpa flash vision scaled dot product layer"
"""Words of a class or an attribute that say nothing of how it attends."""


_PLAIN = (
    "basic full text masked causal standard vanilla custom simple normed residual eager bottleneck efficient"
)

_WAYS = lazy_pattern(
    r"\b(shifted window|sliding window|window|temporal|spatial|channel|locally grouped|local|global"
    r"|block sparse|sparse|linear|grid|axial|deformable|talking head|class|covariance|disentangled|gated|joint"
    r"|mask unit|relative(?! pos)|dilated|latent|neighbou?rhood)\b"
)
"""The field's words for how attention is restricted or arranged."""

_REPEATS = ("reshape", "expand", "getitem", "unsqueeze", "repeat", "repeat_interleave")

_IN_FUNCTIONS = {ROTARY: "RoPE", "sliding": "sliding window", "alibi": "ALiBi"}


def words_on_attention(part: Part, layers: Layers, with_options: bool) -> tuple[str, list[str]]:
    """A title such as `Window self-attention`, and notes."""
    numbers = part.ranges[0]
    if not any(_compares(n, layers) for n in numbers):  # only its projections are those of attention
        title = class_title(part.kind, layers.report.model.name)
        is_bare = re.fullmatch(r"(?i)(multi-?head )?(self.|cross.)?attention", title)
        by_fft = any("fft" in layers.kind(n) for n in numbers)
        return class_title(part.kind) if is_bare else title, ["by FFT"] * by_fft
    own, *notes = _notes(part, layers, with_options)
    ways = list(dict.fromkeys(_WAYS.findall(own))) or [note for note in notes if _WAYS.fullmatch(note)]
    ways = ways or _variant(part, layers) or _by_its_wiring(part, layers)
    if "shifted window" in ways:
        ways[ways.index("shifted window")] = "window"
        notes.insert(0, _shifts(part, layers))
    is_another = (
        part.period > MANY_STEPS and not re.search("(?i)att", part.kind) and not is_container(part.kind)
    )
    if is_another:
        return class_title(part.kind, layers.report.model.name), [f"as {part.role.lower()}"]
    if not ways and re.fullmatch("[A-Z]{3,5}", part.kind) and part.kind not in ("MHA", "MSA", "MHSA", "SDPA"):
        return f"{part.kind} {part.role.lower()}", notes
    if not ways:
        return part.role, notes
    title = f"{' '.join(ways)} {part.role.lower()}".capitalize().replace(
        "Covariance self-", "Cross-covariance "
    )
    return title, [note for note in notes if note and note not in ways]


def _compares(number: int, layers: Layers) -> bool:
    """Whether it may be the product of queries and keys."""
    is_a_product = (
        layers.kind(number) in (*PRODUCTS, "mm") or layers.entries[number].node.label == "Dot product"
    )
    return is_a_product or layers.family(number) == "attention"


def _notes(part: Part, layers: Layers, with_options: bool) -> list[str]:
    """The first is what its attribute and its class say."""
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
    functions = {layers.source.function(layers.entries[n].node.location) for n in numbers}
    names += " ".join(["", *(each.name for each in functions if each)])
    notes += (word for pattern, word in _IN_FUNCTIONS.items() if re.search(pattern, names))
    notes += ["low-rank keys, values"] * _has_a_latent(part, layers)
    model = layers.report.model.name
    said = f"{_USUAL} {' '.join(notes)}"
    return [f"{beyond(own_name(part.name), said)} {_of_its_class(part, model, said)}".strip(), *notes]


def _shifts(part: Part, layers: Layers) -> str:
    """A class for shifted windows also serves the blocks whose shift is 0."""
    blocks = {id for id, group in layers.report.model.groups.items() if group.kind == part.kind}
    shifted = blocks & {entry.node.group for entry in layers.entries if entry.node.op.kind == "roll"}
    return (
        "shifted"
        if shifted == blocks
        else f"shifted in {len(shifted)} of the {len(blocks)} blocks" * bool(shifted)
    )


def _by_its_wiring(part: Part, layers: Layers) -> list[str]:
    """It may attend over two streams at once, over fewer keys than queries, or across channels."""
    numbers = part.ranges[0]
    entering = {feed for n in numbers for feed in layers.feeds(n) if feed[0] < part.start}
    leaving = [n for n in numbers if layers.last_use[n] >= numbers.stop and layers.weighs(n)]
    if part.role != SELF_ATTENTION:
        return []
    projected = [feed for n in numbers if layers.weighs(n) for feed in layers.feeds(n) if feed in entering]
    if len(entering) == len(set(projected)) == 2 and (len(leaving) == 2 or len(projected) == 6):
        return ["joint"]
    strided = [n for n in numbers if window_of(layers.entries[n]).stride]
    if len(strided) == 1:
        takers = sum(bool(entering.intersection(layers.feeds(n))) for n in numbers)
        is_for_keys = not any("pool" in layers.kind(n) for n in strided) and takers > 1
        taken = (layers.entries[n].result.outputs[index] for n, index in entering)
        given = layers.entries[numbers[-1]].result.outputs[:1]
        keeps_its_queries = any(prod(a.shape or ()) == prod(b.shape or ()) for a in taken for b in given)
        return ["spatial-reduction"] * (is_for_keys and keeps_its_queries)
    scores = next(
        (layers.entries[n].result.outputs[0].shape for n in numbers if layers.kind(n) == "softmax"), None
    )
    match scores, [layers.entries[n].result.outputs[index].shape for n, index in entering]:
        case (_, int(heads), int(rows), columns), [(_, int(channels), int(height), int(width))]:
            return ["channel"] * (
                rows == columns and heads * rows == channels and rows not in (height, width, height * width)
            )
    return []


def _variant(part: Part, layers: Layers) -> list[str]:
    """`Halo` for a `HaloAttn`, unless the classes around it have that word too, as a model's family does."""
    model, entries = layers.report.model, layers.entries
    around = layers.path(entries[part.start].node.group)
    inner = {id for n in part.ranges[0] for id in layers.path(entries[n].node.group)}
    kinds = [model.groups[id].kind for id in sorted(inner)]
    family = " ".join(
        [model.name, *(k for id in around if not re.search("Att|MHA", k := model.groups[id].kind))]
    )
    names = (
        found[1]
        for kind in kinds
        if (found := re.fullmatch("([A-Z][a-z]{3,})(Self)?Att(n|ention)(Layer)?", kind))
    )
    return [
        name for name in names if name not in family and name.lower() not in f"{_USUAL} {_PLAIN}".split()
    ][:1]


def _has_a_latent(part: Part, layers: Layers) -> bool:
    """Whether keys and values are projected down, normalized and projected up again."""
    joint = [
        n
        for n in part.ranges[0]
        if layers.kind(n) == "linear" and "kv" in own_name(layers.entries[n].node.id)
    ]
    return len(joint) == 2 and any(layers.family(n) == "norm" for n in range(*joint))


def _of_its_class(part: Part, model: str, said: str) -> str:
    """`talking head` for a `TalkingHeadAttn`."""
    words = name_words("_".join(without_model(part.kind, model)[1])) * (not is_container(part.kind))
    own = [word for word in words if word.lower() not in said.lower().split() and word not in model.lower()]
    return " ".join(own) if beyond("_".join(own), said) else ""


def _heads(part: Part, layers: Layers) -> list[str]:
    """Keys and values have fewer, if they are projected to a fraction of the queries' width."""
    core, heads = next(
        ((n, h) for n in part.ranges[0] if (h := heads_of(layers.entries[n], layers.report))), (0, 1)
    )
    if heads == 1:
        return []
    if (fewest := _heads_of_keys(core, layers)) and fewest < heads:
        return [f"{heads} query heads, {fewest} key-value"]
    linears = [layers.entries[n] for n in range(part.start, core) if layers.kind(n) == "linear"]
    if part.role != SELF_ATTENTION or not linears:
        return [f"{heads} heads"]
    if projection(own_name(linears[0].node.id)) in ("keys", "values"):
        return [f"{heads} heads"]
    match [(entry.result.outputs[0].shape or (0,))[-1] for entry in linears]:
        case [int(queries), int(keys), values] if keys == values and 0 < keys < queries:
            shared, rest = divmod(heads * keys, queries)
            return [f"{heads} heads" if rest else f"{heads} query heads, {shared} key-value"]
    return [f"{heads} heads"]


def _heads_of_keys(core: int, layers: Layers) -> int | None:
    """Those that an attention op's keys have before they are repeated for each group of queries."""
    report, edges = layers.report, layers.entries[core].edges[1:2]
    last = (report.carried(edges[0]).shape or ())[2:] if edges else ()
    while edges and (source := report.nodes[edges[0].source]).node.op.kind in _REPEATS:
        edges = source.edges[:1]
    match report.carried(edges[0]).shape if edges else None:
        case (_, int(heads), *rest) if len(rest) == 2 and tuple(rest) == last:
            return heads
    return None
