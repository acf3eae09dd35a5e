"""The key to the marks that one picture uses."""

from __future__ import annotations

from collections.abc import Iterator

from modelviz.graphlib.ir.op import Family
from modelviz.render.picture.theme import surface_of
from modelviz.render.picture.view import Box, Key, Link, Message, View

_FAMILIES: dict[Family, str] = {
    "input": "input",
    "weights": "weights",
    "attention": "attention",
    "recurrent": "recurrence",
    "norm": "norm",
    "activation": "activation",
    "pool": "pool or resize",
    "reduction": "reduction",
    "loss": "loss",
    "shape": "reshaping",
    "index": "indexing",
    "arithmetic": "arithmetic",
}
_SIGNS = {"+": "sum", "−": "difference", "×": "product", "÷": "quotient"}
_BOX, _LINK = Box("", "layer"), Link("", "")


def legend_of(view: View) -> tuple[Key, ...]:
    return (*_colours(view), *_shapes(view), *_faults(view))


def _colours(view: View) -> Iterator[Key]:
    used = {(box.family, surface_of(box)) for box in view.boxes if box.shape in ("layer", "block")}
    families: dict[str, list[Family]] = {}
    for family in _FAMILIES:
        if (family, hue := surface_of(_BOX._replace(family=family))) in used:
            families.setdefault(hue, []).append(family)
    for hue, each in families.items():
        yield Key(_BOX._replace(family=each[0]), hue, ", ".join(_FAMILIES[family] for family in each))


def _shapes(view: View) -> Iterator[Key]:
    for sign in dict.fromkeys(box.title for box in view.boxes if box.shape == "sign"):
        yield Key(Box("", "sign", title=sign), sign, _SIGNS.get(sign, "arithmetic"))
    if any(box.shape == "block" and not box.stacked for box in view.boxes):
        yield Key(_BOX._replace(shape="block"), "a second card", "closed block")
    if any(box.stacked for box in view.boxes) or any(frame.stacked for frame in view.frames):
        yield Key(_BOX._replace(shape="block", stacked=True), "a stack", "copies in parallel")
    if repeat := next((frame for frame in view.frames if frame.copies > 1), None):
        yield Key(repeat, "× N", "× N: the first of N copies")
    if any(box.output for box in view.boxes):
        yield Key(_BOX._replace(output=True), "a double outline", "output")


def _faults(view: View) -> Iterator[Key]:
    if any(box.severity == "error" for box in view.boxes):
        yield Key(_BOX._replace(messages=(Message("error", ""),)), "red", "error")
    if any(box.severity == "warning" for box in view.boxes):
        yield Key(_BOX._replace(messages=(Message("warning", ""),)), "amber", "warning")
    if any(box.cause for box in view.boxes):
        yield Key(_BOX._replace(cause="cause"), "a dashed red outline", "cause of an error")
    if any(surface_of(box) == "unchecked" for box in view.boxes):
        yield Key(_BOX._replace(unchecked=True), "a dotted outline", "unchecked")
    if any(link.faulty for link in view.links):
        yield Key(_LINK._replace(faulty=True), "a red edge", "from a cause to its error")
    if any(link.warned for link in view.links):
        yield Key(_LINK._replace(warned=True), "an amber edge", "how far a warning reaches")
    if not all(link.gradient for link in view.links):
        yield Key(_LINK._replace(gradient=False), "a dashed edge", "no gradient")
