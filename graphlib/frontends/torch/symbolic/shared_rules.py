"""Runs our ops' rules on one lowered call, for the formulas of its sizes and the conditions that it sets."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from modelviz.graphlib.engine.check import Check, Run
from modelviz.graphlib.engine.lowered import infer_lowering
from modelviz.graphlib.frontends.torch.dialect import DIALECT
from modelviz.graphlib.frontends.torch.symbolic.conditions import Condition
from modelviz.graphlib.ir.lowering import Lowering
from modelviz.graphlib.ir.model import Model, Node
from modelviz.graphlib.ops.unchecked import Unknown
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.graphlib.shapes.tensor import Tensor

_NODE = Node("call", Unknown("call", ""))


class Derived(NamedTuple):
    shapes: Sequence[Sequence[Size] | None] = ()
    conditions: Sequence[Condition] = ()
    """What the rules took for granted. One whose gap is a number is broken at every size."""


class _Listening(Check):
    """Takes every comparison as met, and keeps it. The run has already said whether the call fails."""

    __slots__ = ("conditions",)

    conditions: list[Condition]

    def report(self, *fault: Any, **evidence: Any) -> None:
        pass

    def equal(self, a: Size, b: Size) -> bool:
        if a != b and (gap := a - b) is not UNKNOWN:
            self.conditions.append(Condition(gap, "=="))
        return True

    def divides(self, divisor: Size, size: Size) -> bool:
        return divisor == 0 or self.equal(size % divisor, 0)

    def exceeds(self, a: Size, b: Size) -> bool:
        if not isinstance(gap := b - a, int) and gap is not UNKNOWN:
            self.conditions.append(Condition(gap, ">="))
        return super().exceeds(a, b)


class SharedRules:
    def __init__(self, names: Iterable[str]) -> None:
        self._run = Run(Model("", dialect=DIALECT), {name: sizes.symbol(name) for name in names})

    def apply(self, lowering: Lowering, inputs: Sequence[Tensor]) -> Derived:
        c = _Listening(self._run, _NODE, inputs)
        c.conditions = []
        outputs = infer_lowering(c, lowering)
        return Derived([output.shape for output in outputs], c.conditions)
