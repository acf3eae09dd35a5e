"""A model as the engine takes it: a flat list of nodes, each after the nodes that feed it.

Every loader and importer ends here. Blocks and repeats are already expanded, and live on as groups.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from modelviz.graphlib.base.diagnostics import Diagnostic, Location
from modelviz.graphlib.ir.dialect import Dialect
from modelviz.graphlib.ir.rehearsal import Rehearsal
from modelviz.graphlib.ir.testimony import Testimony
from modelviz.graphlib.shapes.parse_size import Formula
from modelviz.graphlib.shapes.parse_template import Pattern

if TYPE_CHECKING:
    from modelviz.graphlib.ir.op import Op
    from modelviz.graphlib.ir.tape import Subject


class Ref(NamedTuple):
    """One output of a node, by position or by name."""

    node: str
    output: int | str = 0


UNRESOLVED = Ref("")
"""Stands in for a reference that could not be resolved. Nothing is known of its value."""

Argument: TypeAlias = Ref | int | float | Formula | None
"""An output, a bare number or the formula for one, or None for an optional input that is left out."""


class AxisOf(NamedTuple):
    """Where a size is read from."""

    ref: Ref
    axis: int
    is_checked: bool = False
    """An expectation already reports a tensor that lacks this axis."""


class Node(NamedTuple):
    id: str
    op: Op
    inputs: tuple[Argument, ...] = ()
    """In the order of the parameters of `op.infer`."""
    group: str | None = None
    """The id of the innermost group that holds it."""
    twin: str | None = None
    """Inside a `repeat`: the id of this node in the first copy."""
    shares: str | None = None
    """The id of the node whose parameters it uses."""
    location: Location | None = None
    locate: Callable[[str], Location | None] | None = None
    """Finds where one of its options is written."""
    trainable: bool = True
    allow: frozenset[str] = frozenset()
    has_error: bool = False
    """Its declaration has a fault that is already reported, so its rule reports no other."""
    output_names: tuple[str, ...] = ()
    """An imported file's own names for the outputs."""
    plumbing: bool = False
    """Bookkeeping in an imported model (views, casts, size arithmetic, weights). Pictures hide it."""
    source_of: Callable[[str], str | None] | None = None
    """Names the var that one of its options takes its value from."""
    label: str | None = None
    """What pictures call it, in place of its name."""
    description: str | None = None
    sizes: Mapping[str, AxisOf] = {}
    """What the names in its formulas stand for."""
    made_at: Location | None = None
    """Where a PyTorch layer was constructed."""


class Group(NamedTuple):
    """One use of a block, a module or a scope.

    A `repeat` is a group with `repeat` set. Its members are the copies: groups for a block
    (`body/0`, `body/1`), nodes for a single op.
    """

    id: str
    name: str
    kind: str
    """The block's, class's or op's name."""
    parent: str | None = None
    repeat: int | None = None
    opaque: bool = False
    location: Location | None = None
    label: str | None = None
    """What pictures call it, in place of its name."""
    description: str | None = None
    copies: int | None = None
    """Its members are this many copies side by side, named from 0."""
    defined_in: str = ""
    """The Python module that has its class."""
    docstring: str = ""
    """That of its class."""
    arguments: tuple[tuple[str, str], ...] = ()
    """If it takes several values, the name of the parameter for each, and the id of the node that gives it."""


class Expectation(NamedTuple):
    """A template that an output must match. `subject` says whose it is, such as "the output"."""

    ref: Ref
    pattern: Pattern
    location: Location | None = None
    subject: str = "the output"
    sizes: Mapping[str, AxisOf] = {}


class Output(NamedTuple):
    ref: Ref
    name: str | None = None
    location: Location | None = None


class Model(NamedTuple):
    name: str
    nodes: Sequence[Node] = ()
    outputs: Sequence[Output] = ()
    groups: Mapping[str, Group] = {}
    """By id, each after its parent."""
    expectations: Sequence[Expectation] = ()
    diagnostics: Sequence[Diagnostic] = ()
    """Faults found while loading."""
    path: str | None = None
    dialect: Dialect = Dialect()
    channels: str | None = None
    param_dtype: str = "f32"
    var_names: Sequence[str] = ()
    """Offered when an option holds a name that no input introduces."""
    parsed: bool = True
    """False when the file gave no graph at all, only `diagnostics`."""
    trial_sizes: Mapping[str, int] = {}
    """The number that each size name had when a PyTorch module was traced. Its loops turned that often."""
    multiples: Mapping[str, int] = {}
    """What the front end has found each of these size names to be a multiple of."""

    target: str | None = None
    """The name that it was loaded by, such as `net.py:Net(2)`."""
    failure: str | None = None
    """Why the front end saw too little of it for a pass."""

    causal: str | None = None
    """The name of the inputs' axis along which no output may depend on a later position."""
    batch_may_be_second: bool = False
    """We guessed its inputs with the batch first, though it has a layer that takes the sequence first."""
    takes_one_sample: bool = False
    """No axis of its inputs is the batch, as where JAX's `vmap` adds that later."""
    subject: Subject | None = None
    """For a model that is code, a way to run it. It lasts only until the model has been witnessed."""
    testimony: Testimony = Testimony()
    rehearsal: Rehearsal | None = None

    def name_within(self, id: str, group: str) -> str:
        """A node's id, less the id of a group around it."""
        if self.dialect.is_native:
            name = id.removeprefix(group and f"{group}/")
        else:
            name = id.lstrip("/").removeprefix(group.lstrip("/")).lstrip("/.")
        return name or id.rpartition("/")[2]
