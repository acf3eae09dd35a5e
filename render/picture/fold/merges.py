"""Decides which neighbours share a box, as a convolution does with its norm and its activation."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Container, Mapping, Sequence

from modelviz.graphlib.ir.op import Family
from modelviz.render.picture.fold.layers import Feed, Layers
from modelviz.render.picture.fold.parts import ATTENTIONS, Part

_FOLLOWS: dict[Family, tuple[Family, ...]] = {"weights": ("norm", "activation"), "norm": ("activation",)}
"""Which layers merge into the one before them."""


class Merges:
    def __init__(
        self,
        layers: Layers,
        feeds: Mapping[int, Sequence[Feed]],
        is_a_figure: bool,
        outputs: Container[int],
        faulty: Container[int],
    ) -> None:
        """The `faulty` layers have a message or caused one, and keep their own boxes."""
        self._layers, self._feeds, self._is_a_figure = layers, feeds, is_a_figure
        self._outputs, self._faulty = outputs, faulty
        self._uses = Counter(source for each in feeds.values() for source, _ in each)

    def takes_in(self, unit: Sequence[Part], part: Part) -> bool:
        """Whether the box of these parts goes on with the next."""
        before, last = unit[-1], unit[-1].stop - 1
        if not (self._projects_attention(unit, part) or self._follows(unit, part)):
            return False
        entering = {
            feed for n in range(part.start, part.stop) for feed in self._feeds.get(n, ()) if feed[0] <= last
        }
        is_its_only_taker = (
            self._layers.last_use[last] < part.stop if part.children else self._uses[last] == 1
        )
        is_plain = not any(
            n in self._faulty or self._layers.entries[n].result.unchecked
            for n in range(before.start, part.stop)
        )
        return entering == {(last, 0)} and is_its_only_taker and is_plain and last not in self._outputs

    def _follows(self, unit: Sequence[Part], part: Part) -> bool:
        """Whether it is the norm or the activation of what comes before."""
        layers, before = self._layers, unit[-1]
        first, second = map(self._as_a_layer, (before, part))
        if self._is_a_figure:
            if layers.entries[part.start].node.label or re.search(
                "embed|parameter", layers.kind(before.start)
            ):
                return False
            if (first, second) == ("pool", "activation"):
                return not before.children
            if (first, second, len(unit)) == ("activation", "norm", 2):
                return "conv" in layers.kind(unit[0].start)
            first = layers.family(before.stop - 1) if before.is_chain and before.copies == 1 else first
        is_usual = "norm" in (first, second) or "conv" in layers.kind(before.start)
        is_imported = not layers.report.model.dialect.is_native
        return first is not None and second in _FOLLOWS.get(first, ()) and (is_usual or is_imported)

    def _projects_attention(self, unit: Sequence[Part], part: Part) -> bool:
        """Whether it is the output projection, which some libraries keep outside their module for attention."""
        attention = unit[0]
        if not (self._is_a_figure and len(unit) == attention.copies == 1 and attention.role in ATTENTIONS):
            return False
        is_linear = not part.children and self._layers.kind(part.start) == "linear"
        return is_linear and not self._layers.weighs(attention.stop - 1)

    def _as_a_layer(self, part: Part) -> Family | None:
        if part.copies > 1 or not part.children:
            return None if part.copies > 1 else self._layers.family(part.start)
        return part.stands_for if self._is_a_figure and part.stands_for in ("norm", "activation") else None
