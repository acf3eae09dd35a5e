"""Where blocks of one class differ from stage to stage, what the box of each stage says that its own have."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial

from modelviz.graphlib.ir.report import NodeReport, Report
from modelviz.render.picture.fold.layers import Layers
from modelviz.render.picture.fold.parts import Part
from modelviz.render.picture.fold.words.operations import cuts_patches, heads_of, window_of
from modelviz.render.picture.fold.words.titles import is_container


def _kernel(entry: NodeReport) -> str:
    window = window_of(entry)
    is_spatial = set(window.kernel.split("×")) - {"1", ""} and entry.node.op.family == "weights"
    if not is_spatial or window.is_depthwise or cuts_patches(entry):
        return ""
    return f"{window.kernel} convs" if "×" in window.kernel else f"kernel {window.kernel}"


def _dilation(entry: NodeReport) -> str:
    return window_of(entry).dilation


def bins_of(entry: NodeReport) -> str:
    is_adaptive = entry.node.op.family == "pool" and "adaptive" in entry.node.op.kind.lower()
    sides = (entry.result.outputs[0].shape or ())[2:] if is_adaptive else ()
    return f"pooled to {'×'.join(map(str, sides))}" if sides else ""


def _heads(report: Report, entry: NodeReport) -> str:
    heads = heads_of(entry, report)
    return f"{heads} head{'s' * (heads > 1)}" if heads else ""


def _class_of(part: Part) -> str:
    """A container counts as the one class that it holds."""
    kinds = {child.kind for child in part.children}
    return min(kinds) if is_container(part.kind) and len(kinds) == 1 else part.kind


class Variants:
    def __init__(self, root: Part, layers: Layers) -> None:
        self._layers = layers
        self._traits: list[Callable[[NodeReport], str]] = [
            _kernel,
            _dilation,
            bins_of,
            partial(_heads, layers.report),
        ]
        self._values = cache(self._values_in)
        self._of_class: dict[str, list[Part]] = {}
        for part in root.walk():
            if part.children and not (is_container(_class_of(part)) or part.stands_for or part.role):
                self._of_class.setdefault(_class_of(part), []).append(part)

    def of(self, part: Part) -> list[str]:
        """What has one value in all its copies, and one other value in another block of its class."""
        blocks = self._of_class.get(_class_of(part), [])
        said: list[str] = []
        for trait in self._traits if 1 < len(blocks) <= 50 else ():
            own = self._values(part, trait)
            others = (self._values(block, trait) for block in blocks)
            said += own if len(own) == 1 and any(len(each) == 1 and each != own for each in others) else ()
        return said

    def _values_in(self, part: Part, trait: Callable[[NodeReport], str]) -> set[str]:
        return set(map(trait, self._layers.entries[part.start : part.stop])) - {""}
