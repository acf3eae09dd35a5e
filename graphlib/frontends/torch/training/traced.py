"""A finished trace, with what the checks of training ask of it."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, TypeAlias

import torch
from torch import nn

from modelviz.graphlib.base.diagnostics import Location, Related, Severity
from modelviz.graphlib.frontends.torch.emit.findings import places_of
from modelviz.graphlib.frontends.torch.trace.data import Call, Finding, Trace, Value, calls_behind
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.frontends.torch.trace.recorder import Plan
from modelviz.graphlib.frontends.torch.training.authors import Authors, is_pytorchs

Placed: TypeAlias = tuple[Call, Finding]
_LONGEST_LIST = 10_000


class Holder(NamedTuple):
    """An attribute that PyTorch doesn't register."""

    module: nn.Module
    name: str
    container: str | None
    """Such as "list", if the attribute only holds the thing."""


class Traced:
    def __init__(self, root: nn.Module, trace: Trace, rerun: Callable[[Plan], Trace]) -> None:
        self.root, self.trace, self.rerun = root, trace, rerun
        self.authors = Authors()
        self.modules = dict(root.named_modules())
        self.invocations: list[Invocation] = [each for call in trace.calls for each in call.invocations]

    @cached_property
    def alive(self) -> set[Call]:
        """The calls whose results reach an output."""
        return set(calls_behind(self.trace.ends))

    @cached_property
    def read(self) -> set[Call | None]:
        return self.trace.read

    def attribute_holding(self, path: str) -> tuple[str, str]:
        """The nearest module around `path` that is not PyTorch's, and its attribute that leads there."""
        owner, _, name = path.rpartition(".")
        while owner and is_pytorchs(self.modules[owner]):
            owner, _, name = owner.rpartition(".")
        return owner, name

    @cached_property
    def holders(self) -> dict[int, Holder]:
        """By the identity of each tensor or module that a plain attribute holds, and of such a module's weights."""
        found: dict[int, Holder] = {}

        def look_into(item: object, holder: Holder, depth: int) -> None:
            if isinstance(item, torch.Tensor):
                found.setdefault(id(item), holder)
            elif isinstance(item, nn.Module):
                for part in (*item.modules(), *item.parameters()):
                    found.setdefault(id(part), holder)
            elif isinstance(item, list | tuple | dict) and depth < 3 and len(item) <= _LONGEST_LIST:
                kind = "dict" if isinstance(item, dict) else "list"
                for each in item.values() if isinstance(item, dict) else item:
                    look_into(each, holder._replace(container=holder.container or kind), depth + 1)

        internal = vars(nn.Module())
        for module in filter(self.authors.wrote_class_of, self.modules.values()):
            for name, item in vars(module).items():
                if name not in internal:
                    look_into(item, Holder(module, name, None), 0)
        return found


def original(value: Value) -> Value:
    """Before any layer passed it on unchanged."""
    while value.same_as:
        value = value.same_as
    return value


def warning(
    call: Call,
    code: str,
    message: str,
    help: str,
    *others: tuple[Location | None, str],
    at: Location | None = None,
    severity: Severity = "warning",
) -> Placed:
    """It stands `at` the line to change, which by default is that of `call`. `others` are further lines."""
    at = at or call.location
    places = [*(Related(place, words) for place, words in others if place), *places_of(call)]
    shown = {
        place.location[:2]: place for place in places[::-1] if at is None or place.location[:2] != at[:2]
    }
    related = tuple(shown.values())[::-1]
    return call, Finding(code, message, help, severity=severity, location=at, places=related)
