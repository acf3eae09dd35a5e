"""The tree that folding works on."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

from modelviz.graphlib.ir.op import Family
from modelviz.render.text.styled import _from_to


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
    """It amounts to one layer, as a hand-written norm does, and opens only on request."""
    is_chain: bool = False
    """It is one layer with weights, and the norm and activation after that."""
    found: bool = False
    """The model has no such block: it was recognised in a long list of layers."""
    is_stage: bool = False
    loops: bool = False
    """The copies are turns of a loop, and use the same weights."""
    times: str | None = None
    """The named size that counts the turns, of which `copies` is only the value that was tried."""
    level: int = 0
    """How deep its group is nested, if it stands for one."""
    label: str | None = None
    description: str | None = None
    title: str = ""
    is_named: bool = False
    """Its title is the author's word for it."""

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
