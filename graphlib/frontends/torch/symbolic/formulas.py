"""The sizes of a trace as a report shows them: numbers, or formulas in the inputs' names."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from math import prod

from modelviz.graphlib.analysis.training.axes.batch import is_named_time
from modelviz.graphlib.frontends.torch.lower.calls import multiplies, multiply_adds, with_numbers
from modelviz.graphlib.frontends.torch.lower.table import Array
from modelviz.graphlib.frontends.torch.symbolic.conditions import Binding
from modelviz.graphlib.frontends.torch.symbolic.derive import Trial
from modelviz.graphlib.frontends.torch.symbolic.search import Found
from modelviz.graphlib.frontends.torch.tensors import leaves
from modelviz.graphlib.frontends.torch.trace.data import (
    OUTPUT,
    Axis,
    Call,
    Event,
    Finding,
    Key,
    Reading,
    Trace,
    Value,
)
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.graphlib.shapes.tensor import UNRANKED, Dim, Tensor


def tensor_of(value: Value, shape: Sequence[Size] | None) -> Tensor:
    dims = tuple(Dim(size, origin=_id(axis.origin)) for axis, size in zip(value.axes, shape or ()))
    dtype = None if value.dtype_guessed else value.dtype
    origins = _id(value.dtype_origin), _id(value.rank_origin)
    return Tensor(dtype, UNRANKED if value.rank_guessed or shape is None else dims, None, *origins)


def _id(call: Call | None) -> str | None:
    return call.id if call else None


def _events_from(trial: Trial, keys: Sequence[Key | None]) -> Sequence[Event]:
    """From the earliest of `keys` on."""
    positions = [trial.positions[key] for key in keys if key]
    return trial.trace.events[min(positions) :] if positions else ()


class PlainSizes:
    """For inputs whose sizes are all numbers."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.binding: Binding = {}
        self.other_bindings: Sequence[Binding] = ()
        """Those of the other runs that got through."""
        self.after_a_loss: Sequence[Event] = ()
        """What follows the first place, in anyone's code, where a named size may lead another way than in any run."""
        self.multiples: dict[str, int] = {}
        self._costs: dict[Hashable, Size] = {}
        self.in_branches: Collection[Hashable] = ()

    def of(self, axis: Axis) -> Size:
        return UNKNOWN if axis.doubtful else axis.size

    def shape_of(self, value: Value) -> Sequence[Size] | None:
        """None for an unknown rank."""
        return [UNKNOWN if axis.doubtful else axis.size for axis in value.axes]

    def shape_of_output(self, index: int) -> Sequence[Size] | None:
        """It may differ from that of the call which gave it, if another call gives it at other sizes."""
        return self.shape_of(self.trace.outputs[index][1])

    def tensor(self, value: Value) -> Tensor:
        return tensor_of(value, self.shape_of(value))

    def prepared(self, call: Invocation) -> Invocation | None:
        """`call`, ready to be lowered."""
        return with_numbers(call)

    def may_be_a_batch_of_one(self, first: Axis) -> bool:
        """For the first axis of an input. Under a name such as `seq`, it is no batch at all."""
        size = self.of(first)
        return size == 1 if isinstance(size, int) else not is_named_time(Dim(size))

    def varies(self, call: Call, found: Finding) -> bool:
        """Whether the words that `found` quotes hold a number that is another at other sizes."""
        return False

    def multiply_adds(self, node: Call) -> Size:
        return sizes.total(self._multiply_adds(call) for call in node.invocations if multiplies(call))

    def _multiply_adds(self, call: Invocation) -> Size:
        """Each block of a model makes the same few calls, so each is counted once."""
        if (ready := self.prepared(call)) is None:
            return UNKNOWN
        items = (x.shape if isinstance(x, Array) else str(x) for x in leaves((ready.args, ready.kwargs)))
        key = call.function, *call.kwargs, *items
        if key not in self._costs:
            self._costs[key] = multiply_adds(ready)
        return self._costs[key]


class Formulas(PlainSizes):
    def __init__(self, found: Found) -> None:
        self._derivation, self._needs = found.derivation, found.needs
        super().__init__(found.derivation.main.trace)
        self.binding = found.derivation.main.binding
        self.in_branches = found.in_branches
        self.multiples = {
            name: m.modulus for name, m in found.needs.facts.multiples.items() if not m.remainder
        }
        self._shown: dict[Size, Size] = {}
        main = self._derivation.main
        lost = [key for key in found.losses if getattr(key[0], "users_location", None)][:1]
        late = _events_from(main, [*lost, found.untried])
        self.after_a_loss = _events_from(main, [*found.losses[:1], found.untried])
        self._unsure = {id(value.axes) for event in late for value in getattr(event, "outputs", ())}
        """The values that another way of some branch, which no run took, may give other sizes."""
        self._is_after_an_escape = bool(lost)
        self.other_bindings = [trial.binding for trial in self._derivation.others if not trial.failed]
        branches = self._derivation.branches.values()
        condition, leeway = self._needs.describe(self.binding, self.other_bindings, branches)
        self._has_leeway = bool(leeway)
        """Sizes other than the multiples work too, so a formula may not be simplified as if they didn't."""
        if self._needs.for_multiples:
            self._add_size_condition(condition + leeway)

    def _show(self, size: Size) -> Size:
        if size not in self._shown:
            self._shown[size] = size if self._has_leeway else self._reduced(self._needs.facts.simplify(size))
        return self._shown[size]

    def _reduced(self, size: Size) -> Size:
        """`2*(h//8)` is `h//4` once `h` is a multiple of 8."""
        match list(sizes.terms_of(size).items()):
            case [((sizes.Atom(_, "//", (top, int(divisor))),), times)] if times > 1 and divisor % times == 0:
                if self.multiples.get(sizes.name_of(top) or "", 1) % divisor == 0:
                    return top // (divisor // times)
        return size

    def of(self, axis: Axis) -> Size:
        if axis.doubtful or axis.is_weight:
            return super().of(axis)
        if axis in self._derivation.axes:
            return self._show(self._derivation.axes[axis])
        if axis.parents and prod(parent.size for parent in axis.parents) == axis.size:
            return sizes.product(map(self.of, axis.parents))
        return UNKNOWN if axis.parents else axis.size

    def shape_of(self, value: Value) -> Sequence[Size] | None:
        if id(value.axes) not in self._derivation.shapes:
            return [self.of(axis) for axis in value.axes]
        shape = self._derivation.shapes[id(value.axes)]
        if shape is not None and id(value.axes) in self._unsure:
            return self._on_either_way(value, shape)
        return shape and [self._show(size) for size in shape]

    def _on_either_way(self, value: Value, shape: Sequence[Size]) -> list[Size]:
        """After a comparison that couldn't even be read, only the sizes that weights set are sure."""
        kept = (axis.is_weight or not self._is_after_an_escape for axis in value.axes)
        return [size if is_kept and isinstance(size, int) else UNKNOWN for size, is_kept in zip(shape, kept)]

    def shape_of_output(self, index: int) -> Sequence[Size] | None:
        reading = self._derivation.main.events[OUTPUT, index + 1]
        assert isinstance(reading, Reading)
        if id(reading.value.axes) in self._unsure:
            return self.shape_of(reading.value)
        shape = self._derivation.readings.get(reading)
        if shape and self._is_after_an_escape:
            return self._on_either_way(reading.value, shape)
        return shape and [self._show(size) for size in shape]

    def prepared(self, call: Invocation) -> Invocation | None:
        return self._derivation.calls.get(call)

    def varies(self, call: Call, found: Finding) -> bool:
        failed = (
            each for trial in self._derivation.others for each in trial.failed if each.place == call.place
        )
        quotes = {twin.errors[0].quoted for twin in failed}
        return quotes != {found.quoted} and any(map(str.isdigit, found.quoted))

    def _add_size_condition(self, message: str) -> None:
        """Warn once, at the last call that made a multiple stricter."""
        events, key = self._derivation.main.events, self._needs.for_multiples[-1].key
        position = list(events).index(key) if key in events else 0
        around = (*self.trace.events[position:], *self.trace.events[:position][::-1])
        node = next((event.node for event in around if isinstance(event, Invocation)), self.trace.calls[-1])
        at = None if isinstance(events.get(key), Invocation) else getattr(key[0], "users_location", None)
        help = "other sizes fail here when the model runs; pad the input to such a size"
        node.findings.append(Finding("size-condition", message, help, severity="warning", location=at))
