"""Folds an imported model's blocks that are nearly equal, and the calls of one module."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby, pairwise, takewhile

from modelviz.render.picture.fold.layers import Layers
from modelviz.render.picture.fold.loops import lead_apart
from modelviz.render.picture.fold.parts import SHARED_LAYERS, Part
from modelviz.render.picture.fold.twins import keeps_its_repeats, matched
from modelviz.render.picture.fold.words.names import uncalled
from modelviz.render.picture.fold.words.operations import window_of
from modelviz.render.picture.fold.words.titles import is_container
from modelviz.render.text.styled import span

_MOST_COPIES = 200
"""Each is compared with all before it."""


def with_near_copies_folded(parts: list[Part], layers: Layers, apart: Collection[int]) -> list[Part]:
    """A block joins the run before it, unless it holds a layer that has to stand `apart`."""
    folded: list[Part] = []
    rows = Counter(id for id, _ in groupby(uncalled(part.id) for part in parts))
    for part in parts:
        longer = None
        if folded and _may_join(run := folded[-1], part, apart):
            are_all = (
                rows[uncalled(part.id)] == 1
            )  # or else some of its calls would seem to be another module
            longer = _with_another_call(run, part, layers) if are_all else None
            longer = longer or _with_a_near_copy(run, part, layers)
        if longer:
            folded.pop()
        folded.append(longer or part)
    return folded


def with_shared_layers_folded(parts: list[Part], layers: Layers) -> list[Part]:
    """Layers that run on each of three values or more, as a detector's head does on each level, are drawn once."""
    ids = [uncalled(part.id) for part in parts]
    for start, id in enumerate(ids if len(parts) <= _MOST_COPIES else ()):
        if id != parts[start].id or id not in ids[start + 1 :] or not layers.weighs(parts[start].start):
            continue
        period = ids.index(id, start + 1) - start
        calls = [parts[at : at + period] for at in range(start, len(parts) - period + 1, period)]
        calls = list(takewhile(partial(_is_called_apart, calls[0], layers), calls))
        if len(calls) > 2:
            first, last = calls[0], calls[-1][-1]
            whole = Part(
                f"{first[0].id} … {last.id}", SHARED_LAYERS, first[0].start, last.stop, children=first
            )
            whole.found, whole.is_called_again, whole.copies = True, True, len(calls)
            return [
                *parts[:start],
                whole,
                *with_shared_layers_folded(parts[start + period * len(calls) :], layers),
            ]
    return parts


def _is_called_apart(first: list[Part], layers: Layers, call: list[Part]) -> bool:
    """Whether it is the same modules as the `first` call, and takes nothing from the calls before it."""
    start = first[0].start

    def steps(parts: list[Part]) -> list[tuple[str, str]]:
        nodes = (entry.node for entry in layers.entries[parts[0].start : parts[-1].stop])
        return [(re.sub(r"(@|(?<=[a-z])_)\d+", "", node.id), node.op.describe()) for node in nodes]

    feeds = (source for n in range(call[0].start, call[-1].stop) for source, _ in layers.feeds(n))
    return steps(call) == steps(first) and not any(start <= source < call[0].start for source in feeds)


def _may_join(run: Part, part: Part, apart: Collection[int]) -> bool:
    are_alike = bool(run.children and part.children) and (run.kind, run.label) == (part.kind, part.label)
    return (
        are_alike
        and run.copies < _MOST_COPIES
        and not any(run.start <= number < part.stop for number in apart)
    )


def _with_another_call(run: Part, call: Part, layers: Layers) -> Part | None:
    numbers = range(call.start, call.stop)
    is_again = uncalled(run.id) == uncalled(call.id) != call.id and (run.copies == 1 or run.is_called_again)
    if not is_again or call.copies > 1 or len(numbers) != run.period or not any(map(layers.weighs, numbers)):
        return None
    takes_from_it = any(run.start <= source < run.stop for n in numbers for source, _ in layers.feeds(n))
    if takes_from_it or any(layers.kind(n) != layers.kind(run.start + n - call.start) for n in numbers):
        return None
    if lead_apart(run.ranges[0], numbers, layers):
        return None
    return replace(run, stop=call.stop, copies=run.copies + 1, is_called_again=True)


def _with_a_near_copy(run: Part, part: Part, layers: Layers) -> Part | None:
    """The first block may have one more layer with weights, such as a projection, and other widths and strides."""
    calls = {each.id.partition("@")[2] for each in (run, part)}
    are_numbered = all(re.search(r"\d", uncalled(each.name)) for each in (run, part)) and len(calls) == 1
    are_plain = not any(each.parallel or each.loops or each.opaque or each.stands_for for each in (run, part))
    are_siblings = run.id.rpartition(".")[0] == part.id.rpartition(".")[0]  # unlike the rows of two stages
    if is_container(run.kind) or not (are_numbered and are_plain and are_siblings):
        return None
    is_dense = (run.is_dense or run.copies == 1) and _takes_from_all(run, part, layers)
    if not is_dense and (run.is_dense or not _follows(run, part, layers)):
        return None
    first = run.ranges[0]
    twins = {n: run.twin_of(n) for n in range(first.stop, run.stop)}
    for copy in part.ranges:
        found = matched(copy, first, layers)
        if found is None or _size(copy, layers) != _size(first, layers):
            return None
        if not keeps_its_repeats(run, found, layers):
            return None
        extra = set(first).difference(found.values())
        differ = any(
            window_of(layers.entries[n]).kernel != window_of(layers.entries[twin]).kernel
            for n, twin in found.items()
        )
        if differ or sum(layers.family(n) == "weights" for n in extra) > 1 or 3 * len(extra) > len(first):
            return None
        twins |= found
    lengths = [len(copy) for copy in (*run.ranges, *part.ranges)]
    name = span(re.sub(r"–\d+", "", run.name), re.sub(r"\d+–", "", part.name))
    name = run.name if " … " in name else name
    return replace(
        run, name=name, stop=part.stop, copies=len(lengths), lengths=lengths, twins=twins, is_dense=is_dense
    )


def twins_of_turns(turns: Sequence[range], layers: Layers) -> dict[int, int] | None:
    """For each layer of a loop's later turns, its twin in the first. None unless one drawing is true of them all."""
    first, twins = turns[0], dict[int, int]()
    for turn in turns[1:]:
        found = matched(turn, first, layers) if 3 * len(turn) >= 2 * len(first) else None
        extra = set(first).difference(found.values() if found else ())
        if not found or sum(layers.family(n) == "weights" and bool(layers.feeds(n)) for n in extra) > 1:
            return None
        twins |= found
    exits = [{layers.last_use[n] for n in turn if layers.last_use[n] >= turns[-1].stop} for turn in turns]
    if any(each != exits[0] or not each <= exits[-1] for each in exits[:-1]):
        return None  # as the levels of an encoder have a skip each
    if are_side_by_side(turns, layers):
        return twins
    is_one_size = len({_size(turn, layers) for turn in turns}) == 1
    return twins if is_one_size and _are_fed_alike(turns, twins, layers) else None


def _are_fed_alike(turns: Sequence[range], twins: dict[int, int], layers: Layers) -> bool:
    """Whether each later turn takes what the second does: the same value, or its twin in the turn before."""

    def taken(turn: range) -> set[tuple[int, int]]:
        return {(twins[n], source) for n in turn for source, _ in layers.feeds(n) if source < turn.start}

    second, is_drawn = taken(turns[1]), _entering(turns[0], layers)
    return all(source in is_drawn or source in turns[0] for _, source in second) and all(
        (n, source) in second or (source in before and (n, twins[source]) in second)
        for before, turn in pairwise(turns[1:])
        for n, source in taken(turn)
    )


def are_side_by_side(turns: Sequence[range], layers: Layers) -> bool:
    """Whether no turn takes anything from an earlier one."""
    return all(n < turns[0].start for turn in turns for n in _entering(turn, layers))


def _entering(numbers: range, layers: Layers) -> set[int]:
    return {source for n in numbers for source, _ in layers.feeds(n) if source < numbers.start}


def _takes_from_all(run: Part, part: Part, layers: Layers) -> bool:
    """Whether `part` begins by joining the run's input with the output of each of its copies."""
    every = _entering(run.ranges[0], layers) | {copy[-1] for copy in run.ranges}
    joins = (
        layers.family(part.start) == "shape" and {source for source, _ in layers.feeds(part.start)} == every
    )
    return joins and part.copies == 1 and _entering(part.ranges[0], layers) == every


def _follows(run: Part, part: Part, layers: Layers) -> bool:
    """Whether `part` takes what the run gives, and nothing else that the run's first copy doesn't have."""
    first, last = run.ranges[0], run.ranges[-1]
    taken = _entering(part.ranges[0], layers)
    shared = {n for n in first if not layers.feeds(n)} | _entering(first, layers)
    is_tapped = max(layers.last_use[run.start : run.stop]) >= part.stop
    handed_on = taken - shared
    takes_more = len(taken) > len(_entering(first, layers)) + len(taken & shared & set(first))
    return bool(handed_on) and handed_on <= set(last) and not (is_tapped or takes_more)


def _size(copy: range, layers: Layers) -> Hashable:
    """The size of the images that it gives, or else the whole shape."""
    outputs = layers.entries[copy[-1]].result.outputs
    shape = outputs[0].shape if outputs else None
    return shape[2:] if shape and len(shape) > 3 else shape
