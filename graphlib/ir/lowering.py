"""An imported layer, said again with our own ops.

The layer keeps its own name and kind for pictures and reports. Everything that needs to know what it *does*, such as
a shape rule, an analysis or an export, reads its lowering instead, and so is written once for all front ends.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from modelviz.graphlib.ir.op import Op


class NoRule(Exception):
    """A lowering or a trait has no answer for this use of an op. Any other exception in one is our bug."""


class Given(NamedTuple):
    """The layer's own input number `slot`."""

    slot: int = 0


class Step(NamedTuple):
    """One output of one of our ops. Steps that hold the very same `op` object are one application of it.

    A dense layer with an activation is `Step(Relu(), (Step(Dense(8), (Given(),)),))`.
    """

    op: Op
    inputs: tuple[Operand, ...] = (Given(),)
    output: int = 0
    sizes_read_from: tuple[frozenset[int] | None, ...] = ()
    """For each size of a reshape, the input's axes whose sizes the author multiplied to get it.

    It is empty for a size that was worked out in another way, such as `n // 2`, and None where that is not known.
    """
    exact: bool = True
    """False if the layer has this step's shape and routes, but computes other values. Export refuses such a step."""


Operand: TypeAlias = Given | Step | int | float | None
"""A bare number is itself, and None an optional input that is left out."""

Lowering: TypeAlias = Sequence[Step | Given]
"""What gives each of the layer's outputs."""


def chain(first: Op, *rest: Op, inputs: tuple[Operand, ...] = (Given(),)) -> Lowering:
    """The lowering of a layer with one output, in which each op takes the result of the one before."""
    step = Step(first, inputs)
    for op in rest:
        step = Step(op, (step,))
    return (step,)


def steps_of(lowering: Lowering) -> list[Step]:
    """Each application in `lowering` once, after those that feed it."""
    found: dict[int, Step] = {}
    _add_steps(lowering, found)
    return list(found.values())


def _add_steps(operands: Sequence[Operand], found: dict[int, Step]) -> None:
    for operand in operands:
        if isinstance(operand, Step) and id(operand.op) not in found:
            _add_steps(operand.inputs, found)
            found[id(operand.op)] = operand


def is_exact(lowering: Lowering) -> bool:
    """Whether `lowering` computes the layer's values in eval mode, given the layer's weights and stored arrays."""
    operands = [*lowering, *(each for step in steps_of(lowering) for each in step.inputs)]
    return all(each.exact for each in operands if isinstance(each, Step))
