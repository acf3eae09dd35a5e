"""Recognises the blocks that every reader knows by their structure: attention, an MLP, squeeze-and-excitation."""

from __future__ import annotations

import re
from itertools import islice

from modelviz.render.picture.fold.layers import Layers
from modelviz.render.picture.fold.parts import (
    ATTENTIONS,
    CROSS_ATTENTION,
    SELF_ATTENTION,
    SQUEEZE_EXCITE,
    Part,
)
from modelviz.render.picture.fold.words.names import own_name, projection

PRODUCTS = ("matmul", "bmm", "einsum", "baddbmm")
_MOST_LAYERS, _FEW_STEPS = 60, 6
MANY_STEPS = 24
"""Attention that takes more is not the usual kind."""


def role_of(part: Part, layers: Layers) -> str:
    """Of a block whose own blocks have theirs already, or of one layer. It is empty if it has none."""
    numbers = range(part.start, part.start + part.period)
    if not any(map(layers.weighs, numbers)):
        return ""
    if len(numbers) > MANY_STEPS and (attention := _by_its_projections(numbers, layers)):
        return attention
    if len(numbers) > _MOST_LAYERS:
        return ""
    inner = {each.role for child in part.children for each in child.walk()}
    if inner.intersection(ATTENTIONS):
        return ""
    if attention := _attention(part, numbers, layers):
        return attention
    return "" if inner - {""} or not part.children else _squeeze_excite(numbers, layers) or _mlp(part, layers)


def _by_its_projections(numbers: range, layers: Layers) -> str:
    """Attention that is computed in too many steps to draw, between its usual projections."""
    weighted = list(islice(filter(layers.weighs, numbers), 5))
    names = {projection(own_name(layers.entries[n].node.id)): n for n in weighted[:3]}
    if len(weighted) > 4 or names.keys() != {"queries", "keys", "values"}:
        return ""
    if any(source < numbers.start for source, _ in layers.feeds(numbers[-1])):
        return ""  # a residual
    is_own = layers.feeds(names["queries"]) == layers.feeds(names["keys"])
    return SELF_ATTENTION if is_own else CROSS_ATTENTION


def _attention(part: Part, numbers: range, layers: Layers) -> str:
    cores = [n for n in numbers if layers.family(n) == "attention" or layers.kind(n) == "softmax"]
    if len(cores) != 1 or not layers.feeds(core := cores[0]):
        return ""
    if (
        part.children and layers.entries[core].result.params
    ):  # a whole layer of attention is only a part of it
        return ""
    beside = (c for c in part.children if c.children and not (c.stands_for or c.start <= core < c.stop))
    if any(layers.kind(c.stop - 1) == "add" and c.period > _FEW_STEPS and "Block" in c.kind for c in beside):
        return ""  # it holds a residual block as well
    after = range(core + 1, numbers.stop)
    sums = (n for n in after if layers.kind(n) == "add")
    has_residual = any(source < numbers.start for n in sums for source, _ in layers.feeds(n))
    says_so = re.search("attn|attention", part.kind.lower()) and not re.search(
        "block|layer", part.kind.lower()
    )
    operands = _query_and_values(core, numbers, layers)
    if (
        not operands
        or sum(layers.weighs(n) and layers.family(n) != "norm" for n in after) > 2
        or (has_residual and not says_so)
    ):
        return ""
    is_bare = not any(layers.family(n) == "weights" and layers.feeds(n) for n in range(numbers.start, core))
    queried, attended = (
        {_sequence_of(n, is_bare, layers) for n in _entering(number, numbers.start, layers)}
        for number in operands
    )
    queried |= {
        source for n in queried if layers.kind(n) == "add" for source, _ in layers.feeds(n)
    }  # less positions
    is_apart = attended and attended.isdisjoint(queried) and not _come_only_from(queried, attended, layers)
    is_apart = is_apart and bool(queried)
    queries, values = (layers.entries[n].result.outputs[0].shape or () for n in operands)
    says_cross = re.search("cross_?att", part.kind.lower()) and queries[:-1] != values[:-1]
    return CROSS_ATTENTION if is_apart or says_cross else SELF_ATTENTION


def _sequence_of(number: int, is_projected: bool, layers: Layers) -> int:
    """Two slices of one sequence attend within it. So do two projections, if attention has none of its own."""
    feeds, kinds = layers.feeds(number), ("getitem", "linear") if is_projected else ("getitem",)
    return feeds[0][0] if layers.kind(number) in kinds and len(feeds) == 1 else number


def _come_only_from(numbers: set[int], sources: set[int], layers: Layers) -> bool:
    """Whether they are a few steps on from these layers, with nothing else mixed in."""
    pending = list(numbers)
    for number in pending:
        feeding = {source for source, _ in layers.feeds(number)}
        if not feeding or len(pending) > _FEW_STEPS:
            return False
        pending += feeding - sources
    return bool(pending)


def _query_and_values(core: int, numbers: range, layers: Layers) -> tuple[int, int] | None:
    """The layers that give them. `core` is an attention op, or the softmax of attention that is written out."""
    feeds = layers.feeds(core)[:3]
    if layers.family(core) != "attention":
        products = [
            n for n in numbers if layers.kind(n) in PRODUCTS and layers.feeds(n) and not layers.weighs(n)
        ]
        if not products or not products[0] < core < products[-1]:
            return None
        return layers.feeds(products[0])[0][0], layers.feeds(min(n for n in products if n > core))[-1][0]
    if len(numbers) == 1:  # one layer with all its projections, of whose inputs some may be masks
        values = [layers.entries[n].result.outputs[index] for n, index in feeds]
        others = [
            n for (n, _), x in zip(feeds, values) if (x.rank, x.dtype) == (values[0].rank, values[0].dtype)
        ]
    else:  # of which some may be a bias
        others = [n for n, _ in feeds if n in numbers and _entering(n, numbers.start, layers)]
    return feeds[0][0], others[-1] if len(others) > 1 else feeds[0][0]


def _entering(number: int, start: int, layers: Layers) -> set[int]:
    """The layers before `start` from which layer `number` is computed."""
    pending, seen = [number], {number}
    while pending:
        if (each := pending.pop()) >= start:
            pending += (fresh := {source for source, _ in layers.feeds(each)} - seen)
            seen |= fresh
    return {each for each in seen if each < start}


def _squeeze_excite(numbers: range, layers: Layers) -> str:
    first, last = numbers[0], numbers[-1]
    squeezes = layers.family(first) in ("pool", "reduction") and len(numbers) < 9
    scales = layers.kind(last) in ("mul", "multiply") and set(layers.feeds(first)) < set(layers.feeds(last))
    return SQUEEZE_EXCITE if squeezes and scales else ""


def _mlp(part: Part, layers: Layers) -> str:
    numbers = part.ranges[0]
    spelt_out = {n for child in part.children if child.stands_for == "activation" for n in child.ranges[0]}
    norms = {n for child in part.children if child.stands_for == "norm" for n in child.ranges[0]}
    weighted = [
        n for n in numbers if layers.family(n) == "weights" or layers.weighs(n) and layers.family(n) != "norm"
    ]
    are_dense = all(
        re.search("linear|dense|gemm", layers.kind(n)) or _is_transposed_linear(n, layers) for n in weighted
    )
    inner = spelt_out | norms
    joins = [layers.kind(n) for n in numbers if len(layers.feeds(n)) > 1 and n not in inner]
    entering = {source for n in numbers for source, _ in layers.feeds(n) if source < numbers.start}
    activates = any(layers.family(n) == "activation" or n in spelt_out for n in numbers[:-1])
    pools = any(layers.family(n) in ("pool", "reduction") and n not in norms for n in numbers)
    forks = any(not numbers.start < layers.last_use[n] < numbers.stop for n in numbers[:-1])
    if (
        pools
        or forks
        or not (
            are_dense and len(weighted) > 1 and activates and len(entering) == 1 and joins in ([], ["mul"])
        )
    ):
        return ""
    return "Gated MLP" if joins else "MLP"


def _is_transposed_linear(number: int, layers: Layers) -> bool:
    """Some libraries call a linear layer a convolution. It has no kernel."""
    return bool(re.fullmatch(r"\d+ → \d+", layers.entries[number].node.op.describe()))
