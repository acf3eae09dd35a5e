"""The domain of time, for a model that is demanded to be causal: what a change to its later positions reaches."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from modelviz.graphlib import ops
from modelviz.graphlib.analysis.training.axes.flow import Flow
from modelviz.graphlib.analysis.training.mask_entries import Masks
from modelviz.graphlib.analysis.training.steps import Step, Value
from modelviz.graphlib.engine.inputs import Source
from modelviz.graphlib.ir.routes import Route

_ATTENTIONS = ops.Attention, ops.ScaledDotProductAttention


class Reach(NamedTuple):
    positions: dict[int, frozenset[int]]
    """By axis. An element may have changed if any of its positions is listed."""
    leak: Step | None = None
    """The step since which an earlier position has been among them, or all have."""
    lost_at: Step | None = None
    """A step that time could not be followed through."""
    is_masked: bool = False
    """It holds attention weights that are 0 for every later key."""


class Future:
    def __init__(self, flow: Flow, masks: Masks) -> None:
        model = flow.steps.model
        self.is_needed = bool(model.causal) and not model.testimony.was_heard
        self.reach: dict[Value, Reach] = {}
        self._flow, self._masks, self._name = flow, masks, model.causal or ""
        self._length = 0

    def visit(self, step: Step) -> None:
        for output in step.outputs:
            if isinstance(step.op, Source):
                for axis in output.tensor.axes_named(self._name) if output.shape else ():
                    self._length = size = (output.shape or ())[axis]
                    self.reach[output] = Reach({axis: frozenset(range(size // 2, size))})
            elif given := [self.reach[each] for each in step.values if each in self.reach]:
                self.reach[output] = self._through(step, output, given)

    def _through(self, step: Step, output: Value, given: list[Reach]) -> Reach:
        leak = next((each.leak for each in given if each.leak), None)
        lost_at = next((each.lost_at for each in given if each.lost_at), None)
        routes, reading = self._flow.steps.routes_to(output), self._masks.readings.get(step)
        hides_the_future = bool(reading and reading.sense == "causal" and not reading.is_over_queries)
        has_a_strange_mask = isinstance(step.op, _ATTENTIONS) and self._masks.mask_of(step) and not reading
        if routes is None or (has_a_strange_mask and not step.op.causal):
            return Reach({}, leak, lost_at or step)
        spares_the_past = hides_the_future or (
            given[0].is_masked and isinstance(step.op, ops.Matmul | ops.Einsum)
        )
        positions: dict[int, frozenset[int]] = {}
        is_everywhere = any(each.leak and not each.positions for each in given)
        for value, its_routes in zip(step.inputs, routes.inputs):
            if not isinstance(value, Value) or value not in self.reach:
                continue
            for axis, changed in self.reach[value].positions.items():
                route = self._regrouped(value, axis, output) if routes.regrouping else its_routes[axis]
                if route.how in ("unknown", "picked", "regrouped"):
                    lost_at = lost_at or step
                elif route.how == "ignored" or (route.how == "across" and spares_the_past):
                    continue
                elif route.to is None:
                    is_everywhere |= not changed.isdisjoint(route.reads(0, (value.shape or ())[axis]))
                else:
                    sizes = (value.shape or ())[axis], (output.shape or ())[route.to]
                    positions[route.to] = positions.get(route.to, frozenset()) | _moved(
                        route, changed, *sizes
                    )
        is_early = any(
            changed and min(changed) < self._cut((output.shape or ())[at])
            for at, changed in positions.items()
        )
        is_masked = (hides_the_future and bool(step.op.normalizes)) or (
            given[0].is_masked and len(step.values) == 1
        )
        if is_everywhere:
            return Reach({}, leak or step, lost_at)
        return Reach(positions, (leak or step) if is_early else None, lost_at, is_masked)

    def _cut(self, size: int) -> int:
        """Where the later positions start, on an axis that may have been strided or stretched."""
        start = self._length // 2
        return start if self._length - 1 <= size < 2 * self._length else size * start // self._length

    def _regrouped(self, value: Value, axis: int, output: Value) -> Route:
        old, new = self._flow.axes[value], self._flow.axes[output]
        is_whole = new.count(old[axis]) == old.count(old[axis])
        places = [at for at, each in enumerate(new) if each == old[axis]]
        return Route(places[old[:axis].count(old[axis])]) if is_whole else Route(None, "regrouped")


@lru_cache(maxsize=64)
def _moved(route: Route, changed: frozenset[int], before: int, after: int) -> frozenset[int]:
    if route.how == "kept":
        return changed
    return frozenset(at for at in range(after) if not changed.isdisjoint(route.reads(at, before)))
