"""What may be wrong with a picture: in its geometry, and in what it says of the model."""

from itertools import combinations

from modelviz.render.picture.fold.outline import Outline
from modelviz.render.picture.layout.piece import Rect
from modelviz.render.picture.view import frames_around


def overlap(a, b):
    return a.left < b.right and b.left < a.right and a.top < b.bottom and b.top < a.bottom


def holds(a, b):
    return a.left <= b.left and a.top <= b.top and b.right <= a.right and b.bottom <= a.bottom


def flaws(view, layout):
    around = frames_around(view)
    boxes = {id: rect for id, rect in layout.boxes.items() if rect.left < rect.right}
    solid = {**boxes, **{("heading", id): rect for id, rect in layout.headings.items()}, **layout.labels}
    for (a, first), (b, second) in combinations(solid.items(), 2):
        if overlap(first, second):
            yield f"{a} overlaps {b}"
    for id, rect in [*solid.items(), *layout.frames.items()]:
        if not holds(Rect(0, 0, layout.width, layout.height), rect):
            yield f"{id} is off the page"
    for frame, outline in layout.frames.items():
        if not holds(outline, layout.headings[frame]):
            yield f"the heading of {frame} sticks out"
        for id, rect in boxes.items():
            if not holds(outline, rect) if frame in around[id] else overlap(outline, rect):
                yield f"{id} is on the wrong side of {frame}"
    for (a, first), (b, second) in combinations(layout.frames.items(), 2):
        if overlap(first, second) and not any(a in path and b in path for path in around.values()):
            yield f"frame {a} overlaps {b}"
    for link, route in layout.routes.items():
        for point, end in (route[0], link.source), (route[-1], link.target):
            if not holds(layout.boxes[end], Rect(*point, *point)):
                yield f"{link} misses {end}"
        if not all(holds(Rect(0, 0, layout.width, layout.height).inset(6), Rect(*p, *p)) for p in route):
            yield f"{link} runs along the border"
        for a, b in zip(route, route[1:]):
            if a[0] != b[0] and a[1] != b[1]:
                yield f"{link} runs aslant"
            segment = Rect(*map(min, a, b), *map(max, a, b))
            yield from (
                f"{link} crosses {id}" for id, rect in solid.items() if overlap(segment, rect.inset(0.5))
            )


def lies(view, report, options):
    """Links that the model lacks, and edges that the picture lacks. A copy counts as its twin in the first."""

    outline = Outline(report, options)

    def twins(ids):
        return {outline.layers.entries[outline.shown_for(outline.layers.numbers[id])].node.id for id in ids}

    boxes = {box.id: box for box in view.boxes}

    def feeding(id):
        for link in view.links:
            if link.target == id:
                yield from feeding(link.source) if boxes[link.source].shape == "fork" else [link.source]

    for box in view.boxes:
        taken = twins(edge.source for id in box.nodes for edge in report.nodes[id].edges)
        drawn = {source: twins(boxes[source].nodes) for source in feeding(box.id)} if box.nodes else {}
        yield from (f"{source} doesn't feed {box.id}" for source, ids in drawn.items() if not ids & taken)
        yield from (
            f"no link brings {id} to {box.id}" for id in taken.difference(twins(box.nodes), *drawn.values())
        )
        if box.shape == "sign" and len(list(feeding(box.id))) != len(report.nodes[box.id].edges):
            yield f"{box.id} lacks an arrow"
