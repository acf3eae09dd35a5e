"""The tree that folding works on."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

from modelviz.graphlib.op import Family


@dataclass(eq=False, slots=True)
class Part:
    """The layers numbered from `start` up to `stop`: one layer, a block, or copies of either.

    Of several copies, `children` holds only the first.
    """

    id: str
    name: str
    start: int
    stop: int
    kind: str = ""
    children: list[Part] = field(default_factory=list)
    copies: int = 1
    parallel: bool = False
    """The copies stand side by side instead of feeding each other."""
    opaque: bool = False
    stands_for: Family | None = None
    """One layer, such as a norm, that an exporter has spelt out. It opens only on request."""
    found: bool = False
    """The model has no such block: it was recognised in a long list of layers."""

    @property
    def period(self) -> int:
        """The number of layers in one copy."""
        return (self.stop - self.start) // self.copies

    def walk(self) -> Iterator[Part]:
        """Itself and all that it holds, in order."""
        pending = [self]
        while pending:
            yield (part := pending.pop())
            pending += reversed(part.children)


def joined(parts: Sequence[Part], by_ends: bool = False) -> Part:
    """A block made of neighbours, named after what their names have in common, or else after its ends."""
    first, last = parts[0], parts[-1]
    if len(parts) == 1:
        return first
    stem = "" if by_ends else shared_stem([part.name for part in parts])
    name = stem or _from_to(first.name, last.name)
    return Part(f"{first.id} … {last.id}", name, first.start, last.stop, children=list(parts), found=True)


def repeated(copy: Part, copies: int, name: str) -> Part:
    stop = copy.start + (copy.stop - copy.start) * copies
    if copy.copies > 1:
        return Part(copy.id, name, copy.start, stop, children=[copy], copies=copies)
    return replace(copy, name=name, stop=stop, copies=copies)


def shared_stem(names: Sequence[str]) -> str:
    """
    >>> shared_stem(["conv2_block1_add", "conv2_block1_out"]), shared_stem(["conv_1", "concat"])
    ('conv2_block1', '')
    """
    columns = zip(*(re.findall(r"[_./ -]*[^_./ -]+", name) for name in names))
    return "".join(words[0] for words in takewhile(lambda words: len(set(words)) == 1, columns))


def span(first: str, last: str) -> str:
    """A name for the copies from `first` to `last`.

    >>> span("block2", "block12"), span("0", "11"), span("left", "right")
    ('block2–12', '0–11', 'left … right')
    """
    ours, theirs = re.split(r"(\d+)", first), re.split(r"(\d+)", last)
    differing = [index for index, (a, b) in enumerate(zip(ours, theirs)) if a != b]
    if len(ours) == len(theirs) and len(differing) == 1 and differing[0] % 2:
        ours[differing[0]] += f"–{theirs[differing[0]]}"
        return "".join(ours)
    return first if first == last else _from_to(first, last)


def _from_to(first: str, last: str) -> str:
    return f"{first.partition(' … ')[0]} … {last.rpartition(' … ')[2]}"
