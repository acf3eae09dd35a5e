"""A change to a model, as data. A front end can put it into its own words, or into an edit of a file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from modelviz.graphlib.base.edits import Edit
from modelviz.graphlib.base.wording import listed
from modelviz.graphlib.ir.op import Op, spell_option
from modelviz.graphlib.shapes.tensor import Tensor


class SetOptions(NamedTuple):
    node: str
    options: Mapping[str, object]


class Insert(NamedTuple):
    """A new layer on the way into one of a node's inputs."""

    node: str
    slot: int
    source: str
    """The name of the output that feeds that input now."""
    op: Op


class Wire(NamedTuple):
    """One of a node's present inputs, in its new place."""

    slot: int
    name: str
    """What a model file would call it there, such as `lstm_0.hidden`."""
    output: str | None = None
    """Another output of the same layer to take instead."""


class Rewire(NamedTuple):
    node: str
    inputs: Mapping[str, Wire | None]
    """By the name of each input of the op, in their order."""


class Redeclare(NamedTuple):
    """Another template for one of the model's inputs."""

    node: str
    template: Tensor


Change: TypeAlias = SetOptions | Insert | Rewire | Redeclare


class Fix(NamedTuple):
    """A change that might cure a fault. It becomes the help only if checking again shows that it does."""

    change: Change
    why: str = ""
    """Words to put before the change, such as "add a batch axis: "."""
    edits: tuple[Edit, ...] = ()
    """The change in the user's Python, where its front end could work that out."""


class Cure(NamedTuple):
    """A fix that was tried by running the model's code again, and the nodes that then no longer failed."""

    fix: Fix
    nodes: frozenset[str]


def as_in_a_model_file(change: Change) -> str:
    """
    >>> as_in_a_model_file(SetOptions("head", {"units": 10, "use_bias": False}))
    'set units: 10 and use_bias: false on head'
    """
    match change:
        case SetOptions(node, options):
            return (
                f"set {listed(f'{key}: {spell_option(value)}' for key, value in options.items())} on {node}"
            )
        case Insert(node, _, source, op):
            return f"put {spell_option({'op': op.kind, **vars(op)})} between {source} and {node}"
        case Rewire(node, inputs):
            names = {role: wire.name for role, wire in inputs.items() if wire}
            return f"set inputs: {spell_option(names if len(names) > 1 else next(iter(names.values())))} on {node}"
        case Redeclare(node, template):
            return f"declare {node} as {template}"
