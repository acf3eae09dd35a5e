"""An imported model's blocks in a reader's words: the kind of thing comes first, and what its attribute adds second."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache

from modelviz.graphlib.base.wording import shared_start
from modelviz.render.picture.fold.interest import holds_a_backbone, is_residual, joins
from modelviz.render.picture.fold.layers import OUTPUT, Layers
from modelviz.render.picture.fold.parts import ATTENTIONS, SQUEEZE_EXCITE, Part
from modelviz.render.picture.fold.words.attention import words_on_attention
from modelviz.render.picture.fold.words.classes import (
    abbreviates,
    class_title,
    less_its_holder,
    lists_layers,
    without_model,
)
from modelviz.render.picture.fold.words.documented import documented_title
from modelviz.render.picture.fold.words.layer_words import SHORT, LayerWords, Words
from modelviz.render.picture.fold.words.names import (
    as_title,
    beyond,
    capitalised,
    is_cryptic,
    is_telling,
    name_words,
    own_name,
    uncalled,
    uncapitalised,
)
from modelviz.render.picture.fold.words.operations import (
    window_of,
)
from modelviz.render.picture.fold.words.resampling import level_title
from modelviz.render.picture.fold.words.sequences import mixes_tokens
from modelviz.render.picture.fold.words.structures import Structures
from modelviz.render.picture.fold.words.titles import is_container, letters
from modelviz.render.text.styled import clipped

_MOST_KINDS_LISTED = 2
LEAST_IN_A_BLOCK = 4
_SLOTS = {
    "MLP",
    "feed",
    "forward",
    "feed-forward",
    "classifier",
    "head",
    "self",
    "attention",
    "token",
    "mixer",
}
"""Words for a place in a model, which layers of many classes may fill."""

_PLACES = "enc|dec|down|up|head|pool|trans"
"""How the names begin that say where in a model a stage is."""


class Readers:
    def __init__(self, layers: Layers, with_options: bool) -> None:
        self._layers = layers
        self._model = layers.report.model.name
        self._with_options = with_options
        self.structures = Structures(layers, with_options)
        self._layer_words = LayerWords(layers, self.structures, with_options)
        self._documented = cache(self._title_of_a_class)

    def _title_of_a_class(self, kind: str) -> str:
        groups = self._layers.report.model.groups
        group = next((each for each in groups.values() if each.kind == kind), None)
        if not group or is_container(kind):
            return ""
        around = groups[group.parent].kind if group.parent else ""
        return clipped(documented_title(group, self._model) or less_its_holder(kind, around, self._model))

    def of(self, parts: Sequence[Part]) -> Words:
        """`parts` is one part, or a layer and those that are merged into it."""
        part = parts[0]
        if part.children and not (part.is_chain or part.stands_for in ("norm", "activation")):
            return self.block(part)
        return self._layer_words.of(parts)

    def block(self, part: Part) -> Words:
        """Of a closed block, or of its frame."""
        name = own_name(part.name).removesuffix("_output")
        if name == "cls":
            name = "MLM_head" if "MLM" in part.kind else "head"
        copies = 1 if part.is_called_again else part.copies
        if part.label:
            return Words(clipped(part.label), copies=copies)
        if part.turn and part.found and not part.loops:
            return Words(clipped(as_title(part.turn)), copies=copies)
        if part.role in ATTENTIONS:
            return Words(*words_on_attention(part, self._layers, self._with_options), copies)
        is_named = is_telling(name) and " … " not in name and not (part.is_stage and name.startswith("stage"))
        if is_named and is_cryptic(name) and is_container(part.kind):
            is_named = False
            if copies == 1 and not part.role and self.structures.is_a_residual_branch(part):
                return Words("Residual branch")
        if part.is_called_again and part.found and 4 * (first := part.children[0]).period > 3 * part.period:
            after = (self.of([each]).title for each in part.children[1:])
            return Words(self.of([first]).title, [f"then {', '.join(after)}"] * (len(part.children) > 1))
        if part.is_stage and re.fullmatch(r"middle|down \d+", part.name):
            return Words(level_title(part, self._layers), copies=copies)
        if is_named and self._is_a_numbered_stage(part, name):
            return (
                self._by_contents(part)
                if self.held(part).total() == 1
                else Words(f"Stage {name[-1]}", copies=copies)
            )
        if name == "backbone" and holds_a_backbone(part, self._layers):
            return Words("Backbone and neck", copies=copies)
        is_named = is_named or bool(re.fullmatch("branch(_net)?", name))
        is_the_base = without_model(part.kind, self._model)[1] == ["Model"]
        if (is_the_base and letters(name) + "model" == letters(part.kind)) or part.kind.endswith(
            "LayerGetter"
        ):
            return Words("Backbone", copies=copies)  # a library keeps it under the head, by the model's name
        is_named = is_named and not (re.match("[a-z]_", name) and not is_container(part.kind))  # t_embedder
        words = self._as_a_layer(part, name) or self._by_role(part, name, is_named)
        words = words or self._by_name(part, name, is_named, copies)
        return words._replace(copies=copies) if words else self._by_contents(part)

    def _is_a_numbered_stage(self, part: Part, name: str) -> bool:
        """Whether it is one of several containers that make images ever smaller, whatever they are called."""
        found = re.fullmatch(r"([A-Za-z]+)_?\d", name)
        if not (found and is_container(part.kind)) or re.match(_PLACES, found[1].lower()) or part.found:
            return False
        groups, layers = self._layers.report.model.groups, self._layers
        siblings = {f"{part.id.rstrip('0123456789')}{n}" for n in range(10)} & groups.keys()
        convolves = sum(bool(window_of(layers.entries[n]).kernel) for n in part.ranges[0]) > 1
        return (
            len(siblings) > 2
            and convolves
            and len(layers.feeds(part.start)) == 1
            and self.structures.shrinks(part)
            and self.structures.are_in_a_row(siblings)
        )

    def _as_a_layer(self, part: Part, name: str) -> Words | None:
        """If it only pools, or is one layer after a norm or an activation."""
        if layer := self.structures.one_layer(part):
            before = part.children[: part.children.index(layer)]
            titles = (self._layer_words.alone(each).title for each in before)
            first = f"{', '.join(SHORT.get(word, word) for word in titles)} first"
            title, notes, _ = self.of(part.children[len(before) :])
            return Words(title, [first, beyond(name, title), *notes])
        pool = self.structures.only_a_pool(part)
        return Words(*pool) if pool else None

    def _by_role(self, part: Part, name: str, is_named: bool) -> Words | None:
        """Of an MLP or a squeeze-excite, unless its own name says more."""
        if not part.role:
            return None
        role = part.role.replace("Gated", "gated")
        if mixes_tokens(part.start, self._layers):
            return Words(f"Token-mixing {role}")
        if sorted(name_words(name.removesuffix("s"))) == ["MLP", "channel"]:
            return Words(f"Channel-mixing {role}")
        if not is_named and is_telling(own := class_title(part.kind, self._model)) and "embed" in own:
            return Words(own, [part.role])
        is_a_sublayer = self.structures.is_a_residual_branch(part) and "forward" not in as_title(name)
        if not is_named or name_words(name) == ["MLP"] or part.role == SQUEEZE_EXCITE or is_a_sublayer:
            return Words(self.structures.role(part))
        title = re.sub(" [A-Za-z]$", "", as_title(name.removeprefix("to_")))
        if " " not in title and not re.search("(er|or|ion|[Hh]ead|forward|s)$", title):
            return Words(clipped(role if title in role else f"{title} {role}"))
        return None

    def _by_name(self, part: Part, name: str, is_named: bool, copies: int) -> Words | None:
        """By its class or its attribute, whichever says more."""
        is_one_of_many = copies > 1 or re.search(r"\d[a-z]?$", name)
        is_attention = "attention" in name_words(name) and not is_one_of_many
        if self._class_is_clearer(part, name):
            title = self.class_of(part)
            is_bare = is_attention and not re.search("(?i)attention|layer|block", title)
            return Words(title + " attention" * is_bare)
        if is_attention and len(words := name_words(name)) == 2 and not part.role:
            return Words(
                as_title(" ".join(sorted(words, key="attention".__eq__) if "net" not in words else words))
            )
        is_small = part.stands_for == "arithmetic" or part.period < LEAST_IN_A_BLOCK
        class_says_more = (
            is_one_of_many or not is_named or is_attention or (is_small and is_telling(part.kind))
        )
        if class_says_more and not (is_container(part.kind) or part.role):
            title, axis = self.class_of(part), re.match("(temporal|spatial|inner|outer)_(?!mix)", name)
            title = f"{axis[1]} {title}".capitalize() if axis and axis[1] not in title.lower() else title
            if side := re.match("(en|de)coder", name):
                title = re.sub("^Transformer(?= layer$)", side[0].capitalize(), title)
            title += " attention" * (is_attention and "attention" not in title.lower())
            more = beyond(name, f"{title} position {'mlp' * ('MoE' in title)}")
            return Words(title, [more] * (is_named and not (is_one_of_many or part.stands_for)))
        if not is_named:
            return None
        title = name.capitalize() if part.is_stage else as_title(name.removeprefix("to_"))
        if (after := re.fullmatch("(?:Conv|Fc|Linear) (.*)", title)) and is_container(part.kind):
            title = f"{capitalised(after[1])} {'layers' if self._output_of(part) is None else 'head'}"
        title = re.sub(r"^(Down|Up|Middle)( \d+)?$", r"\1 block", title)
        is_plural = is_one_of_many and re.search(
            r"(?i)\b(block|layer|tower|head|expert|classifier|conv)s$", title
        )
        title = title[:-1] if is_plural else title
        title = re.sub(r"^(Encoder|Decoder|Extra)s?$", r"\1 block", title) if is_one_of_many else title
        output = self._output_of(part)
        if (title == output or (output and name.startswith("to_"))) and part.stands_for != "arithmetic":
            title = f"{title.removesuffix(' logits')} head"
        is_said = part.role.lower() in title.lower().replace("forward", "mlp")
        return Words(clipped(title), [part.role] * (not is_said))

    def _class_is_clearer(self, part: Part, name: str) -> bool:
        """Whether its attribute is short for its class, or names a usual slot that something else fills."""
        if is_container(part.kind) or part.role or lists_layers(part.kind):
            return False
        own = set(name_words(class_title(part.kind, self._model).replace(" ", "_")))
        slot = set(name_words(name))
        is_a_slot = slot <= _SLOTS and bool(own - slot - _SLOTS - {"block", "layer", "module", "network"})
        is_a_norm = "norm" in slot and "norm" in part.kind.lower()
        *first, last = class_title(part.kind, self._model).lower().split()
        is_fuller = len(first) == 1 and len(name) > 4 and last.startswith(name) and last != name
        is_fuller = is_fuller or (
            first == [name.removesuffix("s")] and (is_telling(last) or last == "branch") and last != "head"
        )
        is_fuller = is_fuller or (
            name == last in ("encoder", "decoder") and len(first) == 1 and is_telling(first[0])
        )
        is_fuller = is_fuller or (bool(first) and (name == part.kind.lower() or slot == own))
        is_fuller = is_fuller or (bool(re.search("_(fc|linear)$", name)) and is_telling(part.kind))
        is_fuller = (
            is_fuller or is_cryptic(name) or (part.kind.isupper() and bool(self._documented(part.kind)))
        )
        return is_fuller or abbreviates(name, part.kind) or is_a_slot or is_a_norm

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
        if title := self._documented(part.kind) or self.structures.title(part):
            return title
        return (
            clipped(class_title(part.kind, self._model))
            if not is_container(part.kind)
            else self.block(part).title
        )

    def held(self, part: Part) -> Counter[str]:
        """The blocks in one copy of it, by class. A stage inside it counts as what that holds."""
        counts: Counter[str] = Counter()
        least = _least_in_a_block_of(part)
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
        layers = self._layers
        has_layers = any(layers.family(c.start) == "weights" for c in part.children if not c.children)
        skip, _ = min(layers.feeds(part.stop - 1), default=(0, 0))
        is_around_attention = part.attends and skip > part.start + part.period // 2
        is_whole = is_residual(part, layers) and not is_around_attention
        if is_whole or (part.is_stage and has_joins and has_layers and part.name[:3] == "up "):
            return Counter()
        has_names = any(is_telling(child.name) and not re.search(r"\d$", child.name) for child in named)
        if has_joins and has_names and not part.is_stage:
            return Counter()
        held = self.held(part)
        return (
            self._each_once(held, part) if held.total() > 1 and len(held) <= _MOST_KINDS_LISTED else Counter()
        )

    def _each_once(self, held: Counter[str], part: Part) -> Counter[str]:
        """A module that is called on several values is one block."""
        layers = self._layers
        groups = {
            id for entry in layers.entries[part.start : part.stop] for id in layers.path(entry.node.group)
        }
        if all(id == uncalled(id) for id in groups):
            return held
        modules = Counter(layers.report.model.groups[id].kind for id in groups if id == uncalled(id))
        blocks = (
            each for each in part.walk() if each.children and not (each.found or is_container(each.kind))
        )
        most: Counter[str] = Counter()
        for kind, title in {each.kind: self.class_of(each) for each in blocks if modules[each.kind]}.items():
            most[title] += modules[kind]
        return Counter({title: min(n, most[title] or n) for title, n in held.items()})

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
            steps = (
                self._layer_words.operation(n)
                for n in layers
                if self._layers.family(n) in ("pool", "weights")
            )
            return Words(", ".join(steps), copies=copies)
        if part.parallel and part.found and self._only_gives_outputs(part):
            return Words("Prediction head", copies=copies)
        roles = {each.role for child in part.children for each in child.walk()}
        if set(held) <= {*ATTENTIONS} and held and any("MLP" in role for role in roles):
            return Words("Transformer block", copies=copies)
        if (
            part.is_stage
            and (len(held) != 1 or joins(part, self._layers))
            and re.fullmatch(r"up \d+", part.name)
        ):
            return Words(level_title(part, self._layers), copies=copies)
        if len(held) == 1:
            ((kind, count),) = held.items()
            least = _least_in_a_block_of(part)
            others = [c for c in part.children if c.is_chain or not c.children or c.period < least]
            own = sum(self._layers.family(c.start) == "weights" for c in others)
            if (copies > 1 and own) or (part.found and own > (not joins(part, self._layers))):
                return Words("Block", copies=copies)
            if branches := self.structures.branches(part):
                return Words(
                    f"Parallel {uncapitalised(kind).removesuffix('s')}s", [f"{branches:,} branches"], copies
                )
            if part.found and not part.is_stage and copies == 1 and joins(part, self._layers) > 1:
                return Words(self._after_a_member(part))
            return Words(kind, copies=count * copies)
        if held and not part.is_stage and not re.search(r"\d (layers|operations)$| \+ ", part.title):
            return Words(_unnumbered(part.title), copies=copies)
        if len(held) > _MOST_KINDS_LISTED or (held and not any(child.kind for child in part.children)):
            if copies > 1 or joins(part, self._layers):  # its inset shows all its blocks as one copy
                return Words("Block", copies=copies)
            stem = shared_start(held).rstrip("_ ")
            return (
                Words(stem, copies=held.total()) if stem[-1:].isdigit() else Words(f"{held.total():,} blocks")
            )
        if held:
            return Words(", ".join(with_count(kind, count) for kind, count in held.items()), copies=copies)
        numbers = range(part.start, part.start + part.period)
        weighted = [n for n in numbers if self._layers.family(n) == "weights"]
        if part.stands_for == "arithmetic" and name_words(part.name) == ["attention"]:
            return Words(
                "Linear attention" if self.structures.attends_linearly(part) else "Attention", (), copies
            )
        if not (part.is_named or any(map(self._layers.weighs, numbers))):
            if copies > 1 and not part.parallel:
                return Words("Step", copies=copies)
            names = dict.fromkeys(map(self._layer_words.operation, numbers))
            return Words(", ".join(names) if len(names) <= 3 else "Arithmetic", copies=copies)
        if not weighted or any(len(self._layers.feeds(n)) > 1 for n in numbers):
            return Words(_unnumbered(part.title), copies=copies)
        if len(weighted) == 1 and len(part.children) <= 3 and weighted[0] == part.start:
            return self.of(part.children)._replace(notes=(), copies=copies)
        kinds = list({self._layer_words.operation(n): None for n in weighted})
        if copies == 1 and any(self._layers.family(n) == "pool" for n in numbers) and not part.is_stage:
            return Words("Conv block" if all("conv" in kind.lower() for kind in kinds) else "Block")
        if self.structures.is_separable(part):
            return Words("Separable conv", copies=copies)
        general = "Conv" if all("conv" in kind.lower() for kind in kinds) else "Layer"
        notes = [window_of(self._layers.entries[weighted[0]]).stride] * (
            len(weighted) == 1 and self._with_options
        )
        return Words(kinds[0] if len(kinds) == 1 else general, notes, len(weighted) * copies)

    def _only_gives_outputs(self, part: Part) -> bool:
        """Whether it has several layers with weights, and what it gives is only collected and returned."""
        layers = self._layers
        ends = {use for use in layers.last_use[part.start : part.stop] if use >= part.stop}
        are_returned = all(
            layers.family(n) == "shape" and layers.kind(layers.last_use[n]) == OUTPUT for n in ends
        )
        return are_returned and sum(layers.family(n) == "weights" for n in part.ranges[0]) > 1

    def _after_a_member(self, part: Part) -> str:
        """A block that the model has no name for, as `Attention block` around a module called `attention`."""
        names = (own_name(child.name) for child in part.children if child.children and not child.found)
        return next(
            (f"{as_title(name)} block" for name in names if is_telling(name) or "attention" in name), "Block"
        )

    def _turn_of(self, loop: Part) -> str:
        """`Decoder step`, if a block of that name runs it."""
        groups = self._layers.report.model.groups
        ends = (self._layers.path(self._layers.entries[n].node.group) for n in (loop.start, loop.stop - 1))
        names = [groups[first].name for first, last in zip(*ends) if first == last]
        return f"{as_title(names[-1])} step" if names and is_telling(names[-1]) else "Step"


def _unnumbered(title: str) -> str:
    """
    >>> _unnumbered("stages.3"), _unnumbered("features.5"), _unnumbered("residual block")
    ('Stage', 'Block', 'Residual block')
    """
    if " + " in title or re.fullmatch(r"[\d,]+ layers", title):
        return "Block"
    title = re.sub(r"^stage \d+$", "stage", re.sub(r"^(down|up) \d+$", r"\1 block", title))
    if re.fullmatch(r"\w+\.\d+", title):
        return "Stage" if title.startswith("stage") else "Block"
    return title[:1].upper() + title[1:]


def _least_in_a_block_of(part: Part) -> int:
    """How many layers one of its children needs to count as a block."""
    return min(LEAST_IN_A_BLOCK, max((child.period for child in part.children), default=0))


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
