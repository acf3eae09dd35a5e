"""Takes out of a figure the boxes and edges that a paper would merge with their neighbours."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from math import prod

from modelviz.render.picture.fold.layers import SCALES, Feed
from modelviz.render.picture.fold.tags import buses_of
from modelviz.render.picture.fold.words.differences import NOT_IN_THE_LAST
from modelviz.render.picture.fold.words.names import beyond
from modelviz.render.picture.fold.words.wording import shortened
from modelviz.render.picture.view import Box, Link, View, frames_around

ADD_AND_NORM = "Add and norm"
"""The operation of a box that stands for both."""

_FOR_EACH_LEVEL = "one for each level"
_MOST_TERMS = 3
"""A sign has room for an arrow from above and one from each side."""


def simplified(view: View, is_whole: bool) -> View:
    """Unless it `is_whole`, an inset will be cut out of it, which names each value that it takes."""
    steps = (
        _without_empty_joins,
        _with_collections_counted,
        _with_joins_merged,
        _without_rotary_tables,
        _with_inputs_paired,
        _with_heads_of_levels_stacked,
        _with_equal_branches_stacked,
        _with_heads_named,
        _with_exits_after_activations,
        _with_few_dashes,
    )
    for step in steps:
        view = step(view)
    return _with_conditioning_bundled(view) if is_whole else view


def without_passed_on(
    edges: Collection[tuple[Feed, int]], members: Sequence[Sequence[int]]
) -> list[tuple[Feed, int]]:
    """A block that collects its results for a later one, as a level of a U does, hands on its input with them.

    Each edge leads to a box, given by its place in `members`, which lists the layers of each box.
    """
    box_of = {number: box for box, numbers in enumerate(members) for number in numbers}
    collecting = {(box_of[n], taker) for (n, _), taker in edges if n != members[box_of[n]][-1]}
    takers: dict[Feed, list[int]] = {}
    for feed, taker in edges:
        takers.setdefault(feed, []).append(taker)
    return [
        (feed, taker)
        for feed, taker in edges
        if len(takers[feed]) != 2
        or len(members[taker]) == 1
        or taker == min(takers[feed]) + 1
        or (min(takers[feed]), taker) not in collecting
    ]


def shortened_inset(view: View) -> View:
    """For one that is short of room. A frame inside it stays only if it has more to say than a name."""
    inset, *frames = view.frames
    plain = {f.id for f in frames if f.parent == inset.id and f.copies == 1 and not (f.detail or f.loops)}
    plain -= {f.parent for f in frames} | {f.id for f in frames if "attention" in f.title.lower()}
    view = view._replace(
        frames=tuple(frame for frame in view.frames if frame.id not in plain),
        boxes=tuple(box._replace(frame=inset.id) if box.frame in plain else box for box in view.boxes),
    )
    return with_norms_as_notes(with_sums_and_norms_merged(view))


def with_sums_and_norms_merged(view: View) -> View:
    """A residual sum and the norm after it are one box, as papers often have it."""
    boxes, sources = {box.id: box for box in view.boxes}, {link.target: link.source for link in view.links}
    takers, gone = Counter(link.source for link in view.links), set[str]()
    for box, targets in _with_one_input(view):
        total = boxes[sources[box.id]]
        is_a_sum = (total.shape, total.operation, total.aside, total.frame) == ("sign", "Add", "", box.frame)
        if is_a_sum and box.family == "norm" and takers[total.id] == 1 and len(targets) != 1:
            boxes[total.id] = box._replace(
                id=total.id, title=f"Add, {box.title}", nodes=total.nodes + box.nodes, operation=ADD_AND_NORM
            )
            gone.add(box.id)
    return _bypassed(view._replace(boxes=tuple(boxes.values())), gone)


def with_blocks_only_named(view: View) -> View:
    """For an inset that is too wide. Its closed blocks don't list their layers."""
    boxes = (
        box._replace(aside=" · ".join(w for w in box.aside.split(" · ") if ", " not in w))
        if box.shape == "block"
        else box
        for box in view.boxes
    )
    return view._replace(boxes=tuple(boxes))


def with_norms_as_notes(view: View) -> View:
    """Where room is short, a norm, an activation or a scale is a note on its neighbour."""
    return _with_trailing_norms_merged(_with_leading_norms_merged(view))


def _with_trailing_norms_merged(view: View) -> View:
    boxes, gone = {box.id: box for box in view.boxes}, set[str]()
    sources, takers = {k.target: k.source for k in view.links}, Counter(k.source for k in view.links)
    for box, targets in _with_one_input(view):
        giver = boxes[sources[box.id]]
        trails = (box.family in ("norm", "activation") and box.shape == "layer") or box.title in SCALES
        is_its_own = takers[giver.id] == 1 and giver.frame == box.frame and giver.shape != "sign"
        if (
            trails
            and targets
            and is_its_own
            and giver.family in ("weights", "attention", "recurrent")
            and not box.aside
        ):
            said = ", ".join(map(shortened, box.title.split(", ")))
            aside = " · ".join(filter(None, [giver.aside, f"then {said}"]))
            boxes[giver.id] = giver._replace(aside=aside, nodes=giver.nodes + box.nodes)
            gone.add(box.id)
    return _bypassed(view._replace(boxes=tuple(boxes.values())), gone)


def _with_leading_norms_merged(view: View) -> View:
    boxes, gone = {box.id: box for box in view.boxes}, set[str]()
    for box, (target, *others) in (each for each in _with_one_input(view) if each[1]):
        taker = boxes[target]
        leads = box.family in ("norm", "activation") and taker.family in ("weights", "attention")
        if leads and taker.frame == box.frame and taker.copies == 1 and not (others or box.aside):
            said = ", ".join(map(shortened, box.title.split(", ")))
            words = taker.aside.split(" · ")
            when = "before and after" if said in words else "first"
            aside = " · ".join(
                [f"{said} {when}", *(word for word in words if word not in ("", said, f"{said} first"))]
            )
            boxes[target] = taker._replace(aside=aside, nodes=box.nodes + taker.nodes)
            gone.add(box.id)
    return _bypassed(view._replace(boxes=tuple(boxes.values())), gone)


def _with_one_input(view: View) -> Iterator[tuple[Box, list[str]]]:
    """The plain boxes that one link enters and no arrow back meets, each with the boxes that it feeds."""
    entering, targets = Counter(link.target for link in view.links), dict[str, list[str]]()
    for link in view.links:
        targets.setdefault(link.source, []).append(link.target)
    looped = {id for link in view.returns for id in link[:2]}
    for box in view.boxes:
        if entering[box.id] == 1 and box.id not in looped and _is_plain(box):
            yield box, targets.get(box.id, [])


def _bypassed(view: View, gone: Collection[str]) -> View:
    """Without these boxes. The one link into each goes on to what that fed."""
    into = {link.target: link for link in view.links if link.target in gone}

    def joined(link: Link) -> Link:
        while link.source in gone:
            link = into[link.source]._replace(target=link.target)
        return link

    links = (joined(link) for link in view.links if link.target not in gone)
    return view._replace(boxes=tuple(box for box in view.boxes if box.id not in gone), links=tuple(links))


def _with_conditioning_bundled(view: View) -> View:
    """Two values that each feed most blocks would be a tangle, so they meet in a box and run on as one line."""
    buses = buses_of(view)
    targets = dict.fromkeys(link.target for links in buses.values() for link in links)
    if len(buses) < 2 or any(2 * len(links) < len(targets) for links in buses.values()):
        return view
    bundle = Box(" and ".join(buses), "layer", None, "Conditioning", family="input", compact=True)
    last = max(at for at, box in enumerate(view.boxes) if box.id in buses)
    if any(box.id in targets for box in view.boxes[: last + 1]):
        return view
    boxes = [box._replace(narrow=True) if box.id in buses else box for box in view.boxes]
    links = [link for link in view.links if link.source not in buses]
    links += (each[0]._replace(target=bundle.id) for each in buses.values())
    links += (Link(bundle.id, target) for target in targets)
    return view._replace(boxes=(*boxes[: last + 1], bundle, *boxes[last + 1 :]), links=tuple(links))


def _without_empty_joins(view: View) -> View:
    """`total = 0` and then `total += x` is drawn from the first turn with a sum to add to. So is a list of one."""
    lone = (box for box, _ in _with_one_input(view) if box.shape == "layer" and not box.aside)
    gone = {box.id for box in lone if box.operation in ("Add", "Concat") and box.operands == 1}
    return _bypassed(view, gone)


def _with_collections_counted(view: View) -> View:
    """A join with one arrow says that it takes what each copy of a repeat gives."""
    boxes, frames = {box.id: box for box in view.boxes}, {frame.id: frame for frame in view.frames}
    around, sources = frames_around(view), {link.target: boxes[link.source] for link in view.links}
    for box, _ in _with_one_input(view):
        left = (frames[id].copies for id in around[sources[box.id].id] if id not in around[box.id])
        collects = box.operation in ("Concat", "Stack") or (box.family, box.shape) == ("other", "layer")
        if collects and prod(left) * sources[box.id].copies == box.operands > 1:
            said = "of both" if box.operands == 2 else f"of all {box.operands:,}"
            boxes[box.id] = box._replace(aside=" · ".join(filter(None, [said, box.aside])))
    return view._replace(boxes=tuple(boxes.values()))


def _with_equal_branches_stacked(view: View) -> View:
    """Three or more layers or heads with the same words, between the same boxes, are one stack."""
    ends: dict[str, set[tuple[str, ...]]] = {box.id: set() for box in view.boxes}
    for link in (*view.links, *view.returns):
        ends[link.source].add(("to", link.target))
        ends[link.target].add(("from", link.source, re.sub(r"(?<=^level) \d+$", "", link.label)))
    alike: dict[Hashable, list[Box]] = {}
    for box in view.boxes:
        is_a_layer = box.shape == "layer" or box.title.endswith(" head")
        if is_a_layer and box.family == "weights" and box.copies == 1 and _is_plain(box):
            alike.setdefault((box.frame, box.title, box.aside, frozenset(ends[box.id])), []).append(box)
    for row in (each for each in alike.values() if len(each) > 2):
        are_levels = any(end[2:] == ("level",) for end in ends[row[0].id])
        view = _stacked(view, [row], _FOR_EACH_LEVEL if are_levels else None)
    return view


def _with_heads_of_levels_stacked(view: View) -> View:
    """Where each level has the same few heads, each kind of head is one stack. So are the levels' own blocks then."""
    for are_heads in True, False:
        sources: dict[str, set[str]] = {box.id: set() for box in view.boxes}
        targets: dict[str, set[str]] = {box.id: set() for box in view.boxes}
        for link in (*view.links, *view.returns):
            sources[link.target].add(link.source)
            targets[link.source].add(link.target)
        alike: dict[Hashable, list[Box]] = {}
        for box in view.boxes:
            if box.family == "weights" and box.copies == len(sources[box.id]) == 1 and _is_plain(box):
                key = box.frame, box.title, re.sub(r"\d+", "", box.id), frozenset(targets[box.id])
                alike.setdefault(key, []).append(box)
        rows = {
            key: frozenset(min(sources[box.id]) for box in each)
            for key, each in alike.items()
            if len(each) > 2
        }
        counts, before = Counter(rows.values()), len(view.boxes)
        sides = {link.target: link.shape[2:] for link in view.links}
        chosen = [
            alike[key]
            for key, fed in rows.items()
            if (counts[fed] > 1 < len(fed) if are_heads else len(fed) == 1)
            if not are_heads or len({sides.get(box.id) for box in alike[key]}) == len(alike[key])
        ]
        view = _stacked(view, chosen, _FOR_EACH_LEVEL)
        if len(view.boxes) == before:
            break
    return view


def _stacked(view: View, rows: Sequence[Sequence[Box]], aside: str | None = None) -> View:
    """Each row of boxes is one, which stands where the last did and has the links of all."""
    boxes, into = {box.id: box for box in view.boxes}, dict[str, str]()
    for *rest, last in rows:
        nodes = tuple(node for box in (*rest, last) for node in box.nodes)
        into.update((boxes.pop(box.id).id, last.id) for box in rest)
        title, count = f"{last.title} × {len(rest) + 1:,}", len(rest) + 1
        boxes[last.id] = last._replace(title=title, shape="block", stacked=True, nodes=nodes, copies=count)
        boxes[last.id] = boxes[last.id]._replace(aside=aside or last.aside)

    def moved(links: Sequence[Link]) -> tuple[Link, ...]:
        stacks = set(into.values())
        ends = (
            k._replace(source=into.get(k.source, k.source), target=into.get(k.target, k.target))
            for k in links
        )
        return tuple(
            {
                k[:3]: k for k in (k._replace(label="") if aside and k.target in stacks else k for k in ends)
            }.values()
        )

    return (
        view._replace(boxes=tuple(boxes.values()), links=moved(view.links), returns=moved(view.returns))
        if rows
        else view
    )


def _with_heads_named(view: View) -> View:
    """Two or three paths from one value that have the same titles end in boxes that say what each gives."""
    boxes, entering = {box.id: box for box in view.boxes}, Counter(link.target for link in view.links)
    targets: dict[str, list[str]] = {id: [] for id in boxes}
    for link in view.links:
        targets[link.source].append(link.target)

    def is_a_layer(id: str) -> bool:
        return entering[id] == 1 and boxes[id].family == "weights"

    for firsts in targets.values():
        alike: dict[tuple[str, ...], list[str]] = {}
        for path in ([id] for id in filter(is_a_layer, firsts)):
            while len(onward := targets[path[-1]]) == 1 and is_a_layer(onward[0]):
                path += onward
            alike.setdefault(tuple(boxes[id].title for id in path), []).append(path[-1])
        for ends in ([boxes[id] for id in ids] for ids in alike.values() if 1 < len(ids) <= _MOST_TERMS):
            said = {re.sub(r"[\d×]+", "", box.aside) for box in ends}
            is_silent = len(said) == 1 and not any(boxes[id].output for box in ends for id in targets[box.id])
            names = {
                b.variable for b in ends if len(b.variable) == 1 or beyond(b.variable, f"{b.title} {b.aside}")
            }
            if is_silent and len(names - {"x", "h", "y", "out"}) == len(ends):
                boxes.update(
                    (b.id, b._replace(aside=" · ".join(filter(None, [b.variable, b.aside])))) for b in ends
                )
    return view._replace(boxes=tuple(boxes.values()))


def _with_exits_after_activations(view: View) -> View:
    """A repeat's line leaves from its end, although the last copy lacks the activation there."""
    around, sources = frames_around(view), {k.target: k.source for k in view.links}
    ends = {
        sources[box.id]: box
        for box, targets in _with_one_input(view)
        if not targets and box.family == "activation" and NOT_IN_THE_LAST in box.aside
    }
    links = (
        k._replace(source=ends[k.source].id)
        if k.source in ends and ends[k.source].frame not in (None, *around[k.target])
        else k
        for k in view.links
    )
    return view._replace(links=tuple(links))


def _with_few_dashes(view: View) -> View:
    """A figure has no key to say that a dashed line carries no gradient, so only a box that says so gives one."""
    stops = {box.id for box in view.boxes if box.operation == "Stop gradient"}
    return view._replace(
        links=tuple(k if k.source in stops else k._replace(gradient=True) for k in view.links)
    )


def _with_joins_merged(view: View) -> View:
    """`(a + b) + c` is one sum, and a concatenation of a concatenation is one."""
    boxes, links = {box.id: box for box in view.boxes}, list(view.links)
    takers = Counter(link.source for link in (*links, *view.returns))
    looped = {link.target for link in view.returns}
    for link in view.links:
        first, second = boxes.get(link.source), boxes.get(link.target)
        if not (first and second and takers[first.id] == 1 and first.id not in looped):
            continue
        terms = [each for each in links if each.target in link[:2] and each[:2] != link[:2]]
        is_a_sum = first.shape == "sign" and first.operation == "Add"
        is_a_sum = is_a_sum and len(terms) == len({each[0] for each in terms}) <= _MOST_TERMS
        if (is_a_sum or first.operation == "Concat") and _are_one_step(first, second):
            links = [
                k._replace(target=second.id) if k.target == first.id else k
                for k in links
                if k[:2] != link[:2]
            ]
            aside = "" if is_a_sum else second.aside
            boxes[second.id] = second._replace(
                nodes=first.nodes + second.nodes, aside=aside, operands=first.operands + second.operands - 1
            )
            del boxes[first.id]
    return view._replace(boxes=tuple(boxes.values()), links=tuple(links))


def _are_one_step(first: Box, second: Box) -> bool:
    """Of a sum that only some blocks have, the box that it takes says so too."""
    are_alike = (first.shape, first.frame, first.operation) == (second.shape, second.frame, second.operation)
    is_unnamed = first.shape != "sign" or all(box.varies or not box.aside for box in (first, second))
    return are_alike and is_unnamed and _is_plain(first) and _is_plain(second)


def _is_plain(box: Box) -> bool:
    return not (box.messages or box.cause or box.output or box.unchecked)


def _without_rotary_tables(view: View) -> View:
    """The attention that takes them says so."""
    boxes = {box.id: box for box in view.boxes}
    fed = {link.target for link in view.links}
    tables = {
        box.id
        for box in view.boxes
        if box.operation == "Rotary embedding" and box.id not in fed and _is_plain(box)
    }
    links = [link for link in view.links if link.source in tables]
    if not links or any(boxes[link.target].family != "attention" or link.faulty for link in links):
        return view
    for box in (boxes[link.target] for link in links):
        if "RoPE" not in box.aside:
            boxes[box.id] = box._replace(aside=" · ".join(filter(None, [box.aside, "RoPE"])))
    return view._replace(
        boxes=tuple(box for box in boxes.values() if box.id not in tables),
        links=tuple(link for link in view.links if link.source not in tables),
    )


def _with_inputs_paired(view: View) -> View:
    """Two inputs that feed the same blocks would have to cross, so they share a box."""
    boxes = {box.id: box for box in view.boxes}
    out_of: dict[str, list[Link]] = {box.id: [] for box in view.boxes if box.is_input and _is_plain(box)}
    for link in view.links:
        out_of.get(link.source, []).append(link)
    alike: dict[frozenset[str], list[Box]] = {}
    for source, links in out_of.items():
        is_of_a_tuple = links and re.search(r"\.\d+$", boxes[source].title)
        if is_of_a_tuple or (len(links) > 1 and all(boxes[link.target].shape == "block" for link in links)):
            alike.setdefault(frozenset(link.target for link in links), []).append(boxes[source])
    for first, second in (pair for pair in alike.values() if len(pair) == 2):
        stem, other = (re.sub(r"\.\d+$", "", box.title) for box in (first, second))
        both = f"{first.title}, {second.title[:1].lower()}{second.title[1:]}"
        boxes[first.id] = first._replace(
            title=f"{stem} × 2" if stem == other else both,
            aside=", ".join(dict.fromkeys([first.aside, second.aside])),
            nodes=first.nodes + second.nodes,
            tooltip=f"{first.tooltip}\n{second.tooltip}",
        )
        del boxes[second.id]
    return view._replace(boxes=tuple(boxes.values()), links=tuple(k for k in view.links if k.source in boxes))
