"""Conditioning that would take many edges is written on the boxes that it reaches."""

from __future__ import annotations

from modelviz.render.picture.fold.links import PART, UNNAMED
from modelviz.render.picture.fold.modulation import with_modulations_merged
from modelviz.render.picture.fold.words.names import POSITIONS, name_words
from modelviz.render.picture.view import Box, Link, View

_MANY_TARGETS, _MANY_PARTS = 4, 3


def with_tags(view: View) -> View:
    return _with_tags_on_blocks(with_modulations_merged(_with_names_on_signs(view)))


def _with_names_on_signs(view: View) -> View:
    """A box whose named parts, such as shifts, scales and gates, go to signs or formulas, gives those the names.

    Its edges then need no labels, and so run as one line.
    """
    boxes = {box.id: box for box in view.boxes}
    named: dict[str, list[Link]] = {}
    for link in view.links:
        if (
            link.label[:1] not in ("", UNNAMED)
            and not (link.label.startswith(PART) or link.label[0].isdigit())
            and boxes[link.target].family == "arithmetic"
            and _is_plain(link)
        ):
            named.setdefault(link.source, []).append(link)
    bus: set[Link] = set()
    for links in named.values():
        names: dict[str, list[str]] = {}
        for link in links:
            words = link.label.replace("_", " ").split()
            stem = next((word for word in words if len(word) > 1), words[0])
            names.setdefault(link.target, []).append(stem if view.compact else link.label)
        takers = [boxes[id] for id in names]
        can_say = (len(names[box.id]) == 1 if box.shape == "sign" else box.compact for box in takers)
        if len({link.label for link in links}) >= _MANY_PARTS and len(takers) > 1 and all(can_say):
            bus.update(links)
            boxes.update((box.id, box._replace(aside=", ".join(names[box.id]))) for box in takers)
    unnamed = (link._replace(label="") if link in bus else link for link in view.links)
    return view._replace(
        boxes=tuple(boxes.values()), links=tuple({link[:3]: link for link in unnamed}.values())
    )


def buses_of(view: View) -> dict[str, list[Link]]:
    """The links of each side input that feeds many blocks."""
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
    return {
        source: links
        for source, links in buses.items()
        if all(link.target in on_the_way for link in links) and _is_a_side_input(source, view)
    }


def _with_tags_on_blocks(view: View) -> View:
    """One value that feeds many blocks is a line past them. Several would be a tangle, so the blocks name them."""
    boxes, buses = {box.id: box for box in view.boxes}, buses_of(view)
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


def with_positions_as_tags(view: View, inside: set[str]) -> View:
    """In an inset, the positional encodings from outside are written on the attention that takes them."""
    boxes = {box.id: box for box in view.boxes}
    entering = [k for k in view.links if k.target in inside and k.source not in inside]
    computed = {link.target for link in view.links}
    links = [k for k in entering if boxes[k.target].family == "attention" and k.source not in computed]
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
