"""A model as its author wrote it, with blocks and repeats. Model files and the builder both give this."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from modelviz.graphlib import ops  # noqa: F401  (it fills OPS)
from modelviz.graphlib.base.diagnostics import Diagnostic, Location
from modelviz.graphlib.base.wording import did_you_mean, listed, quote
from modelviz.graphlib.ir.model import Argument, AxisOf, Output, Ref
from modelviz.graphlib.ir.op import WORD_KEYS, Op, ports_of, signature_of
from modelviz.graphlib.ir.registry import OPS
from modelviz.graphlib.shapes.parse_template import Pattern


class Layer(NamedTuple):
    name: str
    what: Op | Body
    inputs: tuple[Argument, ...] = ()
    """References name a layer or an input of the same body."""
    location: Location | None = None
    locate: Callable[[str], Location | None] | None = None
    problems: Sequence[Diagnostic] = ()
    """Faults in the declaration. They get their node once it has an id."""
    expect: Sequence[Pattern] = ()
    repeat: int | None = None
    shares: str | None = None
    """A name in the same body or an id. A leading / makes it an id for certain."""
    trainable: bool = True
    allow: frozenset[str] = frozenset()
    param_dtype: str | None = None
    source_of: Callable[[str], str | None] | None = None
    label: str | None = None
    description: str | None = None
    copies: int | None = None
    sizes: Mapping[str, AxisOf] = {}
    """What the builder's `x.shape[1]` stands for, by the name that it has in a formula."""
    written: Mapping[str, Any] = {}
    """Its entry in a model file, in which options still name their vars."""


class Formal(NamedTuple):
    """One input of a block."""

    name: str
    pattern: Pattern | None = None
    location: Location | None = None
    optional: bool = False
    binds: Mapping[str, int] = {}
    """The axis that each new name in `pattern` stands on."""


class Body(NamedTuple):
    """A block with its vars filled in, or the whole model."""

    kind: str
    inputs: Sequence[Formal]
    layers: Sequence[Layer]
    """Each after those that feed it."""
    outputs: Sequence[Output]
    nodes: int
    """How many nodes and groups it expands to."""
    opaque: bool = False
    label: str | None = None
    description: str | None = None
    inherits: frozenset[str] = frozenset()
    """The sizes of the block around it that came in with its vars."""
    written: Mapping[str, Any] = {}
    """Its map in a model file."""


def words_in(given: Mapping[str, object], taken: Container[str] = ()) -> dict[str, Any]:
    """Its `label` and `description` as text, unless those are `taken` as the names of options."""
    values = ((key, given.get(key)) for key in WORD_KEYS if key not in taken)
    return {key: str(value).strip() for key, value in values if isinstance(value, str | int | float)}


def body(
    kind: str,
    inputs: Sequence[Formal],
    layers: Sequence[Layer],
    outputs: Sequence[Output],
    opaque: bool = False,
) -> Body:
    return Body(kind, inputs, layers, outputs, sum(map(nodes_in, layers)), opaque)


def nodes_in(layer: Layer) -> int:
    each = max(layer.what.nodes, 1) if isinstance(layer.what, Body) else 1
    return (each if layer.repeat is None else each * layer.repeat) * (layer.copies or 1)


def output_names(block: Body) -> list[str | None]:
    """What each output is called from outside. One that is only listed keeps its layer's name."""
    made_by = {layer.name: layer.what for layer in block.layers}
    names = []
    for (node, port), name, _ in block.outputs:
        what = made_by.get(node)
        hides_a_port = len(block.outputs) == 1 and isinstance(what, Op) and node in ports_of(type(what))
        own = port if isinstance(port, str) else node if port == 0 and not hides_a_port else None
        names.append(name or (own if own and not own.isdecimal() and own not in names else None))
    return names


def copy_and_output(ref: Ref) -> tuple[int | None, int | str]:
    """Reads a reference to a layer with `copies`. With no copy named, it is to all of them.

    >>> [copy_and_output(Ref("expert", output)) for output in (0, "3", "3.mean", "mean")]
    [(None, 0), (3, 0), (3, 'mean'), (None, 'mean')]
    """
    first, _, rest = str(ref.output).partition(".")
    if isinstance(ref.output, str) and re.fullmatch(r"-?[0-9]{1,9}", first):
        return int(first), rest or 0
    return None, ref.output


class Namer:
    """Names the unnamed layers of one body: `dense_0`, `dense_1` and so on."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)
        self._counts: dict[str, int] = {}

    def next(self, kind: str, first: int = 0) -> str:
        count = self._counts.get(kind, first)
        while (name := f"{kind}_{count}") in self._taken:
            count += 1
        self._counts[kind] = count + 1
        self._taken.add(name)
        return name


def input_names(what: Op | Body) -> Sequence[str]:
    return (
        [formal.name for formal in what.inputs] if isinstance(what, Body) else signature_of(type(what)).names
    )


def takes_inputs(what: Op | Body) -> bool:
    if isinstance(what, Body):
        return bool(what.inputs)
    names, _, variadic = signature_of(type(what))
    return bool(names or variadic) and not what.stands_alone()


def by_position(
    what: Op | Body, ordered: Sequence[Argument], named: Mapping[str, Argument], at: Location | None
) -> tuple[tuple[Argument, ...], list[Diagnostic]]:
    """Inputs given by name, put in the order that `what` takes them."""
    names = input_names(what)
    if not names and takes_inputs(what):
        return (*ordered, *named.values()), []
    slots: list[Argument] = [*ordered, *[None] * (len(names) - len(ordered))]
    problems = []
    for name, argument in named.items():
        if name in names:
            slots[names.index(name)] = argument
        else:
            hint = did_you_mean(name, names) or f"its inputs are: {listed(names) or 'none'}"
            message = f"{what.kind} has no input {quote(name)}"
            problems.append(Diagnostic("error", "unknown-option", message, help=hint, location=at))
    while slots and slots[-1] is None:
        slots.pop()
    return tuple(slots), problems


def both_ways(wrapper: Op, inner: Layer, shared_by_default: bool) -> Body:
    """What `bidirectional` stands for: `inner` on the sequence, `inner` on its reverse, and their merge."""
    options = {"axis": 1, "merge": "concatenate", "shared": shared_by_default, **wrapper.options()}
    flip, at = OPS["reverse"].made_of({"axes": (options["axis"],)}), inner.location
    layers = [
        inner._replace(name="forward", inputs=(Ref("x"),)),
        Layer("reversed", flip, (Ref("x"),), at),
        inner._replace(
            name="backward", inputs=(Ref("reversed"),), shares="forward" if options["shared"] else None
        ),
        Layer("restored", flip, (Ref("backward"),), at),
    ]
    ports = ports_of(type(inner.what)) if isinstance(inner.what, Op) else ()
    outputs = []
    for index, port in enumerate(ports or ("merged",)):
        backward = Ref("backward", index) if index else Ref("restored")
        layers.append(Layer(port, OPS[options["merge"]].made_of({}), (Ref("forward", index), backward), at))
        outputs.append(Output(Ref(port), port))
    return body("bidirectional", [Formal("x")], layers, outputs, opaque=True)
