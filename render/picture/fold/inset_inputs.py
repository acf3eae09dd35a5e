"""Gives each value that enters an inset a box and a name."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from modelviz.graphlib.base.wording import shared_start
from modelviz.render.picture.fold.links import PART, TO_EVERY_BLOCK, UNNAMED
from modelviz.render.picture.fold.words.names import as_argument, as_variable, uncapitalised
from modelviz.render.picture.fold.words.vocabulary import PROJECTIONS
from modelviz.render.picture.view import Box, Link, View

_MOST_INPUTS = 6
"""More values than this enter an inset as one box."""

_VAGUE = "Input|Level \\d|.*(?<!coder) output"


def entering_boxes(
    view: View, inside: set[str], frame: str, is_repeated: bool, is_called_again: bool
) -> tuple[list[Box], tuple[Link, ...]]:
    """The boxes for what enters, the main input first, and all the links."""
    links = [link for link in view.links if link.target in inside]
    given = {(link.target, link.shape) for link in links if link.source not in inside}
    carried = (k for k in view.returns if k.target in inside and k.source not in inside)
    titles = {box.id: box.title for box in view.boxes}
    links += (
        k._replace(label=f"{titles[k.source]}, last step")
        for k in carried
        if (k.target, k.shape) not in given
    )
    values = _ranked(
        list({(k.source, k.label): k for k in links if k.source not in inside}.values()), view, inside
    )
    if is_called_again and len({link.target for link in values}) == 1:
        names = ["Input"]
    else:
        names = ["Inputs"] if len(values) > _MOST_INPUTS else _names(values, view, is_repeated)
    keys = [(name, value.source, value.shape) for name, value in zip(names, values)]
    places = [keys.index(key) if keys.count(key) > 2 else at for at, key in enumerate(keys)]
    drawn = {at: names[at] for at in places}
    counts = Counter(drawn.values())
    boxes = [
        Box(
            f"{frame} {at}", "layer", frame, name, family="input", is_input=True, compact=view.compact
        )._replace(aside="×".join(values[at].shape[1:]) * (counts[name] > 1))
        for at, name in drawn.items()
    ]
    ids = {(k.source, k.label): f"{frame} {places[min(at, len(places) - 1)]}" for at, k in enumerate(values)}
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
    return boxes, tuple({link[:3]: link._replace(argument=None) for link in links}.values())


def _ranked(values: list[Link], view: View, inside: set[str]) -> list[Link]:
    """The main input is the block's first parameter, or else has the shape of its result. A skip is neither."""
    results = [link.shape for link in view.links if link.source in inside and link.target not in inside]
    computed = {link.target for link in view.links}
    ranked = sorted(values, key=lambda k: (k.shape not in results, -len(k.shape), k.source not in computed))
    ranked.sort(key=lambda link: not link.argument or link.argument[0] > 0)
    is_second = len(ranked) == 2 and ranked[1].argument and as_argument(ranked[1].argument[1])
    return (
        ranked[::-1]
        if len(ranked) == 2 and not is_second and _is_a_skip(ranked[0], ranked[1].source, view)
        else ranked
    )


def _names(values: Sequence[Link], view: View, is_repeated: bool) -> list[str]:
    """By where each comes from, unless the block has a clearer word for it."""
    inputs = {box.id for box in view.boxes if box.is_input}
    names = [_name_of(value, view) for value in values]
    variables = [k.label.partition(" ")[2] * k.label.startswith(UNNAMED) for k in values]
    names = [own if own and names.count(name) > 1 else name for name, own in zip(names, variables)]
    is_first = bool(values and values[0].argument and re.fullmatch(_VAGUE, names[0]))
    if len(values) == 1 or is_first or (values and is_repeated and values[0].source not in inputs):
        names[0] = "Input"
        if len(values) == 2 and _is_a_skip(values[1], values[0].source, view):
            names[1] = "Skip connection"
        elif names[1:] == ["Input"] and len(values[1].shape) == 2 < len(values[0].shape):
            names[1] = "Conditioning"
    own = [as_argument(value.argument[1]) if value.argument else "" for value in values]
    for at, value in enumerate(values):
        is_vague = re.fullmatch(_VAGUE, names[at]) or (is_repeated and len(names[at]) < 3)
        if own[at] and is_vague and (at or all(own)) and len(values) > 1:
            names[at] = own[at]
        elif at and (names[at] == "Input" or names[at].endswith("block output")):
            names[at] = _stream_of(value.source, values[0].source, view) or names[at]
    parameters = [value.argument[1] if value.argument else "" for value in values]
    if len(set(parameters) - {""}) == len(values):
        twice = {
            name for name, count in Counter(names).items() if count == 2 or (count > 2 and name == "Input")
        }
        names = [as_variable(own) if name in twice else name for name, own in zip(names, parameters)]
    places = {box.id: at for at, box in enumerate(view.boxes)}
    for name in {name for name in names if name.endswith(" output") and names.count(name) > 2}:
        alike = [at for at, each in enumerate(names) if each == name]
        for number, at in enumerate(sorted(alike, key=lambda at: places[values[at].source]), 1):
            names[at] = f"Level {number}" if len(values[at].shape) > 2 else name
    return names


def _stream_of(id: str, main: str, view: View) -> str:
    """The input that this box comes from, if `main` comes only from others."""
    own, theirs = _before(id, view), _before(main, view) | {main}
    sources = [box for box in view.boxes if box.id in own and box.is_input]
    inputs = [box.title for box in sources] * theirs.isdisjoint(box.id for box in sources)
    common = inputs[0] if len(inputs) == 1 else shared_start(inputs).rpartition(" ")[0] if inputs else ""
    return f"From {uncapitalised(common)}" * bool(common)


def _before(id: str, view: View) -> set[str]:
    """All the boxes that lead to it."""
    seen, sources = set[str](), {id}
    while sources := {link.source for link in view.links if link.target in sources} - seen:
        seen |= sources
    return seen


def _is_a_skip(link: Link, main: str, view: View) -> bool:
    """Whether a layer's output is joined as it is to a block's path, whose input `main` was computed from it."""
    boxes = {box.id: box for box in view.boxes}
    are_images = len(link.shape) > 3 and any(len(k.shape) > 3 for k in view.links if k.source == main)
    is_joined = boxes[link.target].family == "shape" or are_images
    if link.label or boxes[link.source].is_input or not is_joined:
        return False
    return link.source in _before(main, view)


def _name_of(link: Link, view: View) -> str:
    """What a value is called: by its label, by where it comes from, or by the label of what that took."""
    source = next(box for box in view.boxes if box.id == link.source)
    before = [each for each in view.links if each.target == source.id]
    title = re.sub(r" \(?× .*", "", source.title)
    label = link.label * (
        not link.label.startswith(UNNAMED)
        and not re.search(rf"×|^(output |{PART})?\d+$|^{TO_EVERY_BLOCK}$", link.label)
    )  # a shape is no name
    if not label and before and re.search(" conv|^Linear|^MLP", title):  # it would pass for one more layer
        taken = next(box for box in view.boxes if box.id == before[0].source)
        if (role := source.aside.partition(" · ")[0]) in PROJECTIONS.values():
            return role.capitalize()
        return taken.title if taken.is_input else "Input"
    if label or not before or source.family in ("input", "weights") and source.shape == "layer":
        return as_variable(label) or title
    if source.shape == "block" or len(source.nodes) > 1:
        whole = re.sub(r"(?<=coder) (layer|block)$", "", title) if title != source.title else title
        return f"{whole} output"
    return as_variable(before[0].label) if len(before) == 1 and before[0].label else "Input"
