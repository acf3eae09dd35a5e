"""Gathers the operations that one plain Python function performs into a part with that function's name."""

from __future__ import annotations

import ast
import re
from functools import cached_property
from itertools import groupby

from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.patterns import lazy_pattern
from modelviz.render.picture.fold.layers import SCALES, STEPS, SUMS_BY_INDEX, Layers
from modelviz.render.picture.fold.parts import Part
from modelviz.render.picture.fold.words.names import is_telling
from modelviz.render.picture.fold.words.operations import known

_RUNS_A_MODULE = lazy_pattern("forward(?!_[a-z]{4})|forward_impl|call|wrapper|attention")


class Helpers:
    def __init__(self, layers: Layers) -> None:
        self._layers = layers

    def gathered(self, parts: list[Part]) -> list[Part]:
        return self._by_call(_with_calls_in_one(self._by_function(parts)))

    def by_formula(self, parts: list[Part]) -> list[Part]:
        """What one statement works out from one value, without weights, has the name of its variable."""
        gathered: list[Part] = []
        for line, members in groupby(parts, self._line):
            run, layers = list(members), self._layers
            names = (
                layers.source.variables(layers.entries[run[-1].start].node.location)
                if line and run[1:]
                else ()
            )
            taken = {feed for part in run for feed in layers.feeds(part.start) if feed[0] < run[0].start}
            is_one = (
                len(names) == len(taken) == 1 and is_telling(names[0]) and self._only_feeds(run[:-1], run)
            )
            gathered += [_as_one(run, names[0])] if is_one and len(run) < len(parts) else run
        return gathered

    def _line(self, part: Part) -> tuple[str, int | None] | None:
        place = self._call(part)
        is_arithmetic = self._layers.family(part.start) in ("arithmetic", "reduction", "other")
        return (place.file, place.line) if place and is_arithmetic else None

    def _by_call(self, parts: list[Part]) -> list[Part]:
        """A library's function, such as a distribution's `log_prob`, leaves all its operations at one call."""
        gathered: list[Part] = []
        for place, members in groupby(parts, self._call):
            run = list(members)
            is_sealed = len(run) > 1 and self._only_feeds(run[:-1], run)
            name = self._layers.source.callee(place) if is_sealed else ""
            is_one_call = is_telling(name) and any(self._layers.kind(part.start) != name for part in run)
            gathered += [_as_one(run, name)] if is_one_call and len(run) < len(parts) else run
        return gathered

    def _call(self, part: Part) -> Location | None:
        node, edges, _ = self._layers.entries[part.start]
        is_a_function = (
            edges and node.op.kind.islower() and not part.children and node.label in (None, *STEPS)
        )
        return node.location if is_a_function and not self._layers.weighs(part.start) else None

    def _by_function(self, parts: list[Part]) -> list[Part]:
        runs = [(function, list(members)) for function, members in groupby(parts, self._helper)]
        gathered: list[Part] = []
        inner: list[Part] = []
        for (function, run), (following, rest) in zip(runs, [*runs[1:], (None, [])]):
            run, inner = [*inner, *run], []
            if function and following and self._only_feeds(run, rest) and _calls(following, function):
                inner = run
            elif (
                function
                and (len(run) > 1 or self._layers.kind(run[0].start) in ("matmul", "einsum"))
                and len(run) < len(parts)
            ):
                gathered.append(_as_one(run, function.name))
            else:
                gathered += run
        return gathered

    def _only_feeds(self, run: list[Part], rest: list[Part]) -> bool:
        return max(self._layers.last_use[run[0].start : run[-1].stop]) < rest[-1].stop

    def _helper(self, part: Part) -> ast.FunctionDef | None:
        if part.children or self._layers.family(part.start) == "input":
            return None
        is_a_sum = self._layers.kind(part.start) in SUMS_BY_INDEX  # as in a softmax over edges
        if self._layers.entries[part.start].node.label not in (None, *SCALES, *STEPS) and not is_a_sum:
            return None
        function = self._layers.source.function(self._layers.entries[part.start].node.location)
        is_plain = function and not _RUNS_A_MODULE.search(function.name) and function not in self._with_layers
        return function if is_plain else None

    @cached_property
    def _with_layers(self) -> set[ast.FunctionDef | None]:
        """The functions that call a module, or use weights."""
        layers = self._layers
        numbers = (n for n, entry in enumerate(layers.entries) if entry.node.label not in SCALES)
        places = {layers.entries[n].node.location for n in numbers if layers.weighs(n)}
        places.update(group.location for group in layers.report.model.groups.values())
        return set(map(layers.source.function, places))


def _with_calls_in_one(parts: list[Part]) -> list[Part]:
    """A function's operations may come in several stretches, around the helpers that it calls."""
    gathered: list[Part] = []
    for name, members in groupby(
        parts, lambda part: part.name * (part.found and part.stands_for == "arithmetic")
    ):
        run = list(members)
        steps = [step for part in run for step in part.children]
        gathered += [_as_one(steps, name)] if name and 1 < len(run) < len(parts) else run
    return gathered


def _as_one(run: list[Part], function: str) -> Part:
    name = re.sub(r"^_*((compute|get|apply|make|forward)_)?|_forward$", "", function)
    whole = Part(f"{run[0].id} … {run[-1].id}", name, run[0].start, run[-1].stop, children=run)
    whole.found, whole.stands_for = True, "activation" if known(name) in ("GELU", "SiLU") else "arithmetic"
    return whole


def _calls(caller: ast.FunctionDef, function: ast.FunctionDef) -> bool:
    called = (each.func for each in ast.walk(caller) if isinstance(each, ast.Call))
    return any(function.name in (getattr(each, "id", None), getattr(each, "attr", None)) for each in called)
