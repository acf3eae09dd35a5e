"""Gathers the operations that one plain Python function performs into a part with that function's name."""

from __future__ import annotations

import ast
import re
from functools import cached_property
from itertools import groupby

from modelviz.graphlib.base.patterns import lazy_pattern
from modelviz.render.picture.fold.layers import SCALES, SPLITS, Layers
from modelviz.render.picture.fold.parts import Part
from modelviz.render.picture.fold.roles import role_of
from modelviz.render.picture.fold.words.names import own_name
from modelviz.render.picture.fold.words.operations import known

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


def with_bypassed_modules(parts: list[Part], prefix: str, layers: Layers) -> list[Part]:
    """Attention or an MLP whose `forward` is called directly has no group. The ids of its layers still show it."""
    modules: dict[str, list[int]] = {}
    for at, part in enumerate(parts):
        owner = re.sub(r"\.[^.]*[^\d.][^.]*(\.\d+)*$", "", part.id)
        if owner not in (prefix, part.id) and not part.children and layers.family(part.start) == "weights":
            modules.setdefault(owner, []).append(at)
    for owner, (first, *_, last) in reversed([each for each in modules.items() if len(each[1]) > 1]):
        run = parts[first : last + 1]
        if len(run) == last + 1 - first < len(parts) and all(part.copies == 1 for part in run):
            whole = Part(
                f"{run[0].id} … {run[-1].id}", own_name(owner), run[0].start, run[-1].stop, children=run
            )
            whole.role = role_of(whole, layers)
            parts = [*parts[:first], whole, *parts[last + 1 :]] if whole.role else parts
    return parts


def with_modulated_norms(parts: list[Part], layers: Layers) -> list[Part]:
    """A norm whose scale and shift a linear layer gives, with that layer and an activation before it, is one part."""
    for at, part in enumerate(parts):
        if not part.children and (numbers := _modulated_norm(part.start, layers)):
            first = at - (part.start - min(numbers))
            run = parts[max(first, 0) : at + 1]
            if [each.start for each in run] == numbers and len(run) < len(parts):
                norm = next(n for n in numbers if layers.family(n) == "norm")
                whole = Part(
                    f"{run[0].id} … {part.id}", "", run[0].start, part.stop, children=run, found=True
                )
                whole.stands_for, whole.label = "norm", f"Adaptive {known(layers.kind(norm)) or 'norm'}"
                return [*parts[:first], whole, *with_modulated_norms(parts[at + 1 :], layers)]
    return parts


def _modulated_norm(total: int, layers: Layers) -> list[int]:
    """The layers of `norm(x) * scale + shift`, which ends in this one."""

    def feeding(number: int) -> dict[str, int]:
        sources = (source for source, _ in layers.feeds(number))
        return {
            "split" if layers.kind(n) in SPLITS else "mul" if layers.kind(n) == "mul" else layers.family(n): n
            for n in sources
        }

    terms = feeding(total) if layers.kind(total) == "add" else {}
    factors = feeding(terms["mul"]) if terms.keys() == {"mul", "split"} else {}
    if factors.keys() != {"norm", "split"} or factors["split"] != terms["split"]:
        return []
    linear = feeding(terms["split"]).get("weights")
    if linear is None or layers.last_use[terms["split"]] != total:
        return []
    activation = [n for family, n in feeding(linear).items() if family == "activation" and n == linear - 1]
    return sorted({*activation, linear, *terms.values(), *factors.values(), total})


def _calls(caller: ast.FunctionDef, function: ast.FunctionDef) -> bool:
    called = (each.func for each in ast.walk(caller) if isinstance(each, ast.Call))
    return any(function.name in (getattr(each, "id", None), getattr(each, "attr", None)) for each in called)
