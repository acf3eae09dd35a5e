"""The op of a node that can't be judged."""

from __future__ import annotations

from modelviz.graphlib.engine.check import Check
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.shapes.tensor import Tensor


class Unknown(Op):
    """Takes anything. Nothing is known of its outputs, of which any name or number may be asked."""

    least_inputs = 0

    called: str
    reason: str

    @property
    def kind(self) -> str:  # type: ignore[override]
        return self.called

    def describe(self) -> str:
        return ""

    def infer(self, c: Check, *inputs: Tensor | None) -> Tensor:
        c.unchecked = self.reason
        return c.output(None, None)
