"""Numbers parts so that two have the same number if they could be copies of each other."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Sequence
from functools import cached_property

from modelviz.graphlib.base.patterns import lazy_pattern
from modelviz.graphlib.shapes.tensor import Tensor
from modelviz.render.picture.fold.layers import Layers
from modelviz.render.picture.fold.parts import Part
from modelviz.render.picture.fold.words.operations import window_of

_DILATION = lazy_pattern(r", dilation \d+\b(?!×)")

_INPUT_WIDTH = lazy_pattern(r"^\d+ → ")


class Signatures:
    def __init__(
        self, layers: Layers, apart: Collection[int], faulty: Collection[int], is_a_figure: bool
    ) -> None:
        """The layers numbered in `apart` are like no other, and the `faulty` only like those with the same faults."""
        self._layers, self._apart, self._faulty, self._is_a_figure = layers, apart, faulty, is_a_figure
        self._signatures: dict[Part, int] = {}
        self._known: dict[Hashable, int] = {}

    def of(self, part: Part) -> int:
        if part not in self._signatures:
            key: Hashable
            if part.children:
                key = tuple(map(self.of, part.children))
            else:
                node, _, result = self._layers.entries[part.start]
                faults = self._layers.diagnostics[part.start] if part.start in self._faulty else ()
                key = (
                    node.op.kind,
                    *self._sizes_of(part.start),
                    node.label,
                    node.trainable,
                    bool(result.unchecked),
                    tuple((fault.code, fault.message) for fault in faults),
                    part.start if part.start in self._apart or node.op.kind == "input" else None,
                )
            key = key, part.copies, tuple(part.lengths), part.opaque, part.label
            self._signatures[part] = self._known.setdefault(key, len(self._known))
        return self._signatures[part]

    def _sizes_of(self, number: int) -> tuple[str, ...]:
        """A figure shows only what layers with weights give, so there a first copy may take another width."""
        node, _, result = self._layers.entries[number]
        options = _DILATION.sub("", node.op.describe())
        outputs = "" if self._pads_for_a_convolution(number) else str(result.outputs)
        if self._has_shrinking_lengths and not _is_flat(result.outputs):
            outputs = str([(value.shape or ())[:-1] for value in result.outputs])
        if (
            self._is_a_figure
            and node.op.family in ("weights", "arithmetic", "index", "other")
            and _is_flat(result.outputs)
        ):
            is_shown = bool(result.params) and node.op.family == "weights"
            return (
                _INPUT_WIDTH.sub("", options),
                outputs * is_shown,
                str([p.trainable for p in result.params]),
            )
        counts = [(param.scalars, param.trainable) for param in result.params]
        hidden = 0 if self._is_a_figure else self._layers.parameters(number, number + 1)
        return options, outputs, str(counts or hidden)

    @cached_property
    def _has_shrinking_lengths(self) -> bool:
        """Whether dilated convolutions without padding shorten a signal, so that no two copies have one length."""
        report = self._layers.report
        for entry in self._layers.entries if self._is_a_figure else ():
            window = window_of(entry)
            if (
                window.rate > 1
                and not window.stride
                and re.fullmatch(r"(1×)?\d+", window.kernel)
                and entry.edges
            ):
                source = report.nodes[entry.edges[0].source]
                before, after = report.carried(entry.edges[0]).shape, entry.result.outputs[0].shape
                if before and after and before[-1] != after[-1] and "pad" not in source.node.op.kind.lower():
                    return True
        return False

    def _pads_for_a_convolution(self, number: int) -> bool:
        """Such padding grows with the dilation, which copies may differ in."""
        kinds = [
            self._layers.entries[n].node.op.kind.lower() for n in (number, self._layers.last_use[number])
        ]
        return "pad" in kinds[0] and "conv" in kinds[1]


def _is_flat(values: Sequence[Tensor]) -> bool:
    return all(value.rank == 2 for value in values)
