"""`If`, `Loop` and `Scan`. A body's nodes stand in the flat model, between an opening node and a closing one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from modelviz.graphlib.base import limits
from modelviz.graphlib.engine.check import Check
from modelviz.graphlib.engine.propagate import Engine
from modelviz.graphlib.frontends.onnx.infer import constants
from modelviz.graphlib.frontends.onnx.infer.context import NOTHING, Call, shaped
from modelviz.graphlib.frontends.onnx.infer.operator import Imported
from modelviz.graphlib.frontends.onnx.infer.progress import progress_of
from modelviz.graphlib.frontends.onnx.infer.sequences import either
from modelviz.graphlib.ir.model import Node, Ref
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.rules import shapes
from modelviz.graphlib.shapes import signs
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.graphlib.shapes.tensor import ANY, Dim, Tensor, tensor

_MOST_PASSES = 5
_MOST_NESTED_TRIALS = 2
"""Past either, a loop's carried values keep only their dtypes."""


def _given(c: Check) -> list[Tensor]:
    return [x or NOTHING for x in c.inputs]


class Branch(Imported):
    """Opens one branch of an `If`. Its input is the condition."""

    when: bool

    def steer(self, c: Check) -> None:
        progress, [condition] = progress_of(c.run), _given(c)
        if not self.when:
            progress.leave(c.run)
        value = constants.scalar(condition)
        certain = isinstance(value, int)
        by_sizes = not certain and condition.value is not None  # then the branch is for sizes that suit it
        progress.enter(
            c.run, reached=not certain or bool(value) == self.when, quiet=by_sizes, certain=certain
        )

    def results(self, c: Call) -> Sequence[Tensor]:
        return _given(c)


class _Closing(Imported):
    def steer(self, c: Check) -> None:
        progress_of(c.run).leave(c.run)


class If(_Closing):
    """Its inputs are the condition, the results of one branch, and those of the other."""

    def results(self, c: Call) -> Sequence[Tensor]:
        condition, *results = _given(c)
        if condition.dtype not in (None, "bool"):
            c.error(
                "dtype", f"the condition must be bool, got {condition}", dtype_of=condition, wanted=["bool"]
            )
        elif c.exceeds(condition.elements, 1):
            c.error("rank", f"the condition must have one element, got {condition}", rank_of=condition)
        then, otherwise = results[: len(results) // 2], results[len(results) // 2 :]
        if isinstance(value := constants.scalar(condition), int):
            return then if value else otherwise
        for a, b in zip(then, otherwise):
            if a.dtype and b.dtype and a.dtype != b.dtype:
                c.error(
                    "dtype-mismatch", f"one branch gives {a}, the other {b}", dtype_of=b, wanted=[a.dtype]
                )
        return list(map(either, then, otherwise))


class _Opening(Imported):
    family = "recurrent"

    def steer(self, c: Check) -> None:
        progress_of(c.run).enter(c.run, reached=True, quiet=False, certain=False)


class _Fixed(Op):
    """Stands in for a node outside the body that a loop is trying."""

    tensors: Mapping[int | str, Tensor]

    def infer(self, c: Check) -> tuple[Tensor, ...]:
        return tuple(self.tensors.get(index, NOTHING) for index in range(int(max(self.tensors)) + 1))


class LoopStart(_Opening):
    """Gives the body's inputs, as templates that hold in every pass.

    Its inputs are the trip count, the condition, the carried values, and then what the body takes from outside.
    """

    kind = "LoopStart"

    body: Sequence[Node] = ()
    carried: Sequence[Ref] = ()
    """The body's condition, and its carried values."""

    def results(self, c: Call) -> Sequence[Tensor]:
        counter = tensor("i64", (), (UNKNOWN,))
        state = _given(c)[1 : self.outputs]
        state[0] = c.inputs[1] or tensor("bool", (), (1,))
        for _ in range(_MOST_PASSES if progress_of(c.run).trials < _MOST_NESTED_TRIALS else 0):
            after = self._try(c, [counter, *state])
            widened = [either(a, b._replace(dtype=a.dtype)) for a, b in zip(state, after or state)]
            if all(a is b for a, b in zip(state, widened)):
                return [counter, *state]
            state = widened
        return [counter, *(Tensor(x.dtype) for x in state)]

    def _try(self, c: Check, arguments: Sequence[Tensor]) -> list[Tensor] | None:
        """What one pass carries on. None if it fails, which checking the body in its place will report."""
        outside: dict[str, dict[int | str, Tensor]] = {c.node.id: dict(enumerate(arguments))}
        for ref, x in zip(c.node.inputs[self.outputs :], _given(c)[self.outputs :]):
            if isinstance(ref, Ref):
                outside.setdefault(ref.node, {})[ref.output] = x
        fixed = [Node(id, _Fixed(tensors)) for id, tensors in outside.items()]
        engine = Engine(c.run.model._replace(nodes=[*fixed, *self.body], outputs=()))
        engine.run.facts = c.run.facts.copy()
        progress = progress_of(engine.run)
        progress.trials = progress_of(c.run).trials + 1
        engine.propagate()
        if progress.faulted:
            return None
        return [engine.nodes[ref.node].result.outputs[int(ref.output)] for ref in self.carried]


class Loop(_Closing):
    """Its inputs are the trip count, the body's inputs but for the counter, and the body's outputs."""

    family = "recurrent"

    carried: int
    conditional: bool

    def results(self, c: Call) -> Sequence[Tensor]:
        limit, *rest = _given(c)
        (going, *before), (again, *after) = rest[: self.carried + 1], rest[self.carried + 1 :]
        unbroken = not self.conditional or constants.scalar(going) == constants.scalar(again) == 1
        trips: Size = signs.clipped(constants.size_in(limit)) if unbroken else UNKNOWN
        for a, b in zip(before, after):
            if a.dtype and b.dtype and a.dtype != b.dtype:
                message = f"a carried value goes in as {a.dtype}, but comes back as {b.dtype}"
                c.error("dtype-mismatch", message, dtype_of=b, wanted=[a.dtype])
        last = after[: self.carried] if c.exceeds(trips, 0) else before
        return [*last, *(_stacked(c, x, 0, c.derived(trips, ())) for x in after[self.carried :])]


def _stacked(c: Check, x: Tensor, axis: int, count: Dim) -> Tensor:
    return shaped(shapes.inserted(c, x, x.dims, axis, count), dtype=x.dtype)


class ScanStart(_Opening):
    """Gives the body's inputs: the states, and one slice of each scanned input. Last comes the number of slices."""

    kind = "ScanStart"

    states: int

    def results(self, c: Call) -> Sequence[Tensor]:
        states, scanned = _given(c)[: self.states], _given(c)[self.states :]
        slices, count = [], ANY
        for x, axis in zip(scanned, c.per_axis("scan_input_axes", len(scanned), 0, least=-limits.SIZE)):
            if (position := c.axis(x, axis)) is not None:
                length = x.dims[position]
                message = f"the scanned inputs must be equally long, got {count.size} and {length.size}"
                count = c.fits(count, length, message)
            slices.append(
                shaped(None if position is None else shapes.reduce(c, x, [axis], False), dtype=x.dtype)
            )
        return [*(shaped(x.dims, dtype=x.dtype) for x in states), *slices, tensor("i64", (), (count.size,))]


class Scan(_Closing):
    """Its inputs are the number of slices, the first states, and the body's outputs."""

    family = "recurrent"

    states: int

    def results(self, c: Call) -> Sequence[Tensor]:
        count, *rest = _given(c)
        before, scanned = rest[: self.states], rest[2 * self.states :]
        for first, after in zip(before, rest[self.states :]):
            if first.rank is not None:
                c.expect(after, "the next state", *first.dims, why="like the first")
        axes = c.per_axis("scan_output_axes", len(scanned), 0, least=-limits.SIZE)
        length = c.derived(constants.size_in(count), ())
        return [*before, *(_stacked(c, x, axis, length) for x, axis in zip(scanned, axes))]
