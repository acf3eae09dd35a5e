"""Shows how the copies of a repeat are joined, where an arrow that leads back would pass for a loop."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

from modelviz.render.picture.view import Box, Frame, Link, View, frames_around

NEXT_STEP, TO_THE_NEXT, TO_ALL_LATER = "next step", "to the next block", "to all later layers"


def with_ends_of_repeats(view: View, sums: Collection[str]) -> View:
    """What a copy hands on ends in a box that says so. `sums` run over all copies, so they stand after the frame."""
    frames, boxes, links = {frame.id: frame for frame in view.frames}, list(view.boxes), list(view.links)
    for source in dict.fromkeys(link.source for link in view.returns if link.label == TO_THE_NEXT):
        at = next(at for at, box in enumerate(boxes) if box.id == source)
        end = Box(f"{source} (next)", "layer", boxes[at].frame, "To the next block", family="input")
        boxes.insert(at + 1, end._replace(compact=view.compact))
        links.append(Link(source, end.id))
    last = {box.frame: at for at, box in enumerate(boxes)}
    for frame, at in last.items():
        if frame and boxes[at].id in sums and sum(box.frame == frame for box in boxes) > 1:
            boxes[at] = boxes[at]._replace(frame=frames[frame].parent)
    returns = tuple(link for link in view.returns if link.label != TO_THE_NEXT)
    return view._replace(boxes=tuple(boxes), links=tuple(links), returns=returns)


def with_states(view: View) -> View:
    """What a loop hands on to several boxes arrives in one, as its first value does, and goes on from there."""
    carried = {link.target for link in view.returns}  # only their first turn takes a constant
    boxes = (
        b._replace(title=b.title.removesuffix(" constant")) if b.id in carried else b for b in view.boxes
    )
    view = view._replace(boxes=tuple(boxes))
    for source in dict.fromkeys(link.source for link in view.returns if link.label == NEXT_STEP):
        back = [link for link in view.returns if link.source == source]
        takers, around = {link.target for link in back}, frames_around(view)
        loop = next(
            (f.id for f in reversed(view.frames) if f.loops and all(f.id in around[t] for t in takers)), None
        )
        entering = [k for k in view.links if k.target in takers and loop not in around[k.source]]
        firsts = [
            k
            for k in entering
            if takers == {e.target for e in entering if (e.source, e.label) == (k.source, k.label)}
        ]
        arrows = Counter(link.target for link in view.links)
        joins = (box for box in view.boxes if box.id in takers and box.shape != "block")
        is_new = not firsts and any(0 < arrows[box.id] < box.operands for box in joins)  # it begins as zeros
        if loop is None or len(takers) < 2 or not (is_new or len({link.source for link in firsts}) == 1):
            continue
        state = Box(
            f"{source} (before)", "layer", loop, "Previous state", family="other", compact=view.compact
        )
        at = next(at for at, box in enumerate(view.boxes) if loop in around[box.id])
        if is_new:
            links = [*view.links, *(k._replace(source=state.id, label="") for k in back)]
        else:
            links = [k._replace(source=state.id, label="") if k in firsts else k for k in view.links]
            links.insert(0, firsts[0]._replace(target=state.id))
        view = view._replace(
            boxes=(*view.boxes[:at], state, *view.boxes[at:]),
            links=tuple(links),
            returns=(*(k for k in view.returns if k not in back), back[0]._replace(target=state.id)),
        )
    return view


def unrolled(inset: View) -> View:
    """Layers that each take all earlier outputs. The first is open, as it was in `inset`, and has nothing to join."""
    frame, *others = inset.frames
    (back,) = inset.returns
    entering = [box for box in inset.boxes if box.is_input]
    join = next(box for box in inset.boxes if box.id == back.target)
    if len(entering) != 1 or join.shape != "layer" or join.family != "shape":
        return inset
    first = Frame(f"{frame.id} first", frame.id, frame.title, "", 1, frame.tooltip)
    inside = [
        box._replace(frame=first.id) if box.frame == frame.id else box
        for box in inset.boxes
        if box not in (*entering, join)
    ]
    sources = [entering[0].id, back.source]
    links = [
        k._replace(source=sources[0]) if k.source == join.id else k
        for k in inset.links
        if k.target != join.id
    ]
    later = [Box(f"{frame.id} layer {n}", "block", frame.id, frame.title, family="weights") for n in (2, 3)]
    later.append(Box(f"{frame.id} rest", "layer", frame.id, "…", family="input"))
    for box in later:
        inside.append(
            Box(f"{box.id} join", "layer", frame.id, join.title, family="shape", compact=inset.compact)
        )
        links += (*(Link(source, inside[-1].id) for source in sources), Link(inside[-1].id, box.id))
        inside.append(box._replace(compact=inset.compact))
        sources.append(box.id)
    return inset._replace(
        boxes=(*entering, *inside),
        frames=(
            frame._replace(title=f"{frame.title} × n", detail="each takes all earlier outputs", loops=False),
            first,
            *(each._replace(parent=first.id) if each.parent == frame.id else each for each in others),
        ),
        links=tuple(links),
        returns=(),
    )
