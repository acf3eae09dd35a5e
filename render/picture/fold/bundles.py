"""Makes one part of a long stretch of operations without weights."""

from __future__ import annotations

import re
from collections import Counter
from itertools import groupby

from modelviz.render.picture.fold.layers import OUTPUT, Layers
from modelviz.render.picture.fold.parts import Part
from modelviz.render.picture.fold.stages import MANY_LAYERS

_MANY_OPERATIONS, _FEW_OPERATIONS = 16, 5
_LARGE = 100


def with_operations_bundled(parts: list[Part], layers: Layers) -> list[Part]:
    """A long stretch without weights, such as a detector's arithmetic on boxes, is one part.

    So is a shorter one that only tidies up what a large model gives.
    """
    count = len(layers.entries)
    while count and layers.kind(count - 1) == OUTPUT:
        count -= 1

    def is_plain(part: Part) -> bool:
        if part.children:
            return part.found and part.stands_for == "arithmetic"
        weighs = layers.family(part.start) in ("input", "weights", "attention", "recurrent", "norm", "loss")
        return not (weighs or part.start >= count or layers.entries[part.start].result.params)

    bundled: list[Part] = []
    for plain, members in groupby(parts, is_plain):
        run = list(members)
        is_last = run[-1].stop == count >= _LARGE
        if plain and is_last:
            turn = _ending_a_turn(run, bundled, layers)
            bundled, run = bundled + run[:turn], run[turn:]
        ends_the_model = is_last and len(run) >= _FEW_OPERATIONS
        is_long = len(run) >= _MANY_OPERATIONS and len(parts) >= MANY_LAYERS
        is_long |= sum(bool(part.children) for part in run) >= _FEW_OPERATIONS
        if plain and (is_long or ends_the_model) and len(run) < len(parts):
            taker = layers.entries[layers.last_use[count - 1]].node
            is_a_loss = "loss" in (taker.label or "").lower() or _gives_one_number(run[-1], layers)
            last = "loss_function" if is_a_loss else "post-processing"
            name = last if run[-1].stop == count else _main_function(run, layers)
            kinds = {layers.kind(number) for number in range(run[0].start, run[-1].stop)}
            name = min(kinds) if len(kinds) == 1 else name
            if not name and run[-1] is parts[-1]:  # it ends a block
                group = layers.report.model.groups.get(layers.entries[run[0].start].node.group or "")
                name = last if any(part.children for part in run) or not group else group.kind
            whole = Part(f"{run[0].id} … {run[-1].id}", name, run[0].start, run[-1].stop, children=run)
            whole.found, whole.stands_for = True, "arithmetic"
            run = [whole]
        bundled += run
    return bundled


def _ending_a_turn(run: list[Part], before: list[Part], layers: Layers) -> int:
    """How many of its first parts only finish a loop's last turn, as they did the earlier ones."""
    places = {layers.entries[part.start].node.location for part in before if not part.children} - {None}
    own = (at for at, part in enumerate(run) if layers.entries[part.start].node.location not in places)
    return next(own, 0)


def _main_function(run: list[Part], layers: Layers) -> str:
    """The name of a function that many of these operations are in, if it says anything."""
    if all(layers.family(n) == "input" for n in range(run[0].start)):
        return "pre-processing"
    entries = layers.entries[run[0].start : run[-1].stop]
    functions = Counter(layers.source.function(entry.node.location) for entry in entries)
    named = (each for each, count in functions.most_common() if each and 3 * count > len(entries))
    name = next((each.name for each in named if not re.search("forward|call", each.name)), "")
    helpers = {part.name for part in run if part.children}
    return name.removesuffix("_cpu") or (min(helpers) if len(helpers) == 1 else "")


def _gives_one_number(part: Part, layers: Layers) -> bool:
    return [value.shape for value in layers.entries[part.stop - 1].result.outputs] == [()]
