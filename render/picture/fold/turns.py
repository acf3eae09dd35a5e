"""Cuts a block's parts where a `for` loop in its source begins a turn."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple, TypeAlias

from modelviz.graphlib.base.diagnostics import Location
from modelviz.render.picture.fold.layers import Layers
from modelviz.render.picture.fold.parts import Part
from modelviz.render.picture.fold.words.names import is_telling

_Step: TypeAlias = tuple[ast.For, int]
"""A loop, and the number of a statement in its body."""


class Loop(NamedTuple):
    statement: ast.For
    turns: list[list[Part]]


def loops_in(parts: Sequence[Part], layers: Layers, depth: int = 0) -> Iterator[Loop]:
    """The outermost ones that took several turns."""
    places = [place_of(part, layers) for part in parts]
    steps = [next(iter(layers.source.loops(place)[depth:]), None) for place in places]
    steps = _with_helpers(steps, places, layers)
    for loop, members in groupby(zip(parts, places, steps), lambda each: each[2] and each[2][0]):
        turns: list[list[Part]] = []
        first, last, before = None, None, 0
        for part, place, step in members if loop else ():
            assert step
            is_again = place == first and (place != last or bool(part.level) or layers.weighs(part.start))
            if not turns or step[1] < before or (is_again and not isinstance(step[0].body[before], ast.For)):
                turns.append([])
                first = place
            turns[-1].append(part)
            last, before = place, step[1]
        if loop:
            yield from [Loop(loop, turns)] if len(turns) > 1 else loops_in(turns[0], layers, depth + 1)


def place_of(part: Part, layers: Layers) -> Location | None:
    """Where the block around it calls it. A weight has no place of its own."""
    number = layers.last_use[part.start] if layers.kind(part.start) == "parameter" else part.start
    node = layers.entries[number].node
    group = layers.path(node.group)[part.level - 1 : part.level] if part.level else ()
    return layers.report.model.groups[group[0]].location if group else node.location


def _with_helpers(
    steps: list[_Step | None], places: Sequence[Location | None], layers: Layers
) -> list[_Step | None]:
    """What a plain function does is a step of the loop that calls it."""
    callers: dict[str, _Step] = {}
    for loop in dict.fromkeys(step[0] for step in steps if step):
        for at, statement in enumerate(loop.body):
            called = (each.func for each in ast.walk(statement) if isinstance(each, ast.Call))
            callers.update((ast.unparse(each).removeprefix("self."), (loop, at)) for each in called)
    functions = (layers.source.function(place) if callers else None for place in places)
    return [step or callers.get(getattr(function, "name", "")) for step, function in zip(steps, functions)]


def turn_name(loop: ast.For | ast.comprehension) -> str:
    """What the source calls one turn, if it says.

    >>> heads = "hop in range(n)", "k in range(self.n_flows)", "i in range(len(self.convs))", "block in self.blocks"
    >>> [turn_name(ast.parse(f"for {head}: pass").body[0]) for head in heads]
    ['hop', 'flow', '', '']
    """
    if not ast.unparse(loop.iter).startswith(("range(", "reversed(range(")):
        return ""
    counter = re.sub("(^|_)(i|id|idx|ind|index|num)($|_)", "", ast.unparse(loop.target))
    count = re.search(r"\b(?:n|num|max)_([a-z_]{3,}?)(?<!s)s\)+$", ast.unparse(loop.iter))
    return next((name for name in (counter, count[1] if count else "") if is_telling(name)), "")
