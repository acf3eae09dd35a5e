"""Works out the formula of each size in a run, from the rules of our ops and the traced code's own arithmetic.

Each formula is compared with the same call in the other runs. One that fails there is replaced, or becomes unknown.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from modelviz.graphlib.frontends.torch.faults.bugs import reporting_bugs
from modelviz.graphlib.frontends.torch.lower.calls import arguments_of, lower_call, templates_of, with_sizes
from modelviz.graphlib.frontends.torch.lower.table import Array, TrialFloat
from modelviz.graphlib.frontends.torch.symbolic.conditions import Binding, Condition, compared
from modelviz.graphlib.frontends.torch.symbolic.evidence import Evidence, Numbers
from modelviz.graphlib.frontends.torch.symbolic.recipes import Recipes
from modelviz.graphlib.frontends.torch.symbolic.shared_rules import Derived, SharedRules
from modelviz.graphlib.frontends.torch.tensors import leaves
from modelviz.graphlib.frontends.torch.trace.data import (
    Axis,
    Comparison,
    Event,
    Key,
    Quotient,
    Reading,
    Trace,
    Value,
)
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.frontends.torch.trace.measured import Measured, exact_fraction
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size

Shape: TypeAlias = tuple[Size, ...]

_AXIS_NUMBERS = 4
"""A plain number up to this, or up to a tensor's rank, is an axis or an option, even if no other run confirms it."""


class Trial:
    """One run, at one number for each name."""

    def __init__(self, binding: Binding, trace: Trace) -> None:
        self.binding = binding
        self.trace = trace
        self.failed = trace.failed

    @cached_property
    def events(self) -> dict[Key, Event]:
        return self.trace.keyed_events()

    @cached_property
    def positions(self) -> dict[Key, int]:
        return {key: position for position, key in enumerate(self.events)}


class Need(NamedTuple):
    """A condition, and the call or the comparison that sets it."""

    condition: Condition
    key: Key


class Derivation:
    def __init__(self, main: Trial, others: Sequence[Trial], inputs: Sequence[Sequence[Size]]) -> None:
        self.main, self.others = main, others
        self.evidence = Evidence([trial.binding for trial in (main, *others)])
        self.shapes: dict[int, Shape | None] = {}
        """By the identity of a value's axes, which a copy of the value shares. None is an unknown rank."""
        self.axes: dict[Axis, Size] = {}
        self.readings: dict[Reading, Shape] = {}
        self.needs: list[Need] = []
        """What the calls need in order to run."""
        self.branches: dict[Key, Condition] = {}
        """What each comparison found to be so."""
        self._recipes, self._rules = Recipes(self.readings), SharedRules(main.binding)
        self._items: dict[Invocation, list[Any]] = {}
        """The leaves of each call's arguments, with formulas in place of sizes."""
        self._confirmed: dict[int, Sequence[Value | None]] = {}
        """For each of `shapes` with no unknown size, the values in all the runs that have it."""
        self._derived: dict[Hashable, Derived] = {}
        self._settled: dict[Hashable, Shape] = {}
        self._compared: set[Hashable] = set()
        self._rounded: set[Axis] = set()
        """Axes that were scaled by a float whose rounding no formula follows."""
        for call, shape in zip(main.trace.calls, inputs):
            self._store(call.outputs[0], tuple(shape))
        witnesses = [self._events_of(trial) for trial in others]
        for key, event in main.events.items():
            twins: list[Any] = [event, *[events.get(key) for events in witnesses]]
            if isinstance(event, Invocation):
                self._call(key, twins)
            elif isinstance(event, Reading):
                self._reading(twins)
            elif isinstance(event, Comparison):
                self._comparison(key, event)
            elif isinstance(event, Quotient):
                top, bottom = self._recipes.quotient(event.recipe)
                self.evidence.remember([sizes.floor_divide(top, bottom), sizes.ceil_divide(top, bottom)])

    @cached_property
    def calls(self) -> dict[Invocation, Invocation]:
        """Each call with formulas in place of its sizes, ready to be lowered."""
        return {call: with_sizes(call, items) for call, items in self._items.items()}

    def _ready(self, call: Invocation | None) -> Invocation | None:
        return with_sizes(call, self._items[call]) if call and call in self._items else None

    def _events_of(self, trial: Trial) -> Mapping[Key, Event]:
        """What a run did, up to an error that the main run doesn't have. After that, its sizes are made up."""
        shared = {call.place for call in self.main.failed}
        end = next((call.failed_at for call in trial.failed if call.place not in shared), None)
        return trial.events if end is None else dict(list(trial.events.items())[:end])

    def _store(self, value: Value, shape: Shape | None, twins: Sequence[Value | None] = ()) -> None:
        key = id(value.axes)
        self.shapes[key] = shape
        self._confirmed[key] = () if shape is None or any(size is UNKNOWN for size in shape) else twins
        for axis, size in zip(value.axes, shape or ()):
            self.axes.setdefault(axis, size)
        self.evidence.remember(shape or ())

    def _settle(self, guess: Sequence[Size], twins: Sequence[Value | None], near: Shape = ()) -> Shape | None:
        """The shape that the twins have, which is `guess` where that holds. None if their ranks differ."""
        if self._rounded and twins[0]:
            shape = self._settle_by_the_runs(guess, twins, near)
            lost = [not self._rounded.isdisjoint(axis.ancestry()) for axis in twins[0].axes]
            return shape and tuple(
                UNKNOWN if is_lost and not isinstance(size, int) else size
                for size, is_lost in zip(shape, lost)
            )
        return self._settle_by_the_runs(guess, twins, near)

    def _settle_by_the_runs(
        self, guess: Sequence[Size], twins: Sequence[Value | None], near: Shape
    ) -> Shape | None:
        is_guess = twins[0] is not None and twins[0].rank_guessed
        seen = tuple([_sizes_of(twin) if twin and twin.rank_guessed == is_guess else None for twin in twins])
        key = tuple(guess), seen, near
        if key not in self._settled:
            if any(shape is not None and len(shape) != len(guess) for shape in seen):
                return None
            shape = []
            for at, size in enumerate(guess):
                numbers = tuple([None if each is None else each[at] for each in seen])
                is_doubtful = any(each is not None and each[at] is None for each in seen)
                shape.append(UNKNOWN if is_doubtful else self.evidence.settle(size, numbers, near))
            self._settled[key] = tuple(shape)
        return self._settled[key]

    def _arriving(self, twins: Sequence[Value | None]) -> Shape | None:
        """The shape of a value where it is used. In another run it may have come by another branch."""
        value = twins[0]
        assert value
        key = id(value.axes)
        if value.weight is not None and value.base is None and key not in self.shapes:
            return value.shape
        if self._confirmed.get(key) == twins and not self._rounded:
            return self.shapes[key]
        return self._settle(self.shapes.get(key, value.shape) or [UNKNOWN] * value.rank, twins)

    def _reading(self, twins: Sequence[Reading | None]) -> None:
        reading = twins[0]
        assert reading
        shape = self._arriving([twin.value if twin else None for twin in twins])
        if shape is not None:
            self.readings[reading] = shape
        if id(reading.value.axes) not in self.shapes:
            self._store(reading.value, shape)

    def _comparison(self, key: Key, event: Comparison) -> None:
        (a, b), (c, d) = self._recipes.quotient(event.left), self._recipes.quotient(event.right)
        gap = a * d - c * b
        if isinstance(gap, int):
            return
        condition = compared(event.name, gap)
        condition = condition if event.answer else condition.negated()
        if gap is UNKNOWN or not condition.holds(self.main.binding):
            self.evidence.has_guessed |= not self.main.trace.made_up_numbers
            return
        self.branches[key] = condition
        if gap not in self._compared:
            self._compared.add(gap)
            self.evidence.remember(self._recipes.ways_to_join(event.left, event.right))

    def _call(self, key: Key, twins: Sequence[Invocation | None]) -> None:
        call = twins[0]
        assert call
        items, near = self._arguments(twins)
        derived = Derived()
        if items is not None:
            self._items[call] = items
            with reporting_bugs(call.node):
                derived = self._derive(call, items)
        passed = [twin if twin and twin.has_failed == call.has_failed else None for twin in twins]
        outputs = []
        for index, value in enumerate(call.outputs):
            guess = derived.shapes[index] if index < len(derived.shapes) else None
            if guess is None or len(guess) != value.rank:
                guess = [axis.size if axis.is_weight else UNKNOWN for axis in value.axes]
            same = [twin.outputs[index] if twin and index < len(twin.outputs) else None for twin in passed]
            if _scales_inexactly(call):
                self._rounded.update(value.axes[2:])
            outputs.append(self._settle(guess, same, near))
            self._store(value, outputs[-1], same)
        self._note_needs(key, twins, derived)
        if call.name == "split" and not call.has_failed and outputs and outputs[0]:
            self.evidence.remember(_counts_of_parts(self._ready(call)))

    def _arguments(self, twins: Sequence[Invocation | None]) -> tuple[list[Any] | None, Shape]:
        """The call's arguments with formulas, or None if they differ in kind between runs; and all their sizes."""
        call = twins[0]
        assert call
        lists = [_arguments_of(twin) if twin else None for twin in twins]
        own = lists[0] or []
        kinds = list(map(type, own))
        if any(each is not None and list(map(type, each)) != kinds for each in lists[1:]):
            known = (self.shapes.get(id(value.axes)) or () for value in call.values[:4])
            return None, tuple(size for shape in known for size in shape)
        items, near, is_whole = list(own), list[Size](), True
        for at, given in enumerate(leaves((call.args, call.kwargs))):
            if kinds[at] is Value:
                shape = self._arriving([each[at] if each else None for each in lists])
                is_whole &= shape is not None
                items[at] = Array(call, given, shape or ())
                near += shape or ()
            elif kinds[at] is int:
                numbers = tuple([each[at] if each else None for each in lists])
                items[at] = self._number(call, given, numbers, near)
                near.append(items[at])
            elif kinds[at] is float and any(each and each[at] != own[at] for each in lists[1:]):
                items[at] = TrialFloat(own[at])
        varying = tuple(
            dict.fromkeys(size for size in near if not isinstance(size, int) and size is not UNKNOWN)
        )
        return items if is_whole else None, varying

    def _number(self, call: Invocation, given: Any, numbers: Numbers, near: Sequence[Size]) -> Size:
        if isinstance(given, Measured) and any(axis.doubtful for axis in given.axes):
            return UNKNOWN
        if isinstance(given, Measured | Value) and (size := self._recipes.whole(given.recipe)) is not UNKNOWN:
            return self.evidence.settle(size, numbers, near)
        number = numbers[0] or 0
        if numbers.count(None) == len(numbers) - 1:  # no other run got here, so it may come from a size
            largest = max([_AXIS_NUMBERS, *(value.rank for value in call.values)])
            return number if abs(number) <= largest else UNKNOWN
        return self.evidence.settle(number, numbers, near)

    def _derive(self, call: Invocation, items: Sequence[Any]) -> Derived:
        described = [
            (each.shape, each.dtype, each.is_own) if isinstance(each, Array) else each for each in items
        ]
        key: Hashable = call.function, call.name, len(call.args), len(call.outputs), *call.kwargs, *described
        try:
            derived = self._derived.get(key)
        except TypeError:  # such as for a NumPy array
            key, derived = call, None
        if derived is None:
            lowering = lower_call(with_sizes(call, items))
            derived = self._rules.apply(lowering, templates_of(call, items)) if lowering else Derived()
            self._derived[key] = derived
        return derived

    def _note_needs(self, key: Key, twins: Sequence[Invocation | None], derived: Derived) -> None:
        """A condition is believed only if it holds in every run that got through the call."""
        conditions = [each for each in derived.conditions if each.sign == "=="]
        if any(twin and twin.has_failed for twin in twins):
            conditions = [*derived.conditions, *self._likely_bounds(twins, derived)]
        for condition in conditions:
            trials = zip((self.main, *self.others), twins)
            if all(condition.holds(trial.binding) for trial, twin in trials if twin and not twin.has_failed):
                self.needs.append(Need(condition, key))

    def _likely_bounds(self, twins: Sequence[Invocation | None], derived: Derived) -> list[Condition]:
        """No axis of the result is empty, and positions that count along an axis stay within their table."""
        results = [size for shape in derived.shapes[:1] for size in shape or ()]
        gaps = [size - 1 for size in results]
        call = self._ready(twins[0])
        if call and call.name == "embedding" and not call.is_malformed:
            ids, table = call.get(0, "input"), call.get(1, "weight")
            gaps += [table.shape[0] - size for size in ids.shape[-1:]]
        return [Condition(gap, ">=") for gap in gaps if not isinstance(gap, int) and gap is not UNKNOWN]


def _arguments_of(call: Invocation) -> list[Any]:
    if call.plain_arguments is None:
        call.plain_arguments = arguments_of(call)
    return call.plain_arguments


def _scales_inexactly(call: Invocation) -> bool:
    """No formula follows the rounding of a factor such as 0.7, though one may fit every run."""
    factors = leaves(call.get(2, "scale_factor")) if call.name == "interpolate" else []
    return any(isinstance(factor, float) and exact_fraction(factor) is None for factor in factors)


def _sizes_of(value: Value) -> Numbers:
    return tuple([None if axis.doubtful else axis.size for axis in value.axes])


def _counts_of_parts(call: Invocation | None) -> list[Size]:
    """How many parts a split gives. A loop over them may stack as many results."""
    each = call and call.get(1, "split_size_or_sections", "split_size")
    if call is None or not isinstance(each, int) or not each:
        return []
    return [sizes.ceil_divide(call.get(0, "tensor").shape[call.get(2, "dim", default=0)], each)]
