"""One imported layer in a reader's words, with the norm and the activation that share its box."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from modelviz.graphlib.ir.norms import is_an_rms_norm
from modelviz.graphlib.shapes.sizes import Size
from modelviz.render.picture.fold.layers import RESTORE, SPLITS, Layers
from modelviz.render.picture.fold.parts import ATTENTIONS, Part
from modelviz.render.picture.fold.words.attention import words_on_attention
from modelviz.render.picture.fold.words.classes import class_title
from modelviz.render.picture.fold.words.names import (
    POSITIONS,
    are_telling,
    as_embedding,
    as_input,
    as_title,
    as_variable,
    beyond,
    is_telling,
    name_words,
    own_name,
    projection,
    uncalled,
)
from modelviz.render.picture.fold.words.operations import (
    cuts_patches,
    is_causal,
    is_cropped_to_the_past,
    known,
    of_experts,
    operation_of,
    window_of,
)
from modelviz.render.picture.fold.words.resampling import growth, shrinks
from modelviz.render.picture.fold.words.sequences import mixes_tokens, selected_token
from modelviz.render.picture.fold.words.structures import Structures
from modelviz.render.picture.fold.words.titles import letters
from modelviz.render.picture.fold.words.variants import bins_of
from modelviz.render.text.styled import clipped

SHORT = {"BatchNorm": "BN", "GroupNorm": "GN", "LayerNorm": "LN", "InstanceNorm": "IN"}
_BRANCHES = {"reg": "regression", "obj": "objectness"}
_GAUSSIANS = [{mean, spread} for mean in ("mean", "mu") for spread in ("log-variance", "std", "sigma")]


class Words(NamedTuple):
    title: str
    notes: Sequence[str] = ()
    copies: int = 1
    """How many of what the title names a closed box stands for."""


def _of_a_product(number: int, layers: Layers) -> str:
    """What a matrix product amounts to, by its factors."""
    _, edges, result = layers.entries[number]
    if layers.kind(number) not in ("matmul", "mm", "bmm", "einsum", "spmm") or result.params:
        return ""
    nodes = [layers.entries[source].node for source, _ in layers.feeds(number)]
    factors = [(each.label or each.op.kind).lower() for each in nodes]
    if "softmax" in factors:
        return "Weighted sum"
    if factors == ["normalize"] * 2:
        return "Cosine similarity"
    if any(each.op.kind == "input" and re.match("adj(acency)?(_|$)", each.id) for each in nodes):
        return "Aggregate neighbours"
    if len(factors) == 3 and factors.count("parameter") == 1:
        return "Bilinear form"
    if len(edges) != 2 or len(nodes) != 1 or layers.weighs(number):
        return ""
    return "MatMul by a constant" if layers.takes_a_constant(number) else "Inner products"


class LayerWords:
    def __init__(self, layers: Layers, structures: Structures, with_options: bool) -> None:
        self._layers, self._structures, self._with_options = layers, structures, with_options
        self._model = layers.report.model.name

    def of(self, parts: Sequence[Part]) -> Words:
        part = parts[0]
        first, *rest = (each for top in parts for each in (top.children if top.is_chain else [top]))
        words = self.alone(first)
        followers = [SHORT.get(word, word) for word in (self.alone(each).title for each in rest)]
        if label := part.label or (not first.children and self._layers.entries[first.start].node.label):
            notes = self._structures.partition(first.start) * label.endswith(" partition")
            if not first.children and self._layers.kind(first.start) in ("blend", "message_passing"):
                notes = self._layers.entries[first.start].node.op.describe().split(", ")
            return Words(clipped(", ".join([label, *followers * (len(parts) > 1)])), notes, part.copies)
        name = own_name(part.name)
        has_a_name = self._layers.family(first.start) in ("weights", "recurrent") and " … " not in name
        if re.search(r"[.–]\d+$", name):  # the name of a list says what each member is for only with its kind
            found = re.match(r"(\w+?)_(conv|pred|head)s\.", name)
            name = _BRANCHES.get(found[1], found[1]) if found else ""
        said = " ".join([words.title, *words.notes]).replace("stride", "downsampler")
        said += " dilated" * ("conv" in words.title) + " RNN GRU LSTM"
        name = beyond(name, f"{said} {self._kinds_in(part)}") * (
            has_a_name
            and not (self._is_a_source(first) or words.title.endswith(("embedding", "encoding", "Router")))
        )
        if name == "downsample" and "stride" not in " ".join(words.notes):
            name = ""
        op = self._layers.entries[first.start].node.op
        if not first.children and op.kind.islower() and op.family == "weights":
            name = beyond(first.kind, said) or name  # a class around a function, such as `MaskedConv2d`
        is_in_attention = re.search(r"att|sa\.|to_[qkv]$", part.id.lower())
        gives_a_score = re.search(r"→ 1\b", op.describe())
        if words.title in ("Linear", "1×1 conv") and is_in_attention and not gives_a_score:
            name = projection(own_name(part.name)) or name
        if POSITIONS.search(name) and not self._layers.feeds(first.start):
            return Words("Position embedding", [f"{words.title} of a fixed encoding"], part.copies)
        if POSITIONS.search(name) and cuts_patches(self._layers.entries[first.start]):
            name = "patch embedding"  # its module adds the positions as well
        if re.search("conv|pool", words.title):  # its title is long already
            return Words(
                clipped(words.title), [clipped(name, 30), ", ".join(followers), *words.notes], part.copies
            )
        return Words(
            clipped(", ".join([words.title, *followers])), [clipped(name, 30), *words.notes], part.copies
        )

    def alone(self, part: Part) -> Words:
        if part.children:  # a norm or an activation that is spelt out
            inner = [child.start for child in part.children if not self._is_a_source(child)]
            own = [self._layers.kind(n) for n in inner[:1] if self._layers.family(n) == part.stands_for]
            word = known(part.kind or part.name * part.found) or known("".join(own))
            word = "RMSNorm" if word == "LayerNorm" and self._is_uncentred(part) else word
            if part.stands_for == "norm" and self._undoes_a_norm(part):
                return Words(RESTORE)
            if word and word.endswith("Norm") and self._is_modulated(part):
                return Words(f"Adaptive {word}", ["scale, shift"])
            if word and len(inner) == 2 and self._layers.family(part.stop - 1) == "activation":
                word = f"{SHORT.get(word, word)}, {self.operation(part.stop - 1)}"
            return Words(word or class_title(part.kind, self._model) or part.title)
        node = self._layers.entries[part.start].node
        if part.role in ATTENTIONS:
            return Words(*words_on_attention(part, self._layers, self._with_options))
        if node.op.kind == "input":
            shape = self._layers.entries[part.start].result.outputs[0].shape or ()
            return Words(as_input(part.name, shape, self._layers.numbers))
        if self._is_a_source(part):
            is_positions = POSITIONS.search(part.name) and len(part.name) < 12
            title = "Position embedding" if is_positions else as_title(part.name) or part.title
            title = "Class token" if part.name == "cls" else title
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
            if not has_names and self._splits_channels(part.start):
                return Words("Channel split", [f"into {len(result.outputs):,}"] * (len(result.outputs) > 2))
            return Words("Split" if has_names else f"Split into {len(result.outputs):,}")
        takes_an_input = {self._layers.kind(n) for n, _ in self._layers.feeds(part.start)} == {"input"}
        if (
            own_name(part.name) in ("transform", "transforms", "preprocess")
            and takes_an_input
            and not result.params
        ):
            return Words("Pre-processing")
        if words := _of_a_product(part.start, self._layers):
            return Words(words)
        if node.op.kind in ("sub", "rsub") and self._layers.has_a_constant_operand(part.start):
            return Words("Subtract", ["with a constant"])
        if node.op.kind == "getitem" and result.outputs[0].rank in (2, 3) and self._layers.feeds(part.start):
            taken = self._layers.report.carried(self._layers.entries[part.start].edges[0])
            keeps_features = (taken.shape or ())[-1:] == (result.outputs[0].shape or ())[-1:]
            token = selected_token(self._layers.entries[part.start], self._layers.source)
            if len(self._layers.feeds(part.start)) > 1 and taken.rank == 2:
                index = self._layers.source.subscript(node.location)
                return Words(
                    "Gather rows",
                    [f"at {as_variable(index.removeprefix('idx_')).lower()}"]
                    * (index.isidentifier() and is_telling(index)),
                )
            if self._layers.kind(self._layers.feeds(part.start)[0][0]) == "stack":  # that axis has no tokens
                return Words(f"Select {token}".replace(" token", ""))
            if self._is_a_signal(taken.shape or (), part.start):  # its last axis is time
                is_an_end = not keeps_features and token in ("first token", "last token")
                return Words(f"Select {token}".replace("token", "step") if is_an_end else "Select")
            is_one = keeps_features and (taken.rank or 0) > (result.outputs[0].rank or 0)
            return Words(f"Select {token}" if is_one else "Select")
        if (
            node.op.kind in ("add", "cat")
            and len(self._layers.feeds(part.start)) == 1
            and self._layers.takes_a_constant(part.start)
            and not (node.op.kind == "cat" and f"{node.group}@2" in self._layers.report.model.groups)
        ):
            terms = zip(self._layers.source.terms(node.location), self._layers.entries[part.start].edges)
            names = [
                name for name, edge in terms if self._layers.is_constant(edge.source) and is_telling(name)
            ]
            what = " ".join(name_words(names[0])).replace("encoder", "encoding") if names else "constant"
            return Words(f"{known(node.op.kind)} {what}")
        entry = self._layers.entries[part.start]
        if routing := of_experts(entry):
            return Words(*routing)
        title, notes = operation_of(entry, self._model, self._with_options)
        if "_" in (name := own_name(part.name)) and letters(name) == letters(title) and " " not in title:
            title = as_title(name) if node.op.family == "other" else title
        if title.startswith("Adaptive ") and title.endswith(" pool") and self._with_options:
            notes = [bins_of(entry), *notes]
        if title in ("Resize", "Upsample") and (factor := growth(part.start, self._layers)):
            title = f"{factor}× upsample"
        elif title == "Upsample" and shrinks(part.start, self._layers):
            title = "Downsample"
        report, source = self._layers.report, self._layers.source
        if is_causal(entry, report, source) or (
            title.startswith("1D")
            and is_cropped_to_the_past(entry, self._layers.users(part.start), report, source)
        ):
            title = title.replace(" conv", " causal conv")
        return Words(title, [*["across tokens"] * mixes_tokens(part.start, self._layers), *notes])

    def _is_uncentred(self, norm: Part) -> bool:
        return is_an_rms_norm([self._layers.kind(n) for n in norm.ranges[0]])

    def _is_modulated(self, norm: Part) -> bool:
        """Whether a second value gives both a factor for its result and a term."""
        layers, numbers = self._layers, norm.ranges[0]
        own = {source for n in numbers if layers.family(n) == "norm" for source, _ in layers.feeds(n)}
        sources = {source for n in numbers for source, _ in layers.feeds(n) if source < norm.start}
        second = {n for n in sources - own if layers.kind(n) != "parameter"}
        joins = set()
        for number in numbers if own else ():
            are_second = [source in second for source, _ in layers.feeds(number)]
            if are_second and all(are_second):
                second.add(number)
            elif any(are_second):
                joins.add(layers.kind(number))
        return {"mul", "add"} <= joins

    def _undoes_a_norm(self, part: Part) -> bool:
        """Whether it is a later call that works out no statistics, but takes those of the first."""
        layers, numbers = self._layers, part.ranges[0]
        groups = {layers.entries[source].node.group for n in numbers for source, _ in layers.feeds(n)}
        takes_them = uncalled(part.id) != part.id and uncalled(part.id) in groups
        return takes_them and not any(layers.family(n) in ("reduction", "norm") for n in numbers)

    def _is_a_signal(self, shape: tuple[Size, ...], number: int) -> bool:
        """Whether its channels come first, as the last layer with weights before `number` left them."""
        layers = self._layers
        weighted = (layers.entries[n] for n in reversed(range(number)) if layers.family(n) == "weights")
        if len(shape) != 3 or not (last := next(weighted, None)) or not window_of(last).kernel:
            return False
        return (last.result.outputs[0].shape or ())[:2] == shape[:2]

    def _splits_channels(self, number: int) -> bool:
        """Of an image that a convolution gave, or that one takes."""
        layers, (_, edges, result) = self._layers, self._layers.entries[number]
        before, after = layers.report.carried(edges[0]).shape or (), result.outputs[0].shape or ()
        neighbours = (*(layers.entries[n] for n, _ in layers.feeds(number)), *layers.users(number))
        is_an_image = len(before) == 4 and any(window_of(entry).kernel for entry in neighbours)
        return is_an_image and before[2:] == after[2:] and before[1] != after[1]

    def _is_a_source(self, part: Part) -> bool:
        return self._layers.kind(part.start) in ("input", "parameter", "buffer")

    def _kinds_in(self, part: Part) -> str:
        return " ".join(
            entry.node.op.kind for entry in self._layers.entries[part.start : part.start + part.period]
        )

    def operation(self, number: int) -> str:
        return operation_of(self._layers.entries[number], self._model, self._with_options)[0]
