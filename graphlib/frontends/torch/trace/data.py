"""What one run of `forward` leaves behind: calls, the values between them, and findings."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from types import CodeType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from modelviz.graphlib.base.code_owners import is_users, location_of
from modelviz.graphlib.base.diagnostics import Location, Related, Severity
from modelviz.graphlib.ir.model import Group
from modelviz.graphlib.shapes.dtypes import DType

if TYPE_CHECKING:
    from modelviz.graphlib.engine.ledger import Fault
    from modelviz.graphlib.frontends.torch.trace.invocation import Invocation


class Axis:
    """One size, shared by every value that carries it unchanged."""

    __slots__ = ("size", "origin", "parents", "doubtful", "disputes", "is_batch", "is_weight", "option")

    def __init__(
        self, size: int, origin: Call | None = None, parents: Sequence[Axis] = (), doubtful: bool = False
    ) -> None:
        self.size = size
        self.origin = origin
        self.parents = parents
        self.doubtful: bool = doubtful or (bool(parents) and any(parent.doubtful for parent in parents))
        """It is a guess: after a fault, or because it depends on the data."""
        self.disputes: tuple[tuple[int, int], ...] = ()
        """Each size that a reported fault found here, with the size that it wanted."""
        self.is_batch = False
        self.is_weight = False
        self.option: str | None = None
        """For a size that a failed layer wanted, the argument of its constructor that sets it."""

    @property
    def is_input(self) -> bool:
        return self.origin is not None and self.origin.kind == "input"

    def __repr__(self) -> str:
        return "?" if self.doubtful else str(self.size)

    def ancestry(self) -> Iterator[Axis]:
        """Itself, and every axis that it was worked out from."""
        seen, waiting = {self}, [self]
        while waiting:
            axis = waiting.pop()
            yield axis
            fresh = [parent for parent in axis.parents if parent not in seen]
            seen.update(fresh)
            waiting += fresh


def weight_axis(size: int) -> Axis:
    axis = Axis(size)
    axis.is_weight = True
    return axis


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
    rank_guessed: bool = False
    """Even its rank is a guess."""
    dtype_guessed: bool = False
    """Its dtype is a guess."""
    weight: Any = None
    """The parameter that it is."""
    base: Any = None
    """The tensor that it is a view of."""
    same_as: Value | None = None
    """The value that a layer was given, and passed on unchanged as this one."""
    recipe: Recipe | None = None
    """For a scalar that was worked out from sizes."""
    identity: int = 0
    """The `id` of a tensor that no traced call made."""
    trains_as: int | None = None
    """The same, if that tensor wants a gradient."""
    made_in_forward: Call | None = None
    """For a parameter, the traced call that made its tensor."""
    is_filled: bool = False
    """It is a parameter that was given fixed elements."""
    triangle: tuple[float, float, float] | None = None
    """For a triangular constant, its entries below the diagonal, on it and above it."""
    set_at: Location | None = None
    """For such a constant, the line of the constructor that sets it."""
    moved_to: Literal["cpu", "a device"] | None = None
    storage: int = 0
    strides: tuple[int, ...] = ()
    """This and `storage` are set at the end of a run that changed something in place."""

    def __repr__(self) -> str:
        return f"{self.dtype or '?'}{list(self.axes)}"

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple([axis.size for axis in self.axes])

    @property
    def rank(self) -> int:
        return len(self.axes)

    @property
    def shape_guessed(self) -> bool:
        return self.rank_guessed or any(axis.doubtful for axis in self.axes)


class Quote(tuple["str | Value", ...]):
    """PyTorch's words, with a tensor in place of its shape, so that it is shown with its formulas."""

    def __str__(self) -> str:
        return "".join(piece for piece in self if isinstance(piece, str))


class Finding(NamedTuple):
    """A fault or a warning. `axes`, `dtype_of` and `rank_of` are its evidence."""

    code: str
    message: str
    help: str | None = None
    axes: Sequence[Axis] = ()
    dtype_of: Value | None = None
    rank_of: Value | None = None
    stand_in: Sequence[Axis] | None = None
    """The shape to go on with. Without it, the run goes on with a guess."""
    rank_guessed: bool = False
    """The rank of `stand_in` is a guess."""
    severity: Severity = "error"
    location: Location | None = None
    by_rule: Fault | None = None
    """As our op's rule reported it. Under named sizes, that rule is run again for its message."""
    parts: Mapping[str, Any] = {}
    """If given, `message` has a `{name}` for each, so that a tensor among them is shown with its formulas."""
    places: tuple[Related, ...] = ()
    """Other lines that matter, in place of those that led to the call."""
    site: Hashable = None
    """What the user must change, if the line doesn't tell. Findings with one site are one fault."""
    quotes_numbers: bool = False
    """Its words are PyTorch's or the user's, so they hold the numbers of one run in place of named sizes."""

    @property
    def quoted(self) -> str:
        return str(self.parts.get("complaint", self.message))

    @property
    def clash(self) -> Sequence[Axis]:
        """The two axes that should have had one size, if that is the fault."""
        return self.axes if len(self.axes) == 2 and self.code in ("size-mismatch", "broadcast") else ()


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
    unchecked: str | None = None
    plumbing: bool = False
    is_layer: bool = False
    """It is a module that is taken whole."""
    is_read: bool = False
    """Python took its output's elements, so it is alive even with no edge out of it."""
    may_be_for_inference: bool = False
    """The run was in eval mode, and the code around this call goes another way in training."""
    is_kept: bool = False
    """Its output may be used where the graph doesn't show it, as when it is stored in an attribute."""
    stops_gradient: bool = False
    """On purpose: `detach`, or under `no_grad`."""
    is_flat: bool = False
    """Its gradient is zero."""
    invocations: list[Invocation] = field(default_factory=list)
    """The functions that it called: one, or for a layer any number."""
    failed_at: int = 0
    """How many of the trace's events came before its error."""
    failed_step: Hashable = None
    """For a layer, the place within it of that error."""
    callers: tuple[Location, ...] = ()
    """The user's lines that led to `location`, from the inside out."""
    modules: tuple[Any, ...] = ()
    """The modules that were running, from the inside out. A layer is its own first."""

    @property
    def errors(self) -> list[Finding]:
        return [found for found in self.findings if found.severity == "error"]

    @property
    def failure(self) -> Invocation | None:
        return next((call for call in self.invocations if call.has_failed), None)

    @property
    def place(self) -> Hashable:
        """The same for each turn of a loop, and in each run."""
        name = self.id.partition("@")[0] if self.is_layer else self.kind
        return self.location, name, (self.group or "").partition("@")[0], self.failed_step

    def take(self, values: Iterable[Value]) -> None:
        for value in values:
            if value.source not in (None, self) and value not in self.inputs:
                self.inputs.append(value)


def calls_behind(
    ends: Iterable[Call | None], passes: Callable[[Call], bool] = lambda call: True
) -> list[Call]:
    """`ends`, and the calls that they take results from, the nearest first, as far as each `passes`."""
    found = [call for call in dict.fromkeys(ends) if call]
    seen = set(found)
    for call in found:  # it grows on the way
        for value in call.inputs if passes(call) else ():
            if value.source and value.source not in seen:
                seen.add(value.source)
                found.append(value.source)
    return found


class Place(NamedTuple):
    """An instruction of the traced code, and the module that runs it. It is the same in each run."""

    code: CodeType
    offset: int
    module: str
    action: str

    @property
    def users_location(self) -> Location | None:
        file = self.code.co_filename
        return location_of(file, self.code, self.offset) if is_users(file) else None


@dataclass(eq=False, slots=True)
class Recipe:
    """How Python worked out a number: an operator and its operands, or "read", a `Reading` and an axis."""

    name: str
    left: Any
    right: Any
    depth: int = 0


@dataclass(eq=False, slots=True)
class Reading:
    """The traced code asked for a shape."""

    place: Hashable
    value: Value


@dataclass(eq=False, slots=True)
class Comparison:
    """The traced code compared sizes, so it may take another way at other sizes."""

    place: Hashable
    name: str
    left: Recipe | int | Fraction
    right: Recipe | int | Fraction
    answer: bool


@dataclass(eq=False, slots=True)
class Quotient:
    """The traced code made a float from sizes. It may come back rounded, as a plain number."""

    place: Hashable
    recipe: Recipe


@dataclass(eq=False, slots=True)
class Escape:
    """A size, or a constant that may be made from one, decided something in a way that we couldn't read."""

    place: Hashable
    source: Recipe | Value
    number: float | None = None
    """The whole number that it gave, as by `int(log2(n))`. If that differs between runs, they are left to judge it."""
    is_a_size: bool = False
    """So far the constant only gave a number, which may be used as a size."""


class Edge(NamedTuple):
    """A comparison that should hold in some run, since the code may do more there. So `items[:512]` wants `n > 512`."""

    place: Hashable
    name: str
    left: Recipe
    right: Recipe | int | Fraction


CHECK = " check"
"""In the action of a place, it marks a comparison that can only raise an exception."""
NEVER_CALLED = "never called"
"""The description of a node that only counts weights."""
OUTPUT = "output"
"""The place of the readings that stand for the model's outputs."""

Event: TypeAlias = "Invocation | Reading | Comparison | Quotient | Escape | Edge"

Key: TypeAlias = tuple[Hashable, int]
"""A place, and how often the run has come by it. A call has the same key in runs at other sizes."""


class Crash(NamedTuple):
    """An exception that left a module's `forward`."""

    location: Location | None
    guess: Location | None
    """The last branch on the data that was guessed before it."""
    was_offered: bool
    """It is a fault that we raised ourselves, because the code looked ready to catch it."""
    node: Call
    """The node that stands for the rest of that `forward`, or the layer that is taken whole."""
    lack: str | None
    """What a real run has and a trace doesn't, if that is why it was raised."""


@dataclass
class Trace:
    calls: list[Call] = field(default_factory=list)
    groups: dict[str, Group] = field(default_factory=dict)
    outputs: list[tuple[str | None, Value]] = field(default_factory=list)
    crashes: list[Crash] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    """What the formulas of named sizes follow from. With plain numbers for sizes, it stays empty."""
    decided_at: Location | None = None
    """The first place, in anyone's code, at which the data or chance chose the way."""
    forks: dict[Location, int] = field(default_factory=dict)
    """Where the user's code branched on its data or on chance, with the number of ways."""
    choices: dict[Location, int] = field(default_factory=dict)
    """The ways that it was made to take. At any other fork it took way 0."""
    made_up_numbers: bool = False
    """Python read elements that the trace doesn't have."""
    is_whole: bool = True
    """False if the run was ended at an error."""
    has_hidden_uses: bool = False
    """Autograd or a transform such as `vmap` used values in a way that no edge shows."""
    has_storages: bool = False
    """Something was changed in place, so each value knows its storage."""
    work: int = 0
    """Roughly what the run cost, in calls."""

    def keyed(self) -> dict[Key, Call]:
        return _keyed(self.calls)

    def keyed_events(self) -> dict[Key, Event]:
        return _keyed(self.events)

    @property
    def ends(self) -> set[Call | None]:
        """The calls that give the outputs."""
        return {value.source for _, value in self.outputs}

    @property
    def read(self) -> set[Call | None]:
        """The calls whose results another call takes."""
        return {value.source for call in self.calls for value in call.inputs}

    @property
    def failed(self) -> list[Call]:
        return [call for call in self.calls if call.findings and call.errors]


def _keyed(items: Iterable[Any]) -> dict[Key, Any]:
    seen: dict[Hashable, int] = {}
    keyed = {}
    for item in items:
        place = item.place
        seen[place] = count = seen.get(place, 0) + 1
        keyed[place, count] = item
    return keyed
