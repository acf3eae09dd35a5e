"""Where each diagnostic shows, since a copy's is drawn on its twin."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.render.picture.fold.outline import Outline
from modelviz.render.picture.fold.words import wording


class Faults:
    def __init__(self, outline: Outline, only_errors: bool) -> None:
        self._outline = outline
        layers, shown_for = outline.layers, cache(outline.shown_for)
        self.found: dict[int, list[Diagnostic]] = {}
        self.causes: dict[int, str] = {}
        self.blame: list[tuple[int, int]] = []
        """The origin of each error, and the layer that has it."""
        self.warned: set[tuple[int, int]] = set()
        """The links along which a warning's harm spreads."""
        for number, every in layers.diagnostics.items():
            found = [each for each in every if each.severity == "error" or not only_errors]
            if not found:
                continue
            known = self.found.setdefault(shown_for(number), [])
            known += [each for each in found if not any(each[:3] == other[:3] for other in known[:8])]
            for each in found:
                if each.severity == "error" and each.origin in layers.numbers:
                    origin = shown_for(layers.numbers[each.origin])
                    self.causes.setdefault(origin, wording.cause(each))
                    self.blame.append((origin, shown_for(number)))
                if each.path:
                    self.warned.update(self._steps_along(each))

    def _steps_along(self, diagnostic: Diagnostic) -> Iterator[tuple[int, int]]:
        """The links that join the nodes of its path, which may pass through hidden plumbing."""
        numbers, shown_for = self._outline.layers.numbers, self._outline.shown_for
        path = [numbers[id] for id in (*diagnostic.path, diagnostic.node) if id in numbers]
        on_it = set(path)
        for number in path:
            sources = (source for source, _ in self._outline.layers.feeds(number) if source in on_it)
            yield from ((shown_for(source), shown_for(number)) for source in sources)
