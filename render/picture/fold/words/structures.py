"""Words for a block whose name says nothing, from the layers that it holds and how they are wired."""

from __future__ import annotations

import re
from collections.abc import Set

from modelviz.graphlib.base.patterns import lazy_pattern
from modelviz.graphlib.ir.report import NodeReport
from modelviz.render.picture.fold.layers import OUTPUT, Layers
from modelviz.render.picture.fold.parts import SQUEEZE_EXCITE, Part
from modelviz.render.picture.fold.roles import PRODUCTS
from modelviz.render.picture.fold.words.classes import without_model
from modelviz.render.picture.fold.words.names import is_telling, name_words, own_name
from modelviz.render.picture.fold.words.operations import operation_of, window_of
from modelviz.render.picture.fold.words.titles import is_container

_ONLY_LAYERS = lazy_pattern("(?i)(bn|ln|norm|act|relu|conv|linear|[123]d|_)+")
_ANY_BLOCK = lazy_pattern("(Basic|Bottleneck|Res|Residual)(Block|Layer)?")
_FEED_FORWARD = lazy_pattern("mlp|ffn|feed_?forward")
_A_PROPER_NAME = lazy_pattern(r"[A-Z]\w{1,8}(Net|Mixer|MLP)(V\d)?")


class Structures:
    def __init__(self, layers: Layers, with_options: bool) -> None:
        self._layers = layers
        self._model = layers.report.model.name
        self._with_options = with_options

    def role(self, part: Part) -> str:
        """Without a bottleneck, a squeeze-excite is only one of its kind."""
        weighted = sum(self._layers.family(n) == "weights" for n in part.ranges[0])
        return "Channel attention" if part.role == SQUEEZE_EXCITE and weighted < 2 else part.role

    def title(self, part: Part) -> str:
        """For a class that is only called a block or a layer, perhaps after the model."""
        family, words = without_model(part.kind, self._model)
        is_a_term = family.lower().endswith(("former", "attention"))
        if _ANY_BLOCK.fullmatch("".join(words)) and self._is_inverted(part):
            return "Inverted residual"
        if words == ["Residual"] and all(window_of(e).kernel for e in self._weighted(part)):
            return "Residual block"
        if words == ["Attention"] and self.attends_linearly(part):
            return "Linear attention"
        if words == ["Basic", "Layer"] and any(child.copies > 1 or child.attends for child in part.children):
            return "Stage"
        if is_a_term or [word.lower() for word in words] not in (["block"], ["layer"]):
            return ""
        layers, numbers = self._layers, range(part.start, part.start + part.period)
        if part.attends or any(name_words(child.name) == ["attention"] for child in part.children):
            others = (c for c in part.children if not (c.attends or _FEED_FORWARD.search(c.name)))
            convolves = any(
                layers.family(n) == "weights" and window_of(layers.entries[n]).kernel
                for child in others
                for n in child.ranges[0]
            )
            own = (c.kind for c in part.children if name_words(c.name) == ["attention"] and not c.attends)
            if (mixer := next(own, "")).isupper():
                return f"{mixer} block"
            return "Conv-attention block" if convolves else "Transformer block"
        if self.is_separable(part):
            return "Separable conv block"
        sums = (child.start for child in part.children if not child.children)
        is_plain = all(
            window_of(layers.entries[n]).kernel and not window_of(layers.entries[n]).is_depthwise
            for n in numbers
            if layers.family(n) == "weights"
        )
        if not (is_plain or family) and _A_PROPER_NAME.fullmatch(self._model):
            return f"{self._model} block"
        return "Residual block" * (
            (is_plain or not family) and any(self.adds_a_shortcut(n, part) for n in sums)
        )

    def _is_inverted(self, part: Part) -> bool:
        """Whether it widens its input, convolves each channel and narrows it again."""
        weighted = self._weighted(part)
        windows = list(map(window_of, weighted))
        if len(windows) != 3 or not (
            windows[0].is_pointwise and windows[1].is_depthwise and windows[2].is_pointwise
        ):
            return False
        widths = re.search(r"(\d+) → (\d+)", weighted[0].node.op.describe())
        return bool(widths and int(widths[1]) < int(widths[2]))

    def _weighted(self, part: Part) -> list[NodeReport]:
        return [self._layers.entries[n] for n in part.ranges[0] if self._layers.family(n) == "weights"]

    def attends_linearly(self, part: Part) -> bool:
        """Whether it has no softmax, and a product sums over the tokens before another takes the queries."""
        layers = self._layers
        products = [n for n in part.ranges[0] if layers.kind(n) in PRODUCTS]
        if len(products) < 2 or any(layers.kind(n) == "softmax" for n in part.ranges[0]):
            return False
        first, last = ((layers.entries[n].result.outputs[0].shape or ())[-2:] for n in products[:2])
        sizes = [size for size in (*first, *last) if isinstance(size, int)]
        return (
            len(sizes) == 4
            and max(sizes[:2]) < max(sizes[2:])
            and layers.last_use[products[0]] == products[1]
        )

    def is_a_residual_branch(self, part: Part) -> bool:
        """Whether what it gives is added to what it takes."""
        total = self._layers.last_use[part.stop - 1]
        return total >= part.stop and self.adds_a_shortcut(total, part)

    def adds_a_shortcut(self, number: int, around: Part) -> bool:
        """Whether it is a sum of which one term is what enters a block, or a projection of that."""
        layers = self._layers
        entering = {source for source, _ in layers.feeds(around.start)}
        terms = [source for source, _ in layers.feeds(number)] * (layers.kind(number) == "add")
        return len(terms) == 2 and any(
            term != around.stop - 1 and (term in entering or self._is_a_projection(term, entering))
            for term in terms
        )

    def _is_a_projection(self, number: int, of: set[int]) -> bool:
        """Whether it is a 1×1 convolution of one of these layers, or the norm after that."""
        layers = self._layers
        number -= layers.family(number) == "norm"
        is_pointwise = window_of(layers.entries[number]).is_pointwise
        return is_pointwise and {source for source, _ in layers.feeds(number)} == of

    def one_layer(self, part: Part) -> Part | None:
        """The layer with weights that ends a block, after a norm or an activation, if its class only lists them."""
        is_unnamed = _ONLY_LAYERS.fullmatch(part.kind) or (
            is_container(part.kind) and not is_telling(part.name)
        )
        if not (1 < len(part.children) <= 3 and part.copies == 1 and is_unnamed):
            return None
        *before, last = part.children
        families = {each.stands_for if each.children else self._layers.family(each.start) for each in before}
        is_a_layer = not last.children and self._layers.family(last.start) == "weights"
        return last if is_a_layer and families <= {"norm", "activation"} else None

    def only_a_pool(self, part: Part) -> tuple[str, list[str]] | None:
        """A block that pools, and at most reshapes the result."""
        layers, numbers = self._layers, range(part.start, part.start + part.period)
        working = [n for n in numbers if layers.family(n) != "shape" or len(layers.feeds(n)) > 1]
        if len(working) != 1 or "pool" not in layers.kind(working[0]):
            return None
        return operation_of(layers.entries[working[0]], self._model, self._with_options)

    def windows(self, part: Part) -> list[str]:
        """What defines a small closed block: the two halves of a separable convolution, or its one pool."""
        layers, numbers = self._layers, range(part.start, part.start + part.period)
        if (
            not (part.children and self._with_options)
            or part.period > 6
            or part.lengths
            or self.only_a_pool(part)
            or self.title(part)
        ):
            return []
        windows = [window_of(layers.entries[n]) for n in numbers if layers.family(n) == "weights"]
        if self.is_separable(part):
            return [f"{windows[0].kernel} depthwise, 1×1 pointwise"]
        pools = [n for n in numbers if "pool" in layers.kind(n) and window_of(layers.entries[n]).kernel]
        return (
            [operation_of(layers.entries[pools[0]])[0]]
            if len(pools) == 1 and not (windows or part.found)
            else []
        )

    def is_separable(self, part: Part) -> bool:
        """Whether its only layers with weights are a depthwise convolution and then a pointwise one."""
        layers, numbers = self._layers, part.ranges[0]
        windows = [window_of(layers.entries[n]) for n in numbers if layers.family(n) == "weights"]
        is_a_path = layers.take_one_each(numbers)
        return is_a_path and len(windows) == 2 and windows[0].is_depthwise and windows[1].kernel == "1×1"

    def partition(self, number: int) -> list[str]:
        """The size of the windows that a permutation to (batch, rows, columns, height, width, channels) makes."""
        entry = self._layers.entries[number]
        if entry.node.op.kind != "permute" or not (self._with_options and entry.edges):
            return []
        before, after = self._layers.report.carried(entry.edges[0]).shape, entry.result.outputs[0].shape
        is_channels_last = before and after and len(after) == 6 and before[-1] == after[-1]
        return [f"{after[3]}×{after[4]}"] if after and is_channels_last else []

    def shrinks(self, part: Part) -> bool:
        """Whether it has a pool or a stride, and nothing that enlarges an image."""
        entries = self._layers.entries[part.start : part.stop]
        kinds = " ".join(entry.node.op.kind for entry in entries).lower()
        is_strided = "maxpool" in kinds or any(window_of(entry).stride for entry in entries)
        return is_strided and not re.search("transpose|upsampl|interpolate", kinds)

    def are_in_a_row(self, groups: Set[str]) -> bool:
        """Whether one of these groups works on what another gives, which towers side by side don't."""
        layers, after = self._layers, list[set[str]]()
        for number, (node, _, _) in enumerate(layers.entries):
            before = (after[n] for n, _ in layers.feeds(number) if n < number)
            own = {id for id in layers.path(node.group) if id in groups}
            after.append(own.union(*before))
            if own and after[-1] != own:
                return True
        return False

    def branches(self, part: Part) -> int:
        """How many blocks it holds, if there are several, they all take the same value, and none feeds another."""
        blocks = [child for child in part.children if child.children and not child.stands_for]
        taken = {tuple(self._layers.feeds(block.start)) for block in blocks}
        count = sum(block.copies if block.parallel else 1 for block in blocks)
        in_a_row = any(
            blocks[0].start <= source < block.start
            for block in blocks
            for number in range(block.start, block.stop)
            for source, _ in self._layers.feeds(number)
        )
        return count * (len(blocks) > 1 and len(taken) == 1 and taken != {()} and not in_a_row)

    def is_a_pooling_head(self, part: Part) -> bool:
        """Whether it ends the model with a pool and a few layers in turn."""
        layers = self._layers
        is_a_path = layers.take_one_each(part.ranges[0]) and part.period <= 5
        pools = any(layers.family(n) == "pool" or layers.kind(n) == "mean" for n in part.ranges[0])
        return is_a_path and pools and layers.kind(layers.last_use[part.stop - 1]) == OUTPUT

    def is_a_pooling_path(self, part: Part) -> bool:
        """Whether it is a container with no name of its own, of a pool and one more layer."""
        is_unnamed = is_container(part.kind) and not (
            part.label or part.is_stage or is_telling(own_name(part.name))
        )
        steps = [c for c in part.children if self._layers.family(c.start) not in ("norm", "activation")]
        return (
            is_unnamed
            and all(step.is_chain or not step.children for step in steps)
            and sorted(self._layers.family(step.start) for step in steps) == ["pool", "weights"]
            and all(step.copies == 1 for step in steps)
        )
