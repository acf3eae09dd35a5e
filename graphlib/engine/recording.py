"""Lets an imported layer's rule hand its work to our ops, so that the rule is also the layer's lowering."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Self

from modelviz.graphlib.engine.check import LOST, Check, Run
from modelviz.graphlib.engine.lowered import infer_as
from modelviz.graphlib.ir.dialect import Dialect
from modelviz.graphlib.ir.lowering import Given, Lowering, Step, steps_of
from modelviz.graphlib.ir.model import Model, Node
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN
from modelviz.graphlib.shapes.tensor import ANY, Tensor


class _Source(NamedTuple):
    tensor: Tensor
    """Kept, so that no other tensor gets its id."""
    operand: Given | Step
    gradient_slots: frozenset[int]
    """The layer's inputs that a gradient goes on to from this tensor."""


@lru_cache(maxsize=16)
def _arriving_at(slot: int) -> tuple[Given, frozenset[int]]:
    return Given(slot), frozenset({slot})


class RecordingCheck(Check):
    """A `Check` that notes which op gave each tensor. A rule that makes a tensor by hand has no lowering."""

    def __init__(self, run: Run, node: Node, inputs: Sequence[Tensor | None]) -> None:
        self.given = [x and Tensor._make(x) for x in inputs]  # copies: one object may stand for two values
        super().__init__(run, node, self.given)
        self.lowers = True
        """A rule clears this when our ops give the right shapes, and say nothing else that is true of the layer."""
        self.exact = True
        """A rule clears this when our ops also have the layer's routes, but would compute other numbers."""
        self.words: Mapping[str, str] = {}
        """The framework's names for the options of our ops, for messages."""
        self.advice: dict[str, str | None] = {}
        """Help by code, in place of what our ops would give."""
        self._sources = {id(x): _Source(x, *_arriving_at(slot)) for slot, x in enumerate(self.given) if x}

    @classmethod
    def silent(cls, dialect: Dialect, op: Op, inputs: Sequence[Tensor | None]) -> Self:
        """A check of `op` by itself, which reports nothing. It serves to find the lowering."""
        names = {"batch": sizes.symbol("batch")}  # or else a reshape would take it for the first axis
        c = cls(Run(Model("", dialect=dialect), names), Node("", op, has_error=True), inputs)
        c.size_guessed = False
        return c

    def word(self, name: str) -> str:
        return self.words.get(name, name)

    def report(self, severity: Any, code: str, message: str, help: str | None, *more: Any, **of: Any) -> None:
        super().report(severity, code, message, self.advice.get(code) or help, *more, **of)

    def ranked(
        self, x: Tensor, rank: int, layout: str = "", help: str | None = None, what: str = ""
    ) -> Tensor:
        """`x` if it has `rank` axes, or else a tensor with that many unknown ones."""
        fits = self.rank(x, rank, rank, layout, what, help)
        return x if fits else x._replace(dims=(LOST if self.size_guessed else ANY,) * rank)

    def apply(self, op: Op, *inputs: Tensor | float | None) -> Tensor:
        """Check `op` on `inputs`, and give its first output."""
        return self.apply_all(op, *inputs)[0]

    def apply_all(self, op: Op, *inputs: Tensor | float | None) -> list[Tensor]:
        outputs = infer_as(
            self, op, [self.policy.scalar(x) if isinstance(x, (int, float)) else x for x in inputs]
        )
        return [self.given_by(y, op, *inputs, output=index) for index, y in enumerate(outputs)]

    def given_by(self, y: Tensor, op: Op, *inputs: Tensor | float | None, output: int = 0) -> Tensor:
        """`y`, which is already worked out, with the note that `op` gives it from `inputs`."""
        operands = tuple([self._operand(x) if isinstance(x, Tensor) else x for x in inputs])
        slots: frozenset[int] = frozenset()
        for x in inputs if y.grad_to is None else [inputs[slot] for slot in y.grad_to]:
            if isinstance(x, Tensor):
                slots |= self._gradient_slots(x)
        y = Tensor._make(y)
        self._sources[id(y)] = _Source(y, Step(op, operands, output), slots)
        return y

    def amended(self, y: Tensor, **known: Any) -> Tensor:
        """The same value as `y`, with something else known of it."""
        result = y._replace(**known)
        if source := self._sources.get(id(y)):
            self._sources[id(result)] = _Source(result, source.operand, source.gradient_slots)
        return result

    def lowering(self, outputs: Sequence[Tensor]) -> Lowering | None:
        """The steps that gave `outputs`, if they say what the layer does."""
        steps = [self._operand(y) for y in outputs]
        vague = _is_vague([option for step in steps_of(steps) for option in vars(step.op).values()])
        if not self.lowers or vague or self.size_guessed or self.unchecked:
            return None
        if self.exact:
            return steps
        inexact = [each._replace(exact=False) for each in steps if isinstance(each, Step)]
        return inexact if len(inexact) == len(steps) else None

    def as_output(self, y: Tensor, also_reached: Sequence[int] = ()) -> Tensor:
        """`y` as an output of the whole layer, whose gradient goes to the layer's own inputs."""
        slots = self._gradient_slots(y).union(also_reached)
        return y._replace(grad_to=None if len(slots) == len(self.given) else tuple(sorted(slots)), weak=False)

    def hand_over(self, c: Check) -> None:
        """Finish, and give what was found to the check that the engine made for the layer."""
        self.finish()
        c.params, c.multiply_adds = self.params, self.multiply_adds
        c.unchecked, c.size_guessed = self.unchecked, self.size_guessed

    def _operand(self, x: Tensor) -> Given | Step:
        if id(x) in self._sources:
            return self._sources[id(x)].operand
        self.lowers = False
        return Given()

    def _gradient_slots(self, x: Tensor) -> frozenset[int]:
        if id(x) in self._sources:
            return self._sources[id(x)].gradient_slots
        return frozenset() if x.grad_to == () else frozenset(range(len(self.given)))


def _is_vague(options: Sequence[object]) -> bool:
    """Whether any of `options` holds a size that is not known."""
    return any(each is UNKNOWN or (isinstance(each, (list, tuple)) and _is_vague(each)) for each in options)
