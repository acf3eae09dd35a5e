"""What one run of `forward` leaves behind: calls, the values between them, and findings."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from modelviz.graphlib.base.diagnostics import Location, Severity
from modelviz.graphlib.ir.model import Group
from modelviz.graphlib.shapes.dtypes import DType

OPEN, CLOSE = "\ue000", "\ue001"
"""Around an axis's mark in a message, until its size can be spelled with the inputs' names."""


class Axis:
    """One size, shared by every value that carries it unchanged."""

    __slots__ = ("size", "origin", "parents", "doubtful", "disputes", "window", "is_batch", "is_weight")

    spelled: list[Axis] = []
    """The axes that messages have mentioned, by their marks."""

    def __init__(
        self, size: int, origin: Call | None = None, parents: Sequence[Axis] = (), doubtful: bool = False
    ) -> None:
        self.size = size
        self.origin = origin
        self.parents = parents
        self.doubtful: bool = doubtful or any(parent.doubtful for parent in parents)
        """It is a guess: after a fault, or because it depends on the data."""
        self.disputes: tuple[tuple[int, int], ...] = ()
        """Each size that a reported fault found here, with the size that it wanted."""
        self.window: tuple[int, int] | None = None
        """The offset and stride of `(parent + offset) // stride`."""
        self.is_batch = False
        self.is_weight = False

    def __repr__(self) -> str:
        Axis.spelled.append(self)
        return f"{OPEN}{len(Axis.spelled) - 1}{CLOSE}"

    def ancestry(self) -> Iterator[Axis]:
        """Itself, and every axis that it was worked out from."""
        seen, waiting = {self}, [self]
        while waiting:
            axis = waiting.pop()
            yield axis
            fresh = [parent for parent in axis.parents if parent not in seen]
            seen.update(fresh)
            waiting += fresh


@dataclass(eq=False, repr=False, slots=True)
class Value:
    """A tensor as it was at one moment of the run."""

    meta: Any
    dtype: DType
    axes: tuple[Axis, ...]
    source: Call | None = None
    """None for a constant."""
    known: Any = None
    """A real tensor with its elements, if it is small and depends on neither inputs nor weights."""
    dtype_origin: Call | None = None
    rank_origin: Call | None = None
    loose: bool = False
    """Even its rank is a guess."""
    shaky: bool = False
    """Its dtype is a guess."""
    weight: Any = None
    """The parameter that it is."""
    base: Any = None
    """The tensor that it is a view of."""

    def __repr__(self) -> str:
        return f"{self.dtype or '?'}{list(self.axes)}"

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def rank(self) -> int:
        return len(self.axes)

    @property
    def in_doubt(self) -> bool:
        return self.loose or any(axis.doubtful for axis in self.axes)


class Finding(NamedTuple):
    """A fault or a warning. `axes`, `dtype_of` and `rank_of` are its evidence."""

    code: str
    message: str
    help: str | None = None
    axes: Sequence[Axis] = ()
    """Where there are two: the size that came, and the size that was wanted."""
    dtype_of: Value | None = None
    rank_of: Value | None = None
    stand_in: Sequence[Axis] | None = None
    """The shape to go on with. Without it, the run goes on with a guess."""
    loose: bool = False
    """The rank of `stand_in` is a guess."""
    severity: Severity = "error"
    location: Location | None = None


class Weight(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: DType
    trainable: bool
    key: int


@dataclass(eq=False, repr=False, slots=True)
class Call:
    """One node: an input, a parameter, a function's call or the call of a module that is taken whole."""

    id: str
    kind: str
    group: str | None = None
    location: Location | None = None
    family: str = "other"
    description: str = ""
    inputs: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    ports: tuple[str, ...] = ()
    weights: dict[int, Weight] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    multiply_adds: int = 0
    unchecked: str | None = None
    plumbing: bool = False
    is_read: bool = False
    """Python took its output's elements, so it is alive even with no edge out of it."""
    stops_gradient: bool = False
    """On purpose: `detach`, or under `no_grad`."""
    is_flat: bool = False
    """Its gradient is zero."""

    def take(self, values: Iterable[Value]) -> None:
        for value in values:
            if value.source not in (None, self) and value not in self.inputs:
                self.inputs.append(value)


class Crash(NamedTuple):
    """An exception that left a module's `forward`."""

    location: Location | None
    guess: Location | None
    """The last branch on the data that was guessed before it."""
    was_offered: bool
    """It is a fault that we raised ourselves, because the code looked ready to catch it."""


@dataclass
class Trace:
    calls: list[Call] = field(default_factory=list)
    groups: dict[str, Group] = field(default_factory=dict)
    outputs: list[tuple[str | None, Value]] = field(default_factory=list)
    crashes: list[Crash] = field(default_factory=list)

    made_up_numbers: bool = False
    """Python read elements that the trace doesn't have."""

    def keyed(self) -> Iterator[tuple[Hashable, Call]]:
        """Each call, with a key that its twin has even in a trace whose loops turn more often."""
        seen: Counter[Hashable] = Counter()
        for call in self.calls:
            place = call.location, call.kind, call.group
            seen[place] += 1
            yield (place, seen[place]), call

    @property
    def failed(self) -> list[Call]:
        return [call for call in self.calls if any(found.severity == "error" for found in call.findings)]
