"""Conditioning that would take many edges is written on the boxes that it reaches."""

from __future__ import annotations

from modelviz.render.picture.fold.links import UNNAMED
from modelviz.render.picture.fold.words.names import POSITIONS, name_words
from modelviz.render.picture.view import Box, Link, View

_MANY_TARGETS, _MANY_PARTS = 4, 3


def with_tags(view: View) -> View:
    return _with_tags_on_blocks(_with_modulations_merged(_with_names_on_signs(view)))


def _with_modulations_merged(view: View) -> View:
    """In a figure, a product and then a sum with two values from one box are one step. So is a norm before them."""
    boxes = {box.id: box for box in view.boxes}
    sources: dict[str, set[str]] = {}
    takers: dict[str, list[str]] = {}
    for link in view.links:
        sources.setdefault(link.target, set()).add(link.source)
        takers.setdefault(link.source, []).append(link.target)
    into: dict[str, str] = {}
    for product in (box for box in view.boxes if (box.shape, box.operation) == ("sign", "Multiply")):
        total = boxes[takers[product.id][0]] if len(takers.get(product.id, ())) == 1 else product
        given = sources[total.id] - {product.id}
        if (total.shape, total.operation, total.frame) != ("sign", "Add", product.frame) or len(given) != 1:
            continue
        names = {link.label.partition(" ")[0] for link in view.links if link.target in (product.id, total.id)}
        axes = {link.source: len(link.shape) for link in view.links if link.target == product.id}
        is_smaller = len(set(axes.values())) == 2 and given == {min(axes, key=axes.__getitem__)}
        if not (given < sources[product.id] and (is_smaller or "scale" in {product.aside, *names})):
            continue
        merged, first = [product], boxes[min(sources[product.id] - given)]
        if first.family == "norm" and first.frame == product.frame and takers[first.id] == [product.id]:
            merged.insert(0, first)
        title, aside = (
            (f"Adaptive {first.title}", "scale, shift") if len(merged) > 1 else ("Scale, shift", "")
        )
        nodes = tuple(node for box in (*merged, total) for node in box.nodes)
        boxes[total.id] = total._replace(
            shape="layer", title=title, aside=aside, family="norm", compact=True, nodes=nodes, operation=""
        )._replace(details=(), templates=())
        into.update((box.id, total.id) for box in merged)
    links = (
        k._replace(target=into.get(k.target, k.target), label="")
        if into.get(k.target, k.target) in into.values()
        else k
        for k in view.links
        if k.source not in into
    )
    kept = tuple(box for box in boxes.values() if box.id not in into)
    return view._replace(boxes=kept, links=tuple({link[:3]: link for link in links}.values()))


def _with_names_on_signs(view: View) -> View:
    """A box whose named parts, such as shifts, scales and gates, go to signs or formulas, gives those the names.

    Its edges then need no labels, and so run as one line.
    """
    boxes = {box.id: box for box in view.boxes}
    named: dict[str, list[Link]] = {}
    for link in view.links:
        if (
            link.label[:1] not in ("", UNNAMED)
            and boxes[link.target].family == "arithmetic"
            and _is_plain(link)
        ):
            named.setdefault(link.source, []).append(link)
    bus: set[Link] = set()
    for links in named.values():
        names: dict[str, list[str]] = {}
        for link in links:
            stem = link.label.replace("_", " ").split()[0]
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
