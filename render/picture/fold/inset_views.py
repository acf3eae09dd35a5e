"""Cuts one block out of a view as an inset, and puts insets beside an overview."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from modelviz.render.picture.fold.equal_boxes import with_equal_boxes_joined
from modelviz.render.picture.fold.links import UNNAMED, with_forks
from modelviz.render.picture.fold.parts import Part
from modelviz.render.picture.fold.repeats import TO_ALL_LATER, unrolled
from modelviz.render.picture.fold.tags import with_positions_as_tags
from modelviz.render.picture.fold.words.names import as_variable
from modelviz.render.picture.text_metrics import with_like_boxes_alike
from modelviz.render.picture.view import Box, Frame, Link, View, frames_around

_MOST_INPUTS = 4
"""More values than this enter an inset as one box."""

_AGAIN = " in inset "

Marks = Mapping[str, Mapping[str, set[str]]]
"""For a closed block's id: the letters of each kind of block that it holds, and under "" its own."""


def cut_out(view: View, part: Part, title: str, detail: str, is_repeated: bool) -> View:
    """What the frame of this block holds, with a box for each value that enters it."""
    around, block, id = frames_around(view), part.id, f"{part.id} (inset)"
    inside = {box for box, frames in around.items() if block in frames}
    held = {frame for box in inside for frame in around[box][around[box].index(block) + 1 :]}
    view = with_positions_as_tags(view, inside)
    entering, links = _entering(view, inside, id, is_repeated, part.is_called_again)
    boxes = [
        box._replace(frame=id if box.frame == block else box.frame, output=False)
        for box in view.boxes
        if box.id in inside
    ]
    ends = {
        box.id: box._replace(id=f"{id} {box.id}", frame=id)
        for box in view.boxes
        if box.output and box.compact
    }
    leaving = [link for link in view.links if link.source in inside and link.target in ends.keys() - inside]
    if len({link.target for link in leaving}) > 1 and not is_repeated:  # which of its ends gives which output
        boxes += dict.fromkeys(ends[link.target] for link in leaving)
        links += tuple(link._replace(target=ends[link.target].id) for link in leaving)
    boxes, common = _without_what_all_say(boxes)
    returns = tuple(link for link in view.returns if inside.issuperset(link[:2]))
    detail = " · ".join(filter(None, [*common, detail]))
    frames = [Frame(id, None, title, detail, 1, block, loops=bool(returns), is_inset=True)]
    frames += (f._replace(parent=id) if f.parent == block else f for f in view.frames if f.id in held)
    inset = view._replace(boxes=(*entering, *boxes), frames=tuple(frames), links=links, returns=returns)
    return (
        unrolled(inset) if {link.label for link in returns} == {TO_ALL_LATER} and len(returns) == 1 else inset
    )


def _entering(
    view: View, inside: set[str], frame: str, is_repeated: bool, is_called_again: bool
) -> tuple[list[Box], tuple[Link, ...]]:
    """The boxes for what enters, and all the links. The main input is the one with the shape of the result."""
    links = [link for link in view.links if link.target in inside]
    given = {(link.target, link.shape) for link in links if link.source not in inside}
    carried = (k for k in view.returns if k.target in inside and k.source not in inside)
    titles = {box.id: box.title for box in view.boxes}
    links += (
        k._replace(label=f"{titles[k.source]}, last step")
        for k in carried
        if (k.target, k.shape) not in given
    )
    values = {(link.source, link.label): link for link in links if link.source not in inside}
    results = [link.shape for link in view.links if link.source in inside and link.target not in inside]
    computed = {link.target for link in view.links}
    ranked = sorted(
        values, key=lambda v: (values[v].shape not in results, -len(values[v].shape), v[0] not in computed)
    )
    if len(ranked) == 2 and _is_a_skip(values[ranked[0]], ranked[1][0], view):
        ranked.reverse()
    inputs = {box.id for box in view.boxes if box.is_input}
    names = [_name_of(values[value], view) for value in ranked]
    variables = [label.partition(" ")[2] * label.startswith(UNNAMED) for _, label in ranked]
    names = [own if own and names.count(name) > 1 else name for name, own in zip(names, variables)]
    if is_called_again and len({link.target for link in values.values()}) == 1:
        names = ["Input"]
    elif len(ranked) > _MOST_INPUTS:
        names = ["Inputs"]
    elif names and (len(ranked) == 1 or (is_repeated and ranked[0][0] not in inputs)):
        names[0] = "Input"
        if len(ranked) == 2 and _is_a_skip(values[ranked[1]], ranked[0][0], view):
            names[1] = "Skip connection"
        elif names[1:] == ["Input"] and len(values[ranked[1]].shape) == 2 < len(values[ranked[0]].shape):
            names[1] = "Conditioning"
    for at, value in enumerate(ranked[1 : len(names)], 1):
        if names[at] == "Input" or names[at].endswith("block output"):
            names[at] = _stream_of(value[0], ranked[0][0], view) or names[at]
    places = {box.id: at for at, box in enumerate(view.boxes)}
    for name in {name for name in names if name.endswith(" output") and names.count(name) > 2}:
        alike = sorted(
            (at for at, each in enumerate(names) if each == name), key=lambda at: places[ranked[at][0]]
        )
        for number, at in enumerate(alike, 1):
            names[at] = name.replace(" output", f" {number} output")
    boxes = [
        Box(
            f"{frame} {at}", "layer", frame, name, family="input", is_input=True, compact=view.compact
        )._replace(aside="×".join(values[ranked[at]].shape[1:]) * (names.count(name) > 1))
        for at, name in enumerate(names)
    ]
    ids = {value: boxes[min(at, len(boxes) - 1)].id for at, value in enumerate(ranked)}
    links = [
        link
        if link.source in inside
        else link._replace(
            source=(id := ids[link.source, link.label]), label="", shape=link.shape * (id == boxes[0].id)
        )
        for link in links
    ]
    later = {box.id for box in boxes[1:]}
    links.sort(key=lambda link: link.source in later)  # attention goes on from the first that it takes
    return boxes, tuple({link[:3]: link for link in links}.values())


def _stream_of(id: str, main: str, view: View) -> str:
    """The input that this box comes from, if `main` doesn't."""
    own = _before(id, view) - _before(main, view) - {main}
    return next((f"From {box.title.lower()}" for box in view.boxes if box.id in own and box.is_input), "")


def _before(id: str, view: View) -> set[str]:
    """All the boxes that lead to it."""
    seen, sources = set[str](), {id}
    while sources := {link.source for link in view.links if link.target in sources} - seen:
        seen |= sources
    return seen


def _is_a_skip(link: Link, main: str, view: View) -> bool:
    """Whether a layer's output is joined as it is to a block's path, whose input `main` was computed from it."""
    boxes = {box.id: box for box in view.boxes}
    is_joined = boxes[link.target].family == "shape" or (len(link.shape) > 3)
    if link.label or boxes[link.source].is_input or not is_joined:
        return False
    return link.source in _before(main, view)


def _name_of(link: Link, view: View) -> str:
    """What a value is called: by its label, by where it comes from, or by the label of what that took."""
    source = next(box for box in view.boxes if box.id == link.source)
    before = [each for each in view.links if each.target == source.id]
    title = re.sub(r" \(?× .*", "", source.title)
    label = link.label * (not link.label.startswith(UNNAMED) and "×" not in link.label)  # a shape is no name
    if not label and before and re.search(" conv|^Linear", title):  # it would pass for one more layer
        taken = next(box for box in view.boxes if box.id == before[0].source)
        return taken.title if taken.is_input else "Input"
    if label or not before or source.family in ("input", "weights") and source.shape == "layer":
        return as_variable(label) or title
    if source.shape == "block" or len(source.nodes) > 1:
        whole = re.sub(r"(?<=coder) (layer|block)$", "", title) if title != source.title else title
        return f"{whole} output"
    return as_variable(before[0].label) if len(before) == 1 and before[0].label else "Input"


def _without_what_all_say(boxes: list[Box]) -> tuple[list[Box], list[str]]:
    """The norm and activation that follow every convolution are said once, in the heading."""
    asides = {box.id: box.aside.split(" · ") for box in boxes if re.search(r"conv( ×|$)", box.title)}
    said = Counter(word for words in asides.values() for word in words if word[:1].isupper())
    common = [word for word, count in said.items() if count == len(asides) > 2]
    kept = {id: " · ".join(word for word in words if word not in common) for id, words in asides.items()}
    shorter = [box._replace(aside=kept.get(box.id, box.aside)) for box in boxes]
    return shorter, [f"{word} after each conv".replace("first after", "before") for word in common]


def together(
    overview: View, insets: Sequence[tuple[str, View]], marks: Marks, traits: Mapping[str, str]
) -> View:
    """`insets` are in the order of their letters. `traits` tell those with one title apart, by letter."""
    whole = overview
    for letter, inset in insets:
        inset = _apart_from(whole, inset, letter)
        frame, *others = inset.frames
        whole = whole._replace(
            boxes=whole.boxes + inset.boxes,
            frames=(
                *whole.frames,
                frame._replace(title=f"({letter}) {frame.title} {traits.get(letter, '')}".strip()),
                *others,
            ),
            links=whole.links + inset.links,
            returns=whole.returns + inset.returns,
        )
    boxes = (_lettered(box, marks.get(box.id.partition(_AGAIN)[0], {}), traits) for box in whole.boxes)
    whole = whole._replace(boxes=tuple(boxes))
    if whole.compact:
        whole = with_equal_boxes_joined(whole, {frame.id for frame in whole.frames if frame.is_inset})
    return with_forks(with_like_boxes_alike(whole))


def _lettered(box: Box, marks: Mapping[str, set[str]], traits: Mapping[str, str]) -> Box:
    """Each letter stands before the name of its kind of block, or else before the title."""
    if "" in marks and box.summary:
        box = box._replace(aside=box.aside.replace(box.summary, "", 1))
    words, in_title = box.aside.split(" · ") if box.compact else list(box.details), set[str]()
    words[:0] = (traits[letter] for letter in marks.get("", ()) if letter in traits and box.compact)
    for name, letters in marks.items():
        at = next((n for n, word in enumerate(words) if word.partition(" × ")[0] == name), None)
        if not name or (at is None and name in box.title):
            in_title |= letters
        elif at is None:
            words.insert(0, f"({', '.join(sorted(letters))}) {name}")
        else:
            words[at] = f"({', '.join(sorted(letters))}) {words[at]}"
    box = (
        box._replace(aside=" · ".join(filter(None, words)))
        if box.compact
        else box._replace(details=tuple(words))
    )
    return box._replace(title=f"({', '.join(sorted(in_title))}) {box.title}") if in_title else box


def _apart_from(page: View, inset: View, letter: str) -> View:
    """With ids of its own for what the page has already, as when two insets show parts of one block."""
    taken = {box.id for box in page.boxes} | {frame.id for frame in page.frames}

    def own(id: str) -> str:
        return f"{id}{_AGAIN}{letter}" if id in taken else id

    def linked(links: tuple[Link, ...]) -> tuple[Link, ...]:
        return tuple(link._replace(source=own(link.source), target=own(link.target)) for link in links)

    return inset._replace(
        boxes=tuple(box._replace(id=own(box.id), frame=box.frame and own(box.frame)) for box in inset.boxes),
        frames=tuple(f._replace(id=own(f.id), parent=f.parent and own(f.parent)) for f in inset.frames),
        links=linked(inset.links),
        returns=linked(inset.returns),
    )
