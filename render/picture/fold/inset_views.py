"""Cuts one block out of a view as an inset, and puts insets beside an overview."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from modelviz.render.picture.fold.equal_boxes import with_equal_boxes_joined
from modelviz.render.picture.fold.inset_inputs import entering_boxes
from modelviz.render.picture.fold.links import with_forks
from modelviz.render.picture.fold.parts import Part
from modelviz.render.picture.fold.repeats import TO_ALL_LATER, unrolled
from modelviz.render.picture.fold.tags import with_positions_as_tags
from modelviz.render.picture.fold.words.weights import SHARED
from modelviz.render.picture.text_metrics import with_like_boxes_alike
from modelviz.render.picture.view import Box, Frame, Link, View, frames_around

_AGAIN = " in inset "

Marks = Mapping[str, Mapping[str, set[str]]]
"""For a closed block's id: the letters of each kind of block that it holds, with its count, and under "" its own."""


def cut_out(view: View, part: Part, title: str, detail: str, is_repeated: bool) -> View:
    """What the frame of this block holds, with a box for each value that enters it."""
    around, block, id = frames_around(view), part.id, f"{part.id} (inset)"
    inside = {box for box, frames in around.items() if block in frames}
    held = {frame for box in inside for frame in around[box][around[box].index(block) + 1 :]}
    view = with_positions_as_tags(view, inside)
    entering, links = entering_boxes(view, inside, id, is_repeated, part.is_called_again)
    boxes = [
        box._replace(frame=id if box.frame == block else box.frame, output=False)
        for box in view.boxes
        if box.id in inside
    ]
    ends = {
        box.id: box._replace(id=f"{id} {box.id}", frame=id, title=box.title.partition(" × ")[0])
        for box in view.boxes
        if box.output and box.compact
    }
    leaving = [link for link in view.links if link.source in inside and link.target in ends.keys() - inside]
    if len({link.target for link in leaving}) > 1 and not is_repeated:  # which of its ends gives which output
        boxes += dict.fromkeys(ends[link.target] for link in leaving)
        links += tuple(link._replace(target=ends[link.target].id) for link in leaving)
    boxes, common = _without_what_all_say(_without_sharing_by_all(boxes))
    returns = tuple(link for link in view.returns if inside.issuperset(link[:2]))
    detail = " · ".join(filter(None, [*common, detail]))
    frames = [Frame(id, None, title, detail, 1, block, loops=bool(returns), is_inset=True)]
    frames += (f._replace(parent=id) if f.parent == block else f for f in view.frames if f.id in held)
    inset = view._replace(boxes=(*entering, *boxes), frames=tuple(frames), links=links, returns=returns)
    return (
        unrolled(inset) if {link.label for link in returns} == {TO_ALL_LATER} and len(returns) == 1 else inset
    )


def _without_sharing_by_all(boxes: list[Box]) -> list[Box]:
    """The block is called again. On each of its layers, that would read as sharing among them."""
    if not all(SHARED in box.aside for box in boxes if box.family == "weights"):
        return boxes
    return [box._replace(aside=" · ".join(w for w in box.aside.split(" · ") if w != SHARED)) for box in boxes]


def _without_what_all_say(boxes: list[Box]) -> tuple[list[Box], list[str]]:
    """The norm and activation that follow every convolution are said once, in the heading."""
    asides = {box.id: box.aside.split(" · ") for box in boxes if re.search(r"conv( ×|$)", box.title)}
    said = Counter(word for words in asides.values() for word in words if word[:1].isupper())
    common = [word for word, count in said.items() if count == len(asides) > 2]
    kept = {id: " · ".join(word for word in words if word not in common) for id, words in asides.items()}
    shorter = [box._replace(aside=kept.get(box.id, box.aside)) for box in boxes]
    return shorter, [f"{word} after each conv".replace("first after", "before") for word in common]


def together(
    overview: View,
    insets: Sequence[tuple[str, View]],
    marks: Marks,
    traits: Mapping[str, str],
    likes: Mapping[str, str],
) -> View:
    """`insets` are in the order of their letters. `traits` tell those with one title apart, by letter.

    `likes` has, for a block with no inset, the words that refer to that of another of its class.
    """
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
    whole = whole._replace(boxes=tuple(_as_a_variant(b, likes[b.id]) if b.id in likes else b for b in boxes))
    if whole.compact:
        whole = with_equal_boxes_joined(whole, {frame.id for frame in whole.frames if frame.is_inset})
    return with_forks(with_like_boxes_alike(whole))


def _as_a_variant(box: Box, reference: str) -> Box:
    own = box.aside.replace(box.summary, "", 1).split(" · ")
    return box._replace(aside=" · ".join(filter(None, [reference, *own])))


def _lettered(box: Box, marks: Mapping[str, set[str]], traits: Mapping[str, str]) -> Box:
    """Each letter stands before the name of its kind of block, or else before the title."""
    if "" in marks and box.summary:
        box = box._replace(aside=box.aside.replace(box.summary, "", 1))
    words, in_title = box.aside.split(" · ") if box.compact else list(box.details), set[str]()
    words[:0] = (traits[letter] for letter in marks.get("", ()) if letter in traits and box.compact)
    unlisted = []
    for counted, letters in marks.items():
        name = counted.partition(" × ")[0]
        at = next((n for n, word in enumerate(words) if word.partition(" × ")[0] == name), None)
        if not name or (at is None and name in box.title):
            in_title |= letters
        elif at is None:
            unlisted.append(f"({', '.join(sorted(letters))}) {counted}")
        else:
            words[at] = f"({', '.join(sorted(letters))}) {words[at]}"
    words[:0] = unlisted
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
