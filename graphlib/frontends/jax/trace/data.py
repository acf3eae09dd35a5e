"""What a trace holds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax

from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.frontends.jax.program import Leaf
from modelviz.graphlib.frontends.jax.templates import is_key
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.shapes.tensor import Tensor


class Failure(NamedTuple):
    error: Exception
    lines: tuple[Location, ...]
    op: Op | None = None
    """That of ours whose rule may say why."""
    operands: Sequence[Tensor] = ()
    """What the call got, without the axes that `vmap` hides from it."""
    is_explained: bool = False
    condition: str | None = None
    """What our rule needs of the named sizes, if the call is right at some of them."""
    is_guessed: bool = False
    """The shape of the result that the trace went on with."""

    @property
    def obstacle(self) -> str | None:
        """What the code does that is no fault without `jit`, but that a trace can't follow."""
        if isinstance(self.error, jax.errors.JAXTypeError | jax.errors.NonConcreteBooleanIndexError):
            return "Python reads the values of an array"
        return (
            "it changes a module that is not its own"
            if type(self.error).__name__ == "TraceContextError"
            else None
        )


@dataclass(eq=False)
class Note:
    """A call that we saw being made. Its equations have its number in their name stack."""

    kind: str
    name: str | None = None
    module: Any = None
    method: str = "__call__"
    is_block: bool = False
    """Its equations make several nodes, as those of the author's own module do."""
    lines: tuple[Location, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    rank: int = 0
    """That of its first array, as it sees it."""
    is_outermost: bool = False
    """Its module is the model itself."""
    failure: Failure | None = None


@dataclass(eq=False, slots=True)
class Value:
    aval: Any
    source: Equation | None = None
    constant: Any = None
    leaf: Leaf | None = None
    is_data: bool = False
    """It was computed from the inputs."""
    is_learned: bool = False

    @property
    def is_key(self) -> bool:
        """A random key, old style or new, or the count of a stream of them."""
        is_plain = not (self.is_data or self.is_learned)
        return is_key(self.aval) or (is_plain and str(getattr(self.aval, "dtype", "")) == "uint32")


@dataclass(eq=False, slots=True)
class Equation:
    name: str
    params: Mapping[str, Any]
    inputs: Sequence[Value]
    call: Call
    primitive: Any = None
    """None for those that we add where a loop or a branch is opened."""
    outputs: Sequence[Value] = ()


@dataclass(eq=False)
class Block:
    """One call of a module, or one loop or branch."""

    kind: str
    name: str | None
    lines: tuple[Location, ...] = ()
    turns: Any = None
    """For a loop whose body stands once, how often it runs."""
    repeat: int | None = None
    """For a loop whose body stands this many times."""
    choice: object = None
    """The same for branches of which only one runs."""


@dataclass(eq=False)
class Call:
    """The equations that become one node."""

    name: str
    blocks: tuple[Block, ...]
    lines: tuple[Location, ...]
    """The user's, from the inside out."""
    note: Note | None = None
    equations: list[Equation] = field(default_factory=list)
    inputs: list[Value] = field(default_factory=list)
    """What it reads, weights included. Keys and bare numbers are left out."""
    outputs: list[Value] = field(default_factory=list)
    has_a_rule_of_its_own: bool = False
    """Its gradient is not that of its equations, whoever wrote it. So it is with `relu`."""
    has_custom_gradient: bool = False

    @property
    def module(self) -> Any:
        return self.note and self.note.module

    def first(self, *names: str) -> Equation | None:
        return next((each for each in self.equations if each.name in names), None)

    def marked(self, side: str) -> Sequence[Value]:
        """The arrays that a noted call took (`in`) or gave (`out`), with the axes of any `vmap` first."""
        marks = (each for each in self.equations if each.name == "mark" and each.params["side"] == side)
        return next((each.outputs for each in marks), ())


class Trace(NamedTuple):
    arguments: list[Value]
    calls: list[Call]
    outputs: list[tuple[str | None, Value]]
    kept: list[Value]
    """What it leaves in the module's state."""
    failures: list[Failure]
    classes: list[type]
    """Those of the modules that were called."""
