"""The tree that folding works on."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise, takewhile

from modelviz.graphlib.ir.op import Family
from modelviz.render.text.styled import _from_to

SELF_ATTENTION, CROSS_ATTENTION = "Self-attention", "Cross-attention"
ATTENTIONS = (SELF_ATTENTION, CROSS_ATTENTION)
SQUEEZE_EXCITE = "Squeeze-excite"
"""Roles of a part."""

SHARED_LAYERS = "shared_layers"
"""The name of neighbours that are called together on several values."""


@dataclass(eq=False, repr=False, slots=True)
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
    turn: str = ""
    """What the loop that makes its copies calls one of them."""
    lengths: Sequence[int] = ()
    """The number of layers in each copy, if they are only nearly equal. The first has a twin for every layer."""
    twins: dict[int, int] = field(default_factory=dict)
    """For each layer of a later near copy, the one in the first that is drawn for it."""
    is_dense: bool = False
    """Each copy takes the outputs of all the copies before it."""
    is_called_again: bool = False
    """The copies are calls of one module, each with inputs of its own."""
    role: str = ""
    """What its structure shows it to be, such as "Cross-attention"."""
    level: int = 0
    """How deep its group is nested, if it stands for one."""
    label: str | None = None
    description: str | None = None
    title: str = ""
    is_named: bool = False
    """Its title is the author's word for it."""

    @property
    def period(self) -> int:
        """The number of layers in the first copy."""
        return self.lengths[0] if self.lengths else (self.stop - self.start) // self.copies

    @property
    def ranges(self) -> list[range]:
        """The layers of each copy."""
        ends = accumulate(self.lengths or [self.period] * self.copies, initial=self.start)
        return [range(start, stop) for start, stop in pairwise(ends)]

    @property
    def attends(self) -> bool:
        """Whether it is attention, or holds some."""
        return any(part.role in ATTENTIONS for part in self.walk())

    @property
    def crosses(self) -> bool:
        """Whether it is cross-attention, or holds some."""
        return any(part.role == CROSS_ATTENTION for part in self.walk())

    def holds(self, inner: Part) -> bool:
        return self.start <= inner.start and inner.stop <= self.stop and self.period >= inner.period

    def twin_of(self, number: int) -> int:
        """The layer of the first copy that stands for layer `number`."""
        if self.lengths:
            return self.twins.get(number, number)
        return self.start + (number - self.start) % self.period

    def copies_of(self, number: int) -> Sequence[int]:
        """Layer `number` of the first copy, and its twins in the later ones."""
        if self.lengths:
            return [number, *(later for later, twin in self.twins.items() if twin == number)]
        return range(number, self.stop, self.period)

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
    if copy.lengths:
        size = copy.stop - copy.start
        twins = {
            n: copy.twin_of(copy.start + (n - copy.start) % size) for n in range(copy.ranges[0].stop, stop)
        }
        lengths = [*copy.lengths] * copies
        return replace(copy, name=name, stop=stop, copies=len(lengths), lengths=lengths, twins=twins)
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
