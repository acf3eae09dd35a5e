"""Gathers the operations that one plain Python function performs into a part with that function's name."""

from __future__ import annotations

import ast
import re
from functools import cached_property
from itertools import groupby

from modelviz.graphlib.base.patterns import lazy_pattern
from modelviz.render.picture.fold.layers import SCALES, Layers
from modelviz.render.picture.fold.parts import Part

_RUNS_A_MODULE = lazy_pattern("forward(?!_[a-z]{4})|forward_impl|call|wrapper|attention")


class Helpers:
    def __init__(self, layers: Layers) -> None:
        self._layers = layers

    def gathered(self, parts: list[Part]) -> list[Part]:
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
                name = re.sub(r"^_*((compute|get|apply|make|forward)_)?", "", function.name)
                whole = Part(f"{run[0].id} … {run[-1].id}", name, run[0].start, run[-1].stop, children=run)
                whole.found, whole.stands_for = True, "arithmetic"
                gathered.append(whole)
            else:
                gathered += run
        return gathered

    def _only_feeds(self, run: list[Part], rest: list[Part]) -> bool:
        return max(self._layers.last_use[run[0].start : run[-1].stop]) < rest[-1].stop

    def _helper(self, part: Part) -> ast.FunctionDef | None:
        if part.children or self._layers.entries[part.start].node.label not in (None, *SCALES):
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


def _calls(caller: ast.FunctionDef, function: ast.FunctionDef) -> bool:
    called = (each.func for each in ast.walk(caller) if isinstance(each, ast.Call))
    return any(function.name in (getattr(each, "id", None), getattr(each, "attr", None)) for each in called)
