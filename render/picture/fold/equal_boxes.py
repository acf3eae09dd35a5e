"""In a figure, layers in a row that would have the same words are one box with a count."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Container
from operator import ne

from modelviz.render.picture.view import Box, Frame, Link, View


def with_equal_boxes_joined(view: View, kept: Container[str]) -> View:
    """The frames that are `kept` stay, whatever is left in them."""
    takers = Counter(link.source for link in view.links)
    taken: dict[str, list[tuple[str, str]]] = {box.id: [] for box in view.boxes}
    for link in view.links:
        taken[link.target].append((link.source, link.label))

    def goes_on(link: Link) -> bool:
        """Whether all else that its target takes also goes to its source, in the same order."""
        own, before = taken[link.target], taken[link.source]
        return len(own) == 1 or (len(own) == len(before) and sum(map(ne, own, before)) == 1)

    only = {k.target: k.source for k in view.links if takers[k.source] == 1 and not k.label and goes_on(k)}
    gives = {link.source: link.shape for link in view.links}
    looped = {id for link in view.returns for id in link[:2]}
    boxes: list[Box] = []
    heads: dict[str, str] = {}
    """For a box that is joined to those before it, the first of them."""
    for box in view.boxes:
        source = only.get(box.id, "")
        follows = boxes and heads.get(source, source) == boxes[-1].id and looped.isdisjoint((source, box.id))
        if (
            follows
            and gives.get(source) == gives.get(box.id, gives.get(source))
            and _is_another(boxes[-1], box)
        ):
            first, count, heads[box.id] = boxes[-1], boxes[-1].copies + box.copies, boxes[-1].id
            boxes[-1] = first._replace(
                title=f"{_uncounted(first)} × {count:,}",
                copies=count,
                tooltip=f"{first.tooltip}\n{box.id}",
                nodes=first.nodes + box.nodes,
            )
        else:
            boxes.append(box)
    links = (k._replace(source=heads.get(k.source, k.source)) for k in view.links if k.target not in heads)
    return _without_frames_around_one(
        view._replace(boxes=tuple(boxes), links=tuple(links)), set(heads.values()), kept
    )


def _without_frames_around_one(view: View, joined: set[str], kept: Container[str]) -> View:
    """A frame whose layers have all become one box goes. So does a repeat of a repeat, and the box counts both."""
    members = Counter([*(box.frame for box in view.boxes), *(frame.parent for frame in view.frames)])
    lone = {box.frame: box for box in view.boxes if members[box.frame] == 1}
    gone = {
        frame.id: frame
        for frame in view.frames
        if frame.id in lone and frame.id not in kept
        if (
            not frame.detail or lone[frame.id].id in joined
            if frame.copies == 1
            else _only_repeats(frame, lone[frame.id])
        )
    }
    boxes = (_taken_out(box, gone[box.frame]) if box.frame in gone else box for box in view.boxes)
    return view._replace(boxes=tuple(boxes), frames=tuple(f for f in view.frames if f.id not in gone))


def _only_repeats(frame: Frame, box: Box) -> bool:
    is_counted = frame.title.endswith(f" × {frame.copies:,}") and _uncounted(box) != box.title
    is_counted = is_counted or (box.shape == "layer" and box.copies == 1 and " × " in frame.title)
    return is_counted and not (frame.detail or frame.loops or frame.stacked or box.stacked)


def _taken_out(box: Box, frame: Frame) -> Box:
    count = box.copies * frame.copies
    if count == 1:
        said = "" if frame.title.lower() in box.title.lower() else frame.title[:1].lower() + frame.title[1:]
        said = frame.title if frame.title[1:2].isupper() else said
        return box._replace(frame=frame.parent, aside=" · ".join(filter(None, [said, box.aside])))
    times = frame.title.rpartition(" × ")[2] if box.copies == 1 else f"{count:,}"  # it may be a range
    return box._replace(frame=frame.parent, title=f"{_uncounted(box)} × {times}", copies=count)


def _is_another(first: Box, box: Box) -> bool:
    """Layers, or blocks with one inset. The first may also give a shape, which the others then keep."""
    are_plain = all(
        (b.shape == "layer" or re.match(r"\(.\) ", b.title))
        and b.family in ("weights", "attention")
        and not (b.messages or b.cause or b.output or b.tag or b.unchecked)
        for b in (first, box)
    )
    *words, last = first.aside.split(" · ")
    without_shape = " · ".join(words) if re.fullmatch(r"\S*[\d×]\S*", last) else first.aside
    return are_plain and (first.frame, _uncounted(first), without_shape) == (
        box.frame,
        _uncounted(box),
        box.aside,
    )


def _uncounted(box: Box) -> str:
    return box.title.removesuffix(f" × {box.copies:,}")
