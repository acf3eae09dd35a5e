"""Conditioning that would take many edges is written on the boxes that it reaches."""

from __future__ import annotations

from modelviz.render.picture.fold.words.names import POSITIONS, name_words
from modelviz.render.picture.view import Box, Link, View

_MANY_TARGETS, _MANY_PARTS = 4, 3


def with_tags(view: View) -> View:
    return _without_a_crossing(_with_tags_on_blocks(_with_names_on_signs(view)))


def _with_names_on_signs(view: View) -> View:
    """A box whose named parts, such as shifts, scales and gates, each go to a sign, gives the signs those names.

    Its edges then need no labels, and so run as one line.
    """
    boxes = {box.id: box for box in view.boxes}
    named: dict[str, list[Link]] = {}
    for link in view.links:
        if link.label and boxes[link.target].shape == "sign" and _is_plain(link):
            named.setdefault(link.source, []).append(link)
    bus: set[Link] = set()
    for links in named.values():
        if len({k.label for k in links}) >= _MANY_PARTS and len({k.target for k in links}) == len(links):
            bus.update(links)
            for link in links:
                stem = link.label.replace("_", " ").split()[0]
                boxes[link.target] = boxes[link.target]._replace(aside=stem if view.compact else link.label)
    unnamed = tuple(link._replace(label="") if link in bus else link for link in view.links)
    return view._replace(boxes=tuple(boxes.values()), links=unnamed)


def _with_tags_on_blocks(view: View) -> View:
    """One value that feeds many blocks is a line past them. Several would be a tangle, so the blocks name them."""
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
    buses = {
        source: links
        for source, links in buses.items()
        if all(link.target in on_the_way for link in links) and _is_a_side_input(source, view)
    }
    if not 1 < len(buses) <= _MANY_TARGETS:
        return view
    taken: dict[str, list[str]] = {}
    used: list[str] = []
    for source, links in buses.items():
        is_context = boxes[source].is_input and all(boxes[k.target].family == "attention" for k in links)
        word = "context" if is_context else [*name_words(boxes[source].title), "input"][0]
        used.append(word := boxes[source].title if word in used else word)
        boxes[source] = boxes[source]._replace(tag=f"goes to the blocks\nmarked + {word}")
        for link in links:
            taken.setdefault(link.target, []).append(f"+ {word}")
    boxes.update((id, boxes[id]._replace(tag="  ".join(words))) for id, words in taken.items())
    return _without(view, boxes, {link for links in buses.values() for link in links})


def _without_a_crossing(view: View) -> View:
    """Two inputs that feed the same two blocks have to cross. One block keeps its edges, and the other names them."""
    boxes = {box.id: box for box in view.boxes}
    out_of: dict[str, list[Link]] = {box.id: [] for box in view.boxes if box.is_input}
    for link in view.links:
        out_of.get(link.source, []).append(link)
    alike: dict[tuple[str, ...], list[str]] = {}
    for source, links in out_of.items():
        if len(links) == 2 and all(boxes[k.target].shape == "block" and _is_plain(k) for k in links):
            alike.setdefault(tuple(sorted(link.target for link in links)), []).append(source)
    gone: set[Link] = set()
    for targets, sources in alike.items():
        own = [
            id
            for id in targets
            if not boxes[id].frame and {k.source for k in view.links if k.target == id} == {*sources}
        ]
        if len(sources) == 2 and len(own) == 1:
            (other,) = set(targets).difference(own)
            gone.update(link for source in sources for link in out_of[source] if link.target == other)
            boxes[other] = boxes[other]._replace(
                tag="  ".join(f"+ {boxes[id].title.lower()}" for id in sources)
            )
    return _without(view, boxes, gone)


def with_positions_as_tags(view: View, inside: set[str]) -> View:
    """In an inset, the positional encodings from outside are written on the attention that takes them."""
    boxes = {box.id: box for box in view.boxes}
    entering = [k for k in view.links if k.target in inside and k.source not in inside]
    links = [k for k in entering if boxes[k.target].family == "attention"]
    sources = {link: boxes[link.source].title for link in links}
    words = {link: f"+ {title.lower()}" for link, title in sources.items() if POSITIONS.search(title)}
    for link, word in words.items():
        boxes[link.target] = boxes[link.target]._replace(tag=f"{boxes[link.target].tag}\n{word}".strip())
    return _without(view, boxes, set(words))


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
