"""Nodes that are no layer of the model: the edges of a nested model, and constants."""

from __future__ import annotations

from collections.abc import Sequence

from modelviz.graphlib.engine.check import LOST, Check
from modelviz.graphlib.frontends.common.steps import Unlisted, stored_lowering
from modelviz.graphlib.frontends.keras.rules.layers.wrappers import all_steps, one_step
from modelviz.graphlib.ir.lowering import Given, Lowering
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.shapes.tensor import ANY, UNRANKED, Dim, Tensor


class EachStep(Op):
    """Before a model that `TimeDistributed` applies."""

    kind = "TimeDistributed"
    family = "shape"

    def infer(self, c: Check, x: Tensor) -> Tensor:
        return c.output(one_step(c, x).dims, x.dtype)


class JoinSteps(Op):
    """After such a model: its outputs get back the time axis of `x`."""

    kind = "TimeDistributed"
    family = "shape"

    def infer(self, c: Check, x: Tensor, *steps: Tensor) -> tuple[Tensor, ...]:
        return tuple(all_steps(c, x, step) for step in steps)


class InnerInput(Unlisted):
    """An input of a nested model. Keras casts what arrives, and adds or drops a last axis of 1."""

    kind = "InputLayer"
    family = "shape"

    declared: Tensor
    strict: bool
    """A Functional model refuses other sizes. A Sequential only hands them on."""

    def lower(self, inputs: Sequence[Tensor | None]) -> Lowering | None:
        x = inputs[0] if inputs else None
        return (Given(),) if x and (x.rank, x.dtype) == (self.declared.rank, self.declared.dtype) else None

    def infer(self, c: Check, x: Tensor | None = None) -> Tensor:
        declared, dims = self.declared, UNRANKED if x is None else x.dims
        dtype = declared.dtype or (x.dtype if x else None)
        if x is not None and x.rank is None and declared.rank:
            return c.output((ANY, *declared.dims[1:]), dtype)
        if x is None or not x.rank or not declared.rank:
            return c.output(dims, dtype)
        if x.rank == declared.rank + 1 and dims[-1].size == 1:
            dims = dims[:-1]
        elif x.rank == declared.rank - 1 and declared.dims[-1].size == 1:
            dims = (*dims, Dim(1))
        problem = f"the nested model takes {declared}, but gets {x}"
        help = "build the nested model with an Input of the shape that arrives, or None where sizes may vary"
        if len(dims) != declared.rank:
            if not self.strict:
                return c.output(dims, dtype)
            c.error("rank", problem, help, rank_of=x)
            return c.output((LOST, *declared.dims[1:]), dtype)
        kept = [dims[0]]
        for got, wanted in zip(dims[1:], declared.dims[1:]):
            width = len(kept) == len(dims) - 1 and not isinstance(got.size, int)  # weights were built for it
            if isinstance(wanted.size, int) and (self.strict or width):
                got = c.same(got, wanted, problem, help)
            kept.append(got)
        return c.output(kept, dtype)


class Constant(Unlisted):
    """An array that a call was given."""

    family = "input"

    template: Tensor

    def lower(self, inputs: Sequence[Tensor | None]) -> Lowering | None:
        return stored_lowering(self.template)

    def infer(self, c: Check) -> Tensor:
        return c.output(self.template.dims, self.template.dtype)._replace(weak=self.template.weak)
