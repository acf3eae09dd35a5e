"""Finishes a view's links: the trail of each fault, and a fork where a value enters a frame."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Sequence

from modelviz.render.picture.view import Box, Link, View, frames_around

_MOST_TRAILS = 100

TO_EVERY_BLOCK = "to every block"
PART = "part "
"""Begins the label of a split's part that has no name."""

UNNAMED = "#"
"""Begins the label of a value that has no name. A number follows, and then perhaps its variable."""


def with_faults_traced(view: View, blame: Sequence[tuple[str, str]]) -> View:
    """Marks the shortest way from each cause to the box with its error."""
    if not blame:
        return view
    into: dict[str, list[Link]] = {}
    for link in view.links:
        into.setdefault(link.target, []).append(link)
    marked = set()
    for cause, faulty in blame[:_MOST_TRAILS]:
        onward: dict[str, Link] = {}
        pending = deque([faulty])
        while pending and cause not in onward:
            for link in into.get(pending.popleft(), ()):
                if onward.setdefault(link.source, link) is link:
                    pending.append(link.source)
        while cause in onward:
            marked.add(onward[cause])
            cause = onward[cause].target
    return view._replace(links=tuple(link._replace(faulty=link in marked) for link in view.links))


def with_bundles_counted(view: View) -> View:
    """A concatenation that takes more values than it has arrows says how many, as when a closed block gives several."""
    arrows = Counter(link.target for link in (*view.links, *view.returns))

    def counted(box: Box) -> Box:
        is_a_join = box.family == "shape" and box.title.lower() in ("cat", "concat", "stack")
        if not (is_a_join and 0 < arrows[box.id] < box.operands > 2) or box.aside.startswith("of "):
            return box
        said = f"of {box.operands:,} tensors"
        if box.compact:
            return box._replace(aside=" · ".join(filter(None, [said, box.aside])))
        return box._replace(details=(*box.details, said))

    return view._replace(boxes=tuple(map(counted, view.boxes)))


def with_forks(view: View) -> View:
    """A value that several boxes of a frame use enters it once, so that a residual edge starts inside."""
    if not view.frames:
        return view
    around = frames_around(view)
    users: dict[tuple[str, str, str], list[int]] = {}
    for index, link in enumerate(view.links):
        for frame in around[link.target]:
            if frame not in around[link.source]:
                users.setdefault((frame, link.source, link.label), []).append(index)
    links = list(view.links)
    forks: dict[str, list[Box]] = {}
    ids = {*around, *(frame.id for frame in view.frames)}
    for (frame, _, _), indices in users.items():  # outer frames come first
        paths = [around[links[index].target] for index in indices]
        level = paths[0].index(frame) + 1
        inner = {path[level] if len(path) > level else index for index, path in zip(indices, paths)}
        if len(inner) > 1:
            id = f"{frame}/fork {len(ids)}"
            while id in ids:
                id += "'"
            ids.add(id)
            forks.setdefault(frame, []).append(Box(id, "fork", frame))
            faulty, warned = any(links[i].faulty for i in indices), any(links[i].warned for i in indices)
            links.append(links[indices[0]]._replace(target=id, faulty=faulty, warned=warned))
            for index in indices:
                links[index] = links[index]._replace(source=id, label="")
    boxes = []
    for box in view.boxes:
        boxes += [*(fork for frame in around[box.id] for fork in forks.pop(frame, ())), box]
    order = {box.id: index for index, box in enumerate(boxes)}
    links.sort(key=lambda link: order[link.target])
    return view._replace(boxes=tuple(boxes), links=tuple(links))
