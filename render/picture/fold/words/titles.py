"""Titles that a person would write: the author's name for a part if it says anything, and else what the part is."""

from __future__ import annotations

import re
from collections import Counter

from modelviz.graphlib.base.patterns import lazy_pattern
from modelviz.graphlib.base.wording import counted
from modelviz.graphlib.ir.report import NodeReport
from modelviz.render.picture.fold.layers import Layers
from modelviz.render.picture.fold.parts import Part
from modelviz.render.text.styled import clipped

_CONTAINERS = ("", "Sequential", "ModuleList", "ModuleDict", "Module", "Functional", "Model", "block")

_SPOKEN = {
    word.lower(): word
    for word in [
        "LSTM",
        "GRU",
        "RNN",
        "RMS",
        "ReLU",
        "PReLU",
        "GELU",
        "SiLU",
        "ELU",
        "SELU",
        "GLU",
        "KL",
        "FFT",
    ]
}
_SPOKEN |= {"getitem": "index", "setitem": "assign"}

_OPERATIONS = ("arithmetic", "shape", "index", "reduction", "other")

_ONLY_NUMBERS = lazy_pattern(r"[\d.–/@]+")


def is_container(kind: str) -> bool:
    """Whether a block's class says nothing of what it does."""
    return kind in _CONTAINERS or bool(re.search("Sequential|^(Any|Basic|Generic)Stage$", kind))


def is_numbered(name: str) -> bool:
    return bool(_ONLY_NUMBERS.fullmatch(name))


def spoken(kind: str) -> str:
    """
    >>> spoken("rms_norm"), spoken("lstm"), spoken("Conv2d"), spoken("scaled_dot_product_attention")
    ('RMS norm', 'LSTM', 'Conv2d', 'attention')
    """
    words = re.sub(r"^scaled_dot_product_|(?<=_pool)\dd$", "", kind).split("_")
    return " ".join(_SPOKEN.get(word, word) for word in words if word) or kind


def letters(name: str) -> str:
    return re.sub(r"[_ ]", "", name).lower()


def give_titles(root: Part, layers: Layers) -> None:
    """The innermost come first, since a block with no name is called after what it holds."""
    for part in reversed([part for part in root.walk() if not part.title][1:]):
        entry = layers.entries[part.start]
        label = part.label or (None if part.children else entry.node.label)
        said = label or _from_name(part, entry, layers.report.model.dialect.is_native)
        part.is_named = bool(said)
        part.title = clipped(said or _from_contents(part, entry, layers))


def _from_name(part: Part, entry: NodeReport, is_native: bool) -> str | None:
    name, kind = part.name, part.kind or ("" if part.children else entry.node.op.kind)
    if not name or " … " in name or (part.parallel and part.kind and re.match(r".?\d", name)):
        return None
    if is_native:
        stem, _, count = name.rpartition("_")
        generated = stem == kind and is_numbered(count)
        return None if generated or (is_numbered(name) and kind) else name
    if kind == "input":
        return name
    name = re.sub(r"@[\d–]+", "", name)
    name = re.sub(r"[./]\d+–\d+$", "", name)  # layers.0–31
    stem = re.sub(r"_\d+(–\d+)?$", "", name)
    if stem.startswith("node_") and not part.children:  # PyTorch's exporter names a node after its function
        return spoken(stem.removeprefix("node_"))
    says_the_kind = letters(stem.rpartition("/")[2]) in (letters(kind.rpartition(".")[2]), "getitem")
    says_the_kind = says_the_kind and not (part.children and stem == name)
    return None if is_numbered(name) or says_the_kind else name


def _from_contents(part: Part, entry: NodeReport, layers: Layers) -> str:
    op = entry.node.op
    if not is_container(part.kind) and (part.children or part.kind != op.kind):
        return part.kind
    if not part.children:
        return spoken(op.describe() or op.kind if op.kind == "Activation" else op.kind)
    if part.loops:
        return "step"
    blocks = [child for child in part.children if child.children and not child.stands_for]
    if len(blocks) == 1 and part.parallel:
        return re.sub(r"[._/]?\d+$", "", blocks[0].title) or "branch"
    last = part.children[-1]
    if (
        part.found
        and last.is_named
        and not last.children
        and "concat" in layers.entries[last.start].node.op.kind.lower()
    ):
        return last.title  # branches are known by the layer in which they meet
    titles = list(dict.fromkeys(map(kind_of, part.children)))
    if titles == ["attention block", "feed-forward block"]:
        return "transformer block"
    if len(titles) <= 3 and len(part.children) <= 3 and len(joined := " + ".join(titles)) <= 40:
        return joined
    if any(not is_container(block.kind) and not block.found for block in blocks) and not part.attends:
        return "block"  # its layers are those of other blocks, and say nothing of its own design
    helpers = (c for c in part.children if c.found and c.stands_for == "arithmetic" and not part.stands_for)
    inner = {number for helper in helpers for number in helper.ranges[0]}
    return _by_its_layers([layers.entries[n] for n in part.ranges[0] if n not in inner] or [entry])


def _by_its_layers(entries: list[NodeReport]) -> str:
    kinds = {letters(entry.node.op.kind) for entry in entries}
    families = {entry.node.op.family for entry in entries}
    joins = {letters(entry.node.op.kind) for entry in entries if len(entry.edges) > 1}
    convolves = any("conv" in kind for kind in kinds)
    if "weights" not in families and not any(entry.result.params for entry in entries):
        return counted(len(entries), "operation")
    if len(entries) > 60 or not joins:
        return counted(len(entries), "layer")
    if "attention" in families or ("softmax" in kinds and kinds & {"matmul", "einsum", "bmm"}):
        return "attention block"
    if {"add", "mul"} <= joins and "sigmoid" in kinds and not convolves:
        return "gated block"
    if "add" in joins:
        return "residual block" if convolves else "feed-forward block"
    if "sigmoid" in "".join(kinds) and convolves and any("global" in k or "mean" in k for k in kinds):
        return "squeeze-excite block"
    return "conv block" if convolves else "block"


def kind_of(part: Part) -> str:
    """What it is one of."""
    return part.title if is_container(part.kind) else clipped(part.kind)


def few_layers(part: Part, layers: Layers) -> list[str]:
    """What a container of a few layers holds, as `Conv2d × 2`."""
    counts = Counter(
        layers.entries[number].node.op.kind for number in range(part.start, part.start + part.period)[:7]
    )
    if len(counts) > 3 or counts.total() > 6:
        return []
    return [", ".join(clipped(kind) + (f" × {count}" if count > 1 else "") for kind, count in counts.items())]


def size_in_words(part: Part, layers: Layers) -> str:
    """`12 layers`, or `41 operations` if most of an imported block only computes or rearranges."""
    plain = sum(not layers.weighs(n) and layers.family(n) in _OPERATIONS for n in part.ranges[0])
    is_imported = not layers.report.model.dialect.is_native
    return counted(part.period, "operation" if is_imported and 2 * plain > part.period else "layer")


def contents(part: Part) -> list[str]:
    """The blocks that a stage or a container holds, as `resblock × 2`."""
    counts: Counter[str] = Counter()
    for child in part.children:
        if child.children and not child.stands_for:
            counts[kind_of(child)] += child.copies
    words = [kind + (f" × {count:,}" if count > 1 else "") for kind, count in counts.items()]
    if len(counts) > 3 or any(
        child.is_named and is_container(child.kind) for child in part.children if child.children
    ):
        words = [counted(counts.total(), "block")] if counts else []
    others = sum(
        child.stop - child.start for child in part.children if not child.children or child.stands_for
    )
    return [*words, counted(others, "other layer")] if words and others else words
