"""Finds the blocks of a flat model in its layers' names: `conv2_block1_1_bn` is in `conv2_block1`, in `conv2`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, takewhile

from modelviz.graphlib.frontends.keras.read.call_graph import Call

_LEVELS = 2
_FEWEST_LAYERS = 3
_WORD = re.compile(r"[^_/]+")


def blocks_of(calls: Sequence[Call]) -> list[tuple[str, ...]]:
    """For each call, the names of the blocks that hold it, the outermost first.

    A block is an unbroken run of `calls`, so nothing outside it lies on a path through it.
    """
    stems = {stem for call in calls for stem in _stems(call.entry.name)}
    prefixes = [_prefixes(call, stems) for call in calls]
    paths: list[tuple[str, ...]] = [()] * len(calls)
    inputs = sum(call.entry.kind == "InputLayer" for call in calls)
    spans = [range(inputs, len(calls))]
    for level in range(_LEVELS):
        inner = []
        for span in spans:
            for name, run in _runs(calls, prefixes, span, level):
                inner.append(run)
                for position in run if len(run) < len(span) else ():
                    paths[position] += (name,)
        spans = inner
    return paths


def _stems(name: str) -> list[str]:
    """The name up to each word but the last that has a digit in it."""
    words = list(_WORD.finditer(name))[:-1]
    return [name[: word.end()] for word in words if any(map(str.isdigit, word[0]))][:_LEVELS]


def _prefixes(call: Call, stems: set[str]) -> list[str] | None:
    """The blocks that a layer's name speaks for. None if Keras made the name up."""
    name, kind = call.entry.name, call.entry.kind
    made_up = re.sub(r"_\d+$", "", name).replace("_", "") == kind.lower() or kind.endswith("OpLambda")
    if made_up and not call.entry.inner:
        return None
    own = [*_stems(name), *[name] * (name in stems)] or _WORD.findall(name)[:1]
    return [f"{stem}#{call.number + 1}" if call.number else stem for stem in own]


def _runs(
    calls: Sequence[Call], prefixes: Sequence[list[str] | None], span: range, level: int
) -> Iterator[tuple[str, range]]:
    named = [(i, own[level : level + 1]) for i in span if (own := prefixes[i]) is not None]
    runs = [(key, [i for i, _ in run]) for key, run in groupby(named, lambda pair: "".join(pair[1]))]
    counts = Counter(key for key, _ in runs)
    limits = [positions[0] for _, positions in runs[1:]] + [span.stop]
    for (key, positions), limit in zip(runs, limits):
        run = range(positions[0], _end(calls, positions, limit))
        mostly_named = len(positions) > max(1, len(run) / 3)
        if key and counts[key] == 1 and mostly_named and len(run) >= _FEWEST_LAYERS:
            yield _longest(key, [calls[i].entry.name for i in positions]), run


def _end(calls: Sequence[Call], positions: Sequence[int], limit: int) -> int:
    """Unnamed layers after a block belong to it, up to a merge that closes its residual branch."""
    last = calls[positions[-1]].entry.name
    own = {link.layer for link in calls[positions[0]].links}
    for position in range(positions[0], limit):
        sources = {link.layer for link in calls[position].links}
        if position > positions[-1] and len(sources) > 1 and last in sources and sources <= own:
            return position + 1
        own.add(calls[position].entry.name)
    return positions[-1] + 1


def _longest(prefix: str, names: list[str]) -> str:
    """`expanded_conv` in place of `expanded`, if all the names go on so."""
    columns = zip(*(name.split("_")[:-1] for name in names))
    common = "_".join(words[0] for words in takewhile(lambda words: len(set(words)) == 1, columns))
    return common if len(common) > len(prefix) and not any(map(str.isdigit, prefix)) else prefix
