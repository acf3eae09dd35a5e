"""Judges what trace/escapes.py noted: the places after which no formula is sure, and the runs that are still wanted."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from modelviz.graphlib.frontends.torch.symbolic.conditions import Condition, compared
from modelviz.graphlib.frontends.torch.symbolic.constants import Constants
from modelviz.graphlib.frontends.torch.symbolic.derive import Derivation
from modelviz.graphlib.frontends.torch.symbolic.recipes import Recipes
from modelviz.graphlib.frontends.torch.trace.data import Edge, Escape, Key, Value
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.shapes.sizes import UNKNOWN


class Escaped:
    def __init__(self, derivation: Derivation) -> None:
        self._main, self._others = derivation.main, derivation.others
        self._recipes = Recipes(derivation.readings)

    def edges(self) -> Iterator[tuple[Key, Condition]]:
        """Each condition should hold in some run."""
        for key, event in self._main.events.items():
            if isinstance(event, Edge):
                (a, b), (c, d) = self._recipes.quotient(event.left), self._recipes.quotient(event.right)
                if not isinstance(gap := a * d - c * b, int) and gap is not UNKNOWN:
                    yield key, compared(event.name, gap)

    def losses(self) -> Iterator[Key]:
        """Where a named size decides something in a way that neither a formula nor the runs can follow."""
        for key, event in self._main.events.items():
            if (
                isinstance(event, Escape)
                and self._is_a_loss(key, event)
                or isinstance(event, Invocation)
                and event.name == "getitem"
                and self._picks_unseen(event)
            ):
                yield key

    def _is_a_loss(self, key: Key, event: Escape) -> bool:
        if isinstance(event.source, Value):
            if not (self._constants.bends if event.is_a_size else self._constants.varies)(event.source):
                return False
        elif all(isinstance(part, int) for part in self._recipes.quotient(event.source)):
            return False
        twins = (trial.events.get(key) for trial in self._others)
        return event.number is None or all(
            twin.number == event.number for twin in twins if isinstance(twin, Escape)
        )

    def _picks_unseen(self, call: Invocation) -> bool:
        """As in `x[arange(n) < 2048]`, where the elements of a constant set a size."""
        indices = (each for each in call.values[1:] if each.known is not None and not each.recipe)
        return any(self._constants.bends(each) for each in indices if each.dtype == "bool" or not each.axes)

    @cached_property
    def _constants(self) -> Constants:
        return Constants([trial.events for trial in (self._main, *self._others)])
