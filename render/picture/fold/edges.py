"""What feeds each layer that is drawn, where a copy counts as its twin in the first."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from modelviz.render.picture.fold.layers import Feed
from modelviz.render.picture.fold.outline import Outline
from modelviz.render.picture.fold.parts import Part

_FEW_COPIES = 4


class Edges:
    def __init__(self, outline: Outline) -> None:
        self._layers = layers = outline.layers
        self._shown_for = shown_for = cache(outline.shown_for)
        parts = [part for part in outline.root.walk() if part is not outline.root]
        self.real = {part.start: layers.feeds(part.start) for part in parts if not part.children}
        """The values themselves, which may come from the last of several copies."""
        self.carried: dict[Part, list[tuple[Feed, int]]] = {}
        """For a loop or a repeat, the values that a turn hands to the next, and the layer that takes it."""
        self.running_sums: set[int] = set()
        """The layers that begin a sum over all the copies."""
        self.take_the_first_input: set[tuple[Feed, int]] = set()
        """Where every copy takes what entered the first, and not what the copy before it gave."""
        for part in parts:
            if part.is_called_again or (part.parallel and part.lengths):
                self._add_what_later_copies_take(part)
            elif part.is_dense:
                self.carried[part] = [((shown_for(part.ranges[0][-1]), 0), part.start)]
            elif part.copies > 1 and part.children and (part.loops or not part.lengths):
                self._note_what_is_carried(part)
                self._add_what_later_copies_take(part)
        self.feeds = {
            number: [(shown_for(source), output) for source, output in feeds]
            for number, feeds in self.real.items()
        }
        self.without_gradient = set(self._without_gradient())

    def _without_gradient(self) -> Iterator[Feed]:
        """The outputs through which no gradient gets back to a parameter that comes before them."""
        trained: set[Feed] = set()
        after_training: set[int] = set()
        for number, feeds in self.feeds.items():
            node, _, result = self._layers.entries[number]
            owns = bool(result.params) or self._layers.parameters(number, number + 1) != 0
            if owns or any(source in after_training for source, _ in feeds):
                after_training.add(number)
                flows = owns or any(feed in trained for feed in feeds)
                for index, output in enumerate(result.outputs):
                    if owns or (flows and output.grad_to != ()):
                        trained.add((number, index))
                    else:
                        yield number, index

    def first_states(self, loop: Part) -> set[Feed]:
        """The values from outside that only its first turn takes. Later ones take what is carried instead."""

        def entering(numbers: range) -> set[Feed]:
            return {feed for n in numbers for feed in self._layers.feeds(n) if feed[0] < loop.start}

        takers = {taker for _, taker in self.carried[loop]}
        only_first = entering(loop.ranges[0]) - entering(loop.ranges[1])
        return {feed for taker in takers for feed in self.real[taker] if feed in only_first}

    def _drawn(self, part: Part) -> list[int]:
        return [each.start for each in part.walk() if not each.children]

    def _add_what_later_copies_take(self, part: Part) -> None:
        """Each call of a module has inputs of its own. Each of a few turns may take its own part of one split."""
        are_own = part.is_called_again or bool(part.lengths)
        for number in self._drawn(part) if are_own or part.copies <= _FEW_COPIES else ():
            sources = {source for source, _ in self.real[number]}
            feeds = (feed for twin in part.copies_of(number) for feed in self._layers.feeds(twin))
            more = (f for f in feeds if f[0] < part.start and (are_own or f[0] in sources))
            self.real[number] = list(dict.fromkeys([*self.real[number], *more]))

    def _note_what_is_carried(self, part: Part) -> None:
        first, carried = part.ranges[0], []
        second = {part.twin_of(number): self._layers.feeds(number) for number in part.ranges[1]}
        for number in self._drawn(part):
            for source, output in second.get(number, ()):
                if source == number and self._layers.kind(number) == "add" and len(self.real[number]) == 1:
                    self.running_sums.add(number)
                elif source in first:
                    carried.append(((self._shown_for(source), output), number))
        around = max((outer.start for outer in self.carried if part.start in outer.ranges[0]), default=0)
        handed_on = {feed for _, taker in carried for feed in self.real[taker]}
        handed_on -= {feed for _, taker in carried for feed in second[taker]}
        for number in self._drawn(part):
            again = handed_on.intersection(second.get(number, ()))
            self.take_the_first_input.update(
                (feed, number) for feed in again if around <= feed[0] < part.start
            )
        if not part.loops:  # a repeat needs an arrow only for what would otherwise lead nowhere
            leaving = {self._shown_for(n) for n in part.ranges[-1] if self._layers.last_use[n] >= part.stop}
            is_imported = not self._layers.report.model.dialect.is_native
            carried = [(feed, taker) for feed, taker in carried if is_imported and feed[0] not in leaving]
        self.carried[part] = carried
