"""An imported model in a reader's words: the kind of thing comes first, and what its attribute adds second."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from modelviz.graphlib.base.wording import counted, shared_start
from modelviz.render.picture.fold.interest import is_residual, joins
from modelviz.render.picture.fold.layers import OUTPUT, SPLITS, Layers
from modelviz.render.picture.fold.parts import Part
from modelviz.render.picture.fold.roles import ATTENTIONS, SQUEEZE_EXCITE
from modelviz.render.picture.fold.words.attention import notes_on_attention
from modelviz.render.picture.fold.words.names import (
    POSITIONS,
    are_telling,
    as_embedding,
    as_input,
    as_title,
    as_variable,
    beyond,
    class_title,
    is_cryptic,
    is_telling,
    name_words,
    own_name,
    without_model,
)
from modelviz.render.picture.fold.words.operations import (
    is_causal,
    known,
    of_experts,
    operation_of,
    window_of,
)
from modelviz.render.picture.fold.words.resampling import growth
from modelviz.render.picture.fold.words.sequences import mixes_tokens, selected_token
from modelviz.render.picture.fold.words.structures import Structures
from modelviz.render.picture.fold.words.titles import is_container, letters
from modelviz.render.text.styled import clipped

_SHORT = {"BatchNorm": "BN", "GroupNorm": "GN", "LayerNorm": "LN", "InstanceNorm": "IN"}
_GAUSSIANS = [{mean, spread} for mean in ("mean", "mu") for spread in ("log-variance", "std", "sigma")]
_PROJECTIONS = {
    **dict.fromkeys(("q", "query"), "queries"),
    **dict.fromkeys(("k", "key"), "keys"),
    **dict.fromkeys(("v", "value"), "values"),
    "kv": "keys, values",
    "qkv": "queries, keys, values",
}
_MOST_KINDS_LISTED = 2
_LEAST_IN_A_BLOCK = 4


class Words(NamedTuple):
    title: str
    notes: Sequence[str] = ()
    copies: int = 1
    """How many of what the title names a closed box stands for."""


class Readers:
    def __init__(self, layers: Layers, with_options: bool) -> None:
        self._layers = layers
        self._model = layers.report.model.name
        self._with_options = with_options
        self.structures = Structures(layers, with_options)

    def of(self, parts: Sequence[Part]) -> Words:
        """`parts` is one part, or a layer and those that are merged into it."""
        part = parts[0]
        if part.children and not (part.is_chain or part.stands_for in ("norm", "activation")):
            return self.block(part)
        first, *rest = (each for top in parts for each in (top.children if top.is_chain else [top]))
        words = self._layer(first)
        followers = [_SHORT.get(word, word) for word in (self._layer(each).title for each in rest)]
        if label := part.label or self._layers.entries[first.start].node.label:
            return Words(
                clipped(label),
                self.structures.partition(first.start) * label.endswith(" partition"),
                part.copies,
            )
        name = own_name(part.name)
        has_a_name = self._layers.family(first.start) in ("weights", "recurrent") and not re.search(
            r"[.–]\d+$| … ", name
        )
        said = " ".join([words.title, *words.notes]).replace("stride", "downsampler")
        name = beyond(name, f"{said} {self._kinds_in(part)}") * (
            has_a_name
            and not (self._is_a_source(first) or words.title.endswith(("embedding", "encoding", "Router")))
        )
        if words.title == "Linear" and "att" in part.id.lower():
            name = _PROJECTIONS.get(own_name(part.name).removesuffix("_proj").removeprefix("to_"), name)
        if "conv" in words.title:  # its title is long already
            return Words(
                clipped(words.title), [clipped(name, 30), ", ".join(followers), *words.notes], part.copies
            )
        return Words(
            clipped(", ".join([words.title, *followers])), [clipped(name, 30), *words.notes], part.copies
        )

    def block(self, part: Part) -> Words:
        """Of a closed block, or of its frame."""
        name = own_name(part.name).removesuffix("_output")
        name = "head" if name == "cls" else name
        copies = 1 if part.is_called_again else part.copies
        if part.label:
            return Words(clipped(part.label), copies=copies)
        if part.role in ATTENTIONS:
            return Words(part.role, self._of_attention(part), copies)
        is_named = is_telling(name) and " … " not in name and not (part.is_stage and name.startswith("stage"))
        if is_named and is_cryptic(name) and is_container(part.kind):
            is_named = False
            if (
                copies == 1
                and not part.role
                and self.structures.adds_a_shortcut(self._layers.last_use[part.stop - 1], part)
            ):
                return Words("Residual branch")
        if without_model(part.kind, self._model)[1] == ["Model"] and letters(name) + "model" == letters(
            part.kind
        ):
            return Words(
                "Backbone", copies=copies
            )  # a library keeps the model under its head by the model's name
        if layer := self.structures.one_layer(part):
            before = [self._layer(each).title for each in part.children[: part.children.index(layer)]]
            title, notes, _ = self.of(part.children[len(before) :])
            return Words(
                title,
                [
                    f"{', '.join(_SHORT.get(word, word) for word in before)} first",
                    beyond(name, title),
                    *notes,
                ],
                copies,
            )
        if pool := self.structures.only_a_pool(part):
            return Words(*pool, copies)
        is_named = is_named and not (re.match("[a-z]_", name) and not is_container(part.kind))  # t_embedder
        is_one_of_many = copies > 1 or re.search(r"\d[a-z]?$", name)
        if part.role and mixes_tokens(part.start, self._layers):
            return Words(f"Token-mixing {part.role.replace('Gated', 'gated')}", copies=copies)
        if part.role and sorted(name_words(name.removesuffix("s"))) == ["MLP", "channel"]:
            return Words(f"Channel-mixing {part.role.replace('Gated', 'gated')}", copies=copies)
        if (
            part.role
            and not is_named
            and is_telling(own := class_title(part.kind, self._model))
            and "embed" in own
        ):
            return Words(own, [part.role], copies)
        if part.role and (not is_named or name_words(name) == ["MLP"] or part.role == SQUEEZE_EXCITE):
            return Words(self.structures.role(part), copies=copies)
        is_attention = "attention" in name_words(name) and not is_one_of_many
        if is_attention and len(words := name_words(name)) == 2 and not part.role:
            return Words(as_title(" ".join(sorted(words, key="attention".__eq__))), copies=copies)
        is_small = part.stands_for == "arithmetic" or part.period < _LEAST_IN_A_BLOCK
        class_says_more = (
            is_one_of_many or not is_named or is_attention or (is_small and is_telling(part.kind))
        )
        if not is_container(part.kind) and class_says_more and not part.role:
            title = self.class_of(part)
            title += " attention" * (is_attention and "attention" not in title.lower())
            return Words(
                title,
                [beyond(name, f"{title} position {'mlp' * ('MoE' in title)}")]
                * (is_named and not (is_one_of_many or part.stands_for)),
                copies,
            )
        if is_named:
            title = name.capitalize() if part.is_stage else as_title(name.removeprefix("to_"))
            if title == self._output_of(part):
                title = f"{title.removesuffix(' logits')} head"
            return Words(
                clipped(title),
                [part.role] * (part.role.lower() not in title.lower().replace("forward", "mlp")),
                copies,
            )
        return self._by_contents(part)

    def _output_of(self, part: Part) -> str | None:
        """The title of the output that it gives."""
        user = self._layers.entries[self._layers.last_use[part.stop - 1]].node
        return user.label if user.op.kind == OUTPUT else None

    def running_sum(self, number: int) -> tuple[str, list[str]]:
        """Of a sum over the turns of a loop: its variable, if that says anything."""
        names = self._layers.source.variables(self._layers.entries[number].node.location)
        if len(names) == 1 and is_telling(names[0]):
            return clipped(as_title(names[0])), ["running sum"]
        return "Running sum", []

    def class_of(self, part: Part) -> str:
        if part.role:
            return self.structures.role(part)
        if title := self.structures.title(part):
            return title
        return (
            clipped(class_title(part.kind, self._model))
            if not is_container(part.kind)
            else self.block(part).title
        )

    def held(self, part: Part) -> Counter[str]:
        """The blocks in one copy of it, by class. A stage inside it counts as what that holds."""
        counts: Counter[str] = Counter()
        least = min(_LEAST_IN_A_BLOCK, max((child.period for child in part.children), default=0))
        for child in part.children:
            if child.role in ATTENTIONS:
                counts[child.role] += child.copies
            elif child.children and not child.stands_for and child.period >= least:
                inner = self.held(child) if self._is_a_stage(child) else Counter([self.class_of(child)])
                counts.update({kind: count * child.copies for kind, count in inner.items()})
        return counts

    def listed(self, part: Part) -> Counter[str]:
        """The blocks that it holds, if they are most of it and of few enough classes to be named on its box."""
        if part.role or part.copies > 1 or not _is_mostly_blocks(part):
            return Counter()
        has_joins = any(
            len(self._layers.feeds(child.start)) > 1 for child in part.children if not child.children
        )
        named = (
            child for child in part.children if child.children and child.copies == 1 and not child.stands_for
        )
        if is_residual(part, self._layers):
            return Counter()
        if has_joins and any(is_telling(child.name) and not re.search(r"\d$", child.name) for child in named):
            return Counter()
        held = self.held(part)
        return held if held.total() > 1 and len(held) <= _MOST_KINDS_LISTED else Counter()

    def inside(self, part: Part, title: str) -> list[str]:
        """The few layers of a block that is too small for an inset."""
        if self.structures.one_layer(part):
            return []
        if (
            not part.children
            or part.stands_for
            or part.role
            or part.found
            or part.period > _LEAST_IN_A_BLOCK - 1
        ):
            return []
        *terms, last = part.children
        titles = [_SHORT.get(word, word) for word in (self.of([step]).title for step in part.children)]
        if self._layers.kind(last.start) == "add" and len(terms) == 2 == len(self._layers.feeds(last.start)):
            return [" + ".join(titles[:2])] * (
                {n for n, _ in self._layers.feeds(last.start)} == {t.start for t in terms}
            )
        is_a_path = all(self._layers.feeds(n) == [(n - 1, 0)] for n in part.ranges[0][1:])
        if self._layers.kind(last.start) == "add" and self._layers.is_residual(last.start):
            return [", ".join(titles[:-1]), "residual"]
        strides = [window_of(self._layers.entries[n]).stride for n in part.ranges[0]] * self._with_options
        return [", ".join(titles), *filter(None, strides)] * (is_a_path and title not in titles)

    def leading_norm(self, part: Part) -> list[str]:
        """That of attention or an MLP, which would seem to have none."""
        first = part.children[0] if part.role and part.children else None
        is_a_norm = (
            first and (first.stands_for if first.children else self._layers.family(first.start)) == "norm"
        )
        word = self._layer(first).title if first and is_a_norm else ""
        return [f"{_SHORT.get(word, word)} first"] * bool(word)

    def plain_layers(self, part: Part) -> str:
        """What a block is that only runs its layers in turn, as `7 conv layers`."""
        layers, numbers = self._layers, range(part.start, part.start + part.period)
        weighted = [layers.kind(n) for n in numbers if layers.family(n) == "weights"]
        is_one = not (part.stands_for or part.role or re.search(r"\d$", part.name))
        is_plain = is_one and all(len(layers.feeds(n)) == 1 for n in numbers)
        pools = sum("pool" in layers.kind(n) for n in numbers)
        said = ", ".join([f"{len(weighted)} conv layers", *[counted(pools, "pool")] * bool(pools)])
        return said * (is_plain and len(weighted) > 2 and all("conv" in k for k in weighted))

    def _is_a_stage(self, part: Part) -> bool:
        is_a_class = not is_container(part.kind) and (part.copies > 1 or joins(part, self._layers) > 0)
        return (
            _is_mostly_blocks(part)
            and not is_a_class
            and (is_container(part.kind) or len(self.listed(part)) == 1)
        )

    def _by_contents(self, part: Part) -> Words:
        held, copies = self.held(part), part.copies
        if part.loops:
            return Words(self._turn_of(part), copies=copies)
        if self.structures.is_a_pooling_path(part):
            layers = range(part.start, part.start + part.period)
            steps = (self._operation(n) for n in layers if self._layers.family(n) in ("pool", "weights"))
            return Words(", ".join(steps), copies=copies)
        roles = {each.role for child in part.children for each in child.walk()}
        if set(held) <= {*ATTENTIONS} and held and any("MLP" in role for role in roles):
            return Words("Transformer block", copies=copies)
        if len(held) == 1:
            ((kind, count),) = held.items()
            own = (c for c in part.children if c.is_chain or not c.children)
            if copies > 1 and any(self._layers.family(c.start) == "weights" for c in own):
                return Words("Block", copies=copies)
            return Words(kind, copies=count * copies)
        if held and not part.is_stage and not re.search(r"\d (layers|operations)$| \+ ", part.title):
            return Words(_unnumbered(part.title), copies=copies)
        if len(held) > _MOST_KINDS_LISTED or (held and not any(child.kind for child in part.children)):
            stem = shared_start(held).rstrip("_ ")
            return Words(stem if stem[-1:].isdigit() else "Block", copies=held.total() * copies)
        if held:
            return Words(", ".join(with_count(kind, count) for kind, count in held.items()), copies=copies)
        numbers = range(part.start, part.start + part.period)
        weighted = [n for n in numbers if self._layers.family(n) == "weights"]
        if not weighted or any(len(self._layers.feeds(n)) > 1 for n in numbers):
            return Words(_unnumbered(part.title), copies=copies)
        if len(weighted) == 1 and len(part.children) <= 3 and weighted[0] == part.start:
            return self.of(part.children)._replace(notes=(), copies=copies)
        kinds = list({self._operation(n): None for n in weighted})
        general = "Conv" if all("conv" in kind.lower() for kind in kinds) else "Layer"
        notes = [window_of(self._layers.entries[weighted[0]]).stride] * (
            len(weighted) == 1 and self._with_options
        )
        return Words(kinds[0] if len(kinds) == 1 else general, notes, len(weighted) * copies)

    def _turn_of(self, loop: Part) -> str:
        """`Decoder step`, if a block of that name runs it."""
        groups = self._layers.report.model.groups
        ends = (self._layers.path(self._layers.entries[n].node.group) for n in (loop.start, loop.stop - 1))
        names = [groups[first].name for first, last in zip(*ends) if first == last]
        return f"{as_title(names[-1])} step" if names and is_telling(names[-1]) else "Step"

    def depthwise(self, part: Part) -> list[str]:
        """The kernel of a stage's one depthwise convolution, and how far its first block widens its input for that."""
        layers = self._layers
        numbers = [n for n in range(part.start, part.stop) if window_of(layers.entries[n]).is_depthwise]
        kernels = {window_of(layers.entries[n]).kernel for n in numbers}
        if (
            len(kernels) != 1
            or not self._with_options
            or layers.report.model.dialect.policy.channels != "first"
        ):
            return []
        shapes = [
            layers.entries[n].result.outputs[i].shape
            for n, i in (*layers.feeds(part.start)[:1], (numbers[0], 0))
        ]
        narrow, wide = ((shape or (0, 0))[1] for shape in (shapes[0], shapes[-1]))
        words = [f"k = {min(kernels).partition('×')[0]}"]
        if isinstance(narrow, int) and isinstance(wide, int) and 0 < narrow < wide and wide % narrow == 0:
            words.append(f"expansion {wide // narrow}")
        return words

    def _layer(self, part: Part) -> Words:
        if part.children:  # a norm or an activation that is spelt out
            inner = [
                self._layers.kind(child.start) for child in part.children if not self._is_a_source(child)
            ]
            word = known(part.kind) or known("".join(inner[:1]))
            if word and len(inner) == 2 and self._layers.family(part.stop - 1) == "activation":
                word = f"{_SHORT.get(word, word)}, {self._operation(part.stop - 1)}"
            return Words(word or class_title(part.kind, self._model) or part.title)
        node = self._layers.entries[part.start].node
        if part.role in ATTENTIONS:
            return Words(part.role, self._of_attention(part))
        if node.op.kind == "input":
            shape = self._layers.entries[part.start].result.outputs[0].shape or ()
            return Words(as_input(part.name, shape, self._layers.numbers))
        if self._is_a_source(part):
            is_positions = POSITIONS.search(part.name) and len(part.name) < 12
            title = "Position embedding" if is_positions else as_title(part.name) or part.title
            return Words(title, ["learned"] * (self._layers.entries[part.start].result.parameters != 0))
        if node.op.kind == "Embedding" or node.op.kind.endswith("WordEmbedding"):
            return Words(as_embedding(own_name(part.name)))
        result = self._layers.entries[part.start].result
        if node.op.kind in SPLITS and self._layers.last_use[part.start] > part.start:
            used = self._layers.used_outputs(part.start)
            if len(used) == 1 and len(result.ports) == 2:
                first, second = (as_variable(name) for name in result.ports)
                if {first.lower(), second.lower()} in _GAUSSIANS:
                    return Words("Latent distribution", [f"{first.lower()} and {second.lower()}"])
                return Words(f"Select {(first, second)[min(used)].lower()}")
            has_names = are_telling(result.ports)  # which its edges bear
            return Words("Split" if has_names else f"Split into {len(result.outputs):,}")
        if self._layers.kind(part.start) in ("matmul", "bmm") and not result.params:
            nodes = (self._layers.entries[number].node for number, _ in self._layers.feeds(part.start))
            factors = [(each.label or each.op.kind).lower() for each in nodes]
            if factors[:1] == ["softmax"] or factors == ["normalize"] * 2:
                return Words("Weighted sum" if factors[0] == "softmax" else "Cosine similarity")
        if node.op.kind in ("sub", "rsub") and len(self._layers.feeds(part.start)) == 1:
            return Words("Subtract", ["with a constant"])
        if node.op.kind == "getitem" and result.outputs[0].rank == 2 and self._layers.feeds(part.start):
            taken = self._layers.report.carried(self._layers.entries[part.start].edges[0])
            keeps_features = (taken.shape or ())[-1:] == (result.outputs[0].shape or ())[-1:]
            token = selected_token(self._layers.entries[part.start], self._layers.source)
            return Words(f"Select {token}" if keeps_features else "Select")
        if (
            node.op.kind == "add"
            and len(self._layers.feeds(part.start)) == 1
            and self._layers.takes_a_constant(part.start)
        ):
            return Words("Add constant")
        entry = self._layers.entries[part.start]
        if routing := of_experts(entry):
            return Words(*routing)
        title, notes = operation_of(entry, self._model, self._with_options)
        if title in ("Resize", "Upsample") and (factor := growth(part.start, self._layers)):
            title = f"{factor}× upsample"
        if is_causal(entry, self._layers.report, self._layers.source):
            title = title.replace(" conv", " causal conv")
        return Words(title, [*["across tokens"] * mixes_tokens(part.start, self._layers), *notes])

    def _is_a_source(self, part: Part) -> bool:
        return self._layers.kind(part.start) in ("input", "parameter", "buffer")

    def _kinds_in(self, part: Part) -> str:
        return " ".join(
            entry.node.op.kind for entry in self._layers.entries[part.start : part.start + part.period]
        )

    def _operation(self, number: int) -> str:
        return operation_of(self._layers.entries[number], self._model, self._with_options)[0]

    def _of_attention(self, part: Part) -> list[str]:
        return notes_on_attention(part, self._layers, self._with_options)


def _unnumbered(title: str) -> str:
    """
    >>> _unnumbered("stages.3"), _unnumbered("features.5"), _unnumbered("residual block")
    ('Stage', 'Block', 'Residual block')
    """
    if re.fullmatch(r"\w+\.\d+", title):
        return "Stage" if title.startswith("stage") else "Block"
    return title[:1].upper() + title[1:]


def _is_mostly_blocks(part: Part) -> bool:
    def is_a_block(child: Part) -> bool:
        is_a_path = is_container(child.kind) and not any(
            each.children and not each.stands_for for each in child.children
        )
        return child.role in ATTENTIONS or (bool(child.children) and not (child.stands_for or is_a_path))

    blocks = list(filter(is_a_block, part.children))
    opens = any(not block.stands_for and block.children for block in blocks)
    return opens and 4 * sum(block.stop - block.start for block in blocks) >= 3 * part.period


def with_count(title: str, count: int) -> str:
    return title if count == 1 else f"{title} × {count:,}"
