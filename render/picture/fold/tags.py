"""Conditioning that would take many edges is written on the boxes that it reaches."""

from __future__ import annotations

from string import ascii_lowercase

from modelviz.render.picture.fold.words.names import POSITIONS
from modelviz.render.picture.view import Box, Link, View

_MANY_TARGETS, _MANY_PARTS = 4, 3


def with_tags(view: View) -> View:
    return _with_tags_on_blocks(_with_names_on_signs(view))


def _with_names_on_signs(view: View) -> View:
    """A box whose named parts, such as shifts, scales and gates, each go to a sign, gives the signs those names."""
    boxes = {box.id: box for box in view.boxes}
    named: dict[str, list[Link]] = {}
    for link in view.links:
        if link.label and boxes[link.target].shape == "sign" and _is_plain(link):
            named.setdefault(link.source, []).append(link)
    gone: set[Link] = set()
    for source, links in named.items():
        if len({link.label for link in links}) >= _MANY_PARTS and len({k.target for k in links}) == len(
            links
        ):
            gone.update(links)
            boxes.update((link.target, boxes[link.target]._replace(aside=link.label)) for link in links)
            stems = dict.fromkeys(link.label.partition("_")[0] for link in links)
            boxes[source] = boxes[source]._replace(tag=f"gives {', '.join(stems)}")
    return _without(view, boxes, gone)


def _with_tags_on_blocks(view: View) -> View:
    """One value that feeds many blocks is a line past them. Several would be a tangle, so each gets a letter."""
    boxes = {box.id: box for box in view.boxes}
    out_of: dict[str, list[Link]] = {}
    for link in view.links:
        out_of.setdefault(link.source, []).append(link)
    buses = {
        source: links
        for source, links in out_of.items()
        if len(links) >= _MANY_TARGETS
        and all(boxes[k.target].shape == "block" and _is_plain(k) for k in links)
    }
    on_the_way = {link.target for link in view.links if link.source not in buses}
    buses = {source: links for source, links in buses.items() if all(k.target in on_the_way for k in links)}
    buses = {source: links for source, links in buses.items() if _is_a_side_input(source, view)}
    if not 1 < len(buses) <= _MANY_TARGETS:
        return view
    taken: dict[str, list[str]] = {}
    used: list[str] = []
    for source, links in buses.items():
        choices = (each for each in boxes[source].title.lower() + ascii_lowercase if each.isalpha())
        used.append(letter := next(each for each in choices if each not in used))
        boxes[source] = boxes[source]._replace(tag=f"gives [{letter}]")
        for link in links:
            taken.setdefault(link.target, []).append(f"[{letter}]")
    boxes.update((id, boxes[id]._replace(tag=f"takes {' '.join(letters)}")) for id, letters in taken.items())
    return _without(view, boxes, {link for links in buses.values() for link in links})


def with_positions_as_tags(view: View, inside: set[str]) -> View:
    """In an inset, the positional encodings that come from outside are written on the attention that takes them."""
    boxes = {box.id: box for box in view.boxes}
    gone = set()
    for link in view.links:
        source, target = boxes[link.source], boxes[link.target]
        is_entering = link.target in inside and link.source not in inside
        if is_entering and target.family == "attention" and POSITIONS.search(source.title):
            gone.add(link)
            boxes[target.id] = target._replace(tag=f"{target.tag}\n+ {source.title.lower()}".strip())
    return _without(view, boxes, gone)


def _is_a_side_input(id: str, view: View) -> bool:
    """Whether it is an input, or a few steps from one, unlike a block whose output all later ones take."""
    sources = {id}
    for _ in range(5):
        sources = {link.source for link in view.links if link.target in sources}
    return not sources and not any(box.id == id and box.frame for box in view.boxes)


def _is_plain(link: Link) -> bool:
    return not (link.faulty or link.warned)


def _without(view: View, boxes: dict[str, Box], gone: set[Link]) -> View:
    return view._replace(boxes=tuple(boxes.values()), links=tuple(k for k in view.links if k not in gone))
