"""A model that is code, as the witnesses see it: a function from arrays to arrays, and the tape of one real run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.shapes.tensor import Tensor

Shape: TypeAlias = tuple[int, ...]
Elements: TypeAlias = Any
"""A NumPy array. NumPy is imported only where a model is run."""

Role: TypeAlias = Literal[
    "move",  # a view, a copy, a cast or a slice
    "join",
    "pad",
    "index",  # by the values of another array
    "blank",  # it takes only a shape, as `zeros_like` does
    "compare",
    "round",
    "multiply",
    "divide",
    "log",
    "root",  # or any other power below 1
    "arc",  # `acos` and the like, which end at -1 and 1
    "sigmoid",
    "elementwise",
    "sum",
    "reduction",
    "softmax",
    "norm",
    "batch statistics",
    "product",
    "convolution",
    "lookup",
    "recurrent",
    "attention",
    "loss",
    "coin",  # a uniform or a Bernoulli draw
    "noise",  # any other draw
    "read",  # Python takes the elements
    "other",
]


@dataclass(eq=False, slots=True, repr=False)
class Array:
    """An array as it was at one moment of a run."""

    shape: Shape
    is_float: bool
    elements: Elements = None
    """None for a large weight, and for what NumPy can't hold."""
    source: Event | None = None
    """None for an input, a weight and a constant that the model holds."""
    name: str | None = None
    """That of an input or a weight."""
    inputs: frozenset[str] = frozenset()
    """The model's inputs that it was computed from."""
    is_learned: bool = False
    """It was computed from trainable weights."""
    trains: bool = False
    """It is a trainable weight. One that starts as a mask is taken for a constant, and so is not `is_learned`."""
    is_signal: bool = False
    """It carries the values of inputs or weights. Constants and masks don't."""
    is_random: bool = False
    is_invented: bool = False
    """It was computed from a constant whose real elements are unknown."""
    starts_at_zero: bool = False
    made_at: Location | None = None
    """The line that made a weight or a held constant."""


@dataclass(eq=False, slots=True, repr=False)
class Event:
    """One call in a run."""

    index: int
    name: str
    role: Role
    inputs: list[Array]
    outputs: list[Array] = field(default_factory=list)
    lines: tuple[Location, ...] = ()
    """The user's lines that led to it, from the inside out."""
    place: Any = None
    """What the front end needs in order to find its node and to edit it."""
    summed: Sequence[Sequence[int]] = ()
    """For a product or a sum, the axes of each input that it sums over."""
    padding: Sequence[tuple[int, int]] = ()
    """What a pad or a convolution adds before and after each of the last axes."""
    span: int = 0
    """How many positions the kernel of a convolution along one axis covers."""
    number: float | None = None
    """Its first operand that is a bare number. For a lookup, the id of padding, if that gives zeros."""
    operands: Sequence[bytes] = ()
    """Its numbers and NumPy arrays, once Python has read elements that they may have been made from."""
    means_causal: bool = False
    """The call, or the layer that makes it, says that it is causal."""
    spoils_gradient: bool = False
    """For a call that was `watched`: the gradient was finite until it went back through this."""


@dataclass(eq=False)
class Tape:
    events: list[Event] = field(default_factory=list)
    outputs: list[Array] = field(default_factory=list)
    failure: str | None = None
    """Why the run stopped early."""
    failed_on: frozenset[str] = frozenset()
    """The inputs behind the call that failed."""
    has_half_precision: bool = False
    spoiled_weights: Sequence[str] = ()
    """After a backward pass, the weights whose gradient is not finite."""


class Edit(NamedTuple):
    """A small change to one call of the code, wherever that line runs."""

    event: Event
    help: str
    change: Any


HUGE = 1e4
"""A weight that starts this far from zero hides something, as a mask does. No run makes up another."""


class Setup(NamedTuple):
    """How a run differs from the usual one, which is in eval mode with random weights."""

    masks: frozenset[str] = frozenset()
    """The inputs that are no signal."""
    seed: int = 0
    edit: Edit | None = None
    is_at_the_start: bool = False
    """The weights are as the model initialises them, as far as that is known.

    With nothing `watched`, only those that start at zero need be.
    """
    amplified: frozenset[int] = frozenset()
    """The results of the events with these numbers are `gain` times as large, as after long training."""
    gain: float = 1
    nudged_token: tuple[str, int] | None = None
    """In the input of this name, this token has another embedding."""
    watched: frozenset[int] = frozenset()
    """If any are given, a backward pass follows, which looks at the events with these numbers."""
    only_ends: bool = False
    """Only the elements of the outputs and of what losses take are read, so the tape may lack all else.

    It can't be combined with the options that name or change events.
    """


class Work(NamedTuple):
    multiply_adds: float
    activations: float
    calls: float


class Site(NamedTuple):
    """Where an event stands in the model."""

    node: str | None
    location: Location | None
    is_users: bool
    """The user's own code made the call, and not a library's model."""
    made_at: Location | None = None
    """The line that made its layer."""


class Subject(Protocol):
    """What a front end gives, so that its models can be witnessed."""

    templates: Mapping[str, Tensor]
    shapes: Mapping[str, Shape]
    """Shapes of the inputs that the model is known to accept."""
    output_shapes: Sequence[Shape]
    """What it gives for those."""
    has_users_code: bool
    """False for a library's model, in which the user could mend nothing."""
    class_names: frozenset[str] | None
    """Those of its modules and of their bases, if the front end knows them."""

    @property
    def work(self) -> Work:
        """Of one run on those shapes."""

    def running(self) -> AbstractContextManager[object]:
        """Runs are made while this lasts. They leave the model and the program as they were."""

    def run(self, inputs: Mapping[str, Elements], setup: Setup) -> Tape: ...

    def site(self, event: Event) -> Site: ...

    def edits(self, event: Event) -> Iterable[Edit]:
        """The changes to this call that may mend a fault, the likeliest first."""

    def has_weights_at_zero(self) -> bool:
        """Whether several weights, other than biases, start at zero."""
