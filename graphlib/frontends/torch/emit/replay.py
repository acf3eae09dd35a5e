"""The op of a traced call, which tells the engine what was recorded."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from modelviz.graphlib.base.diagnostics import Diagnostic, Related
from modelviz.graphlib.engine.check import Check
from modelviz.graphlib.engine.ledger import Fault
from modelviz.graphlib.frontends.torch.trace.data import Weight
from modelviz.graphlib.ir.lowering import Lowering
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.shapes.sizes import Size
from modelviz.graphlib.shapes.tensor import Tensor


class Recorded(NamedTuple):
    """A diagnostic, and its evidence as the fields of a `Fault`."""

    diagnostic: Diagnostic
    evidence: dict[str, Any]
    op: Op | None = None
    """That of ours whose rule found it."""


class Replay(Op):
    """Each instance has its own `kind`, `family` and `glyph`."""

    least_inputs = 0

    results: Sequence[Tensor] = ()
    description: str = ""
    ports: tuple[str, ...] = ()
    weights: Sequence[Weight] = ()
    recorded: list[Recorded] = []
    multiply_adds: Size = 0
    unchecked: str | None = None
    lowering: Lowering | None = None
    related: Callable[[], Sequence[Related]] | None = None
    effect: Callable[[], str | None] | None = None

    def hidden_effect(self) -> str | None:
        return self.effect() if self.effect else None

    def places(self) -> Sequence[Related]:
        return self.related() if self.related else ()

    def lower(self, inputs: Sequence[Tensor | None]) -> Lowering | None:
        return self.lowering

    def describe(self) -> str:
        return self.description

    def options(self) -> dict[str, Any]:
        return {"description": self.description} if self.description else {}

    def infer(self, c: Check, *inputs: Tensor | None) -> Sequence[Tensor]:
        for weight in self.weights:
            c.param(
                weight.name, *weight.shape, trainable=weight.trainable, dtype=weight.dtype, key=weight.key
            )
        for diagnostic, evidence, op in self.recorded:
            c.run.ledger.add(Fault(diagnostic, c.node._replace(op=op or self), **evidence))
        c.multiply_adds, c.unchecked = self.multiply_adds, self.unchecked
        if len(self.ports) != len(self.results):
            return self.results
        named: Sequence[Tensor] = _tuple_of(self.ports)(*self.results)
        return named


@cache
def _tuple_of(ports: tuple[str, ...]) -> Any:
    return namedtuple("Results", ports, rename=True)
