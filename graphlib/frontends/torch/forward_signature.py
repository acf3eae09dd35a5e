"""Matches the given templates with the arguments of `forward`, and finds the tensors in what it returns."""

from __future__ import annotations

import dataclasses
import inspect
import linecache
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import nn

from modelviz.graphlib.base.code_owners import home_of
from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.errors import NoSuchName
from modelviz.graphlib.base.wording import did_you_mean, listed, quote
from modelviz.graphlib.frontends.common.nests import with_parts
from modelviz.graphlib.frontends.torch import other_libraries, source_lines

_PARAMETER = inspect.Parameter


def entry_of(module: nn.Module, method: str) -> Any:
    """What runs for `method`. A module with no `forward` may define `__call__` in its place."""
    entry = getattr(module, method)
    has_its_own_call = type(module).__call__ is not nn.Module.__call__
    return module.__call__ if has_its_own_call and not is_implemented(entry) else entry


def is_implemented(method: object) -> bool:
    return getattr(method, "__name__", "") != "_forward_unimplemented"


class Signature:
    def __init__(
        self, module: nn.Module, options: Mapping[str, object] | None = None, method: str = "forward"
    ) -> None:
        self.method = method
        self.label = f"{type(module).__name__}.{method}"
        self.options = options or {}
        """Arguments that are not tensors, and real batches in which to put the tensors."""
        entry = entry_of(module, method)
        if entry != getattr(module, method):
            self.method = "__call__"
        try:
            parameters = list(inspect.signature(entry).parameters.values())
        except ValueError:  # TorchScript
            parameters = [_PARAMETER("inputs", _PARAMETER.VAR_POSITIONAL)]
        kinds = {parameter.kind for parameter in parameters}
        named = [p for p in parameters if p.kind not in (_PARAMETER.VAR_POSITIONAL, _PARAMETER.VAR_KEYWORD)]
        self.names = [parameter.name for parameter in named]
        self.required = [parameter.name for parameter in named if parameter.default is _PARAMETER.empty]
        self._ordered = [p.name for p in named if p.kind != _PARAMETER.KEYWORD_ONLY]
        self.annotations = {parameter.name: parameter.annotation for parameter in named}
        self._takes_more = _PARAMETER.VAR_POSITIONAL in kinds
        self._starred = next((p.name for p in parameters if p.kind == _PARAMETER.VAR_POSITIONAL), None)
        is_pretrained = home_of(type(module)).startswith("transformers.")  # its **kwargs are not tensors
        self._takes_any_name = _PARAMETER.VAR_KEYWORD in kinds and not is_pretrained
        is_open = is_pretrained and _PARAMETER.VAR_KEYWORD in kinds
        self._switches = other_libraries.SWITCHES.intersection(self.options) if is_open else ()
        self._is_pytorchs = home_of(type(module)).startswith("torch.")
        self.location = _definition(entry)

    def at_position(self, position: int) -> str | None:
        if position < len(self._ordered):
            return self._ordered[position]
        return f"input_{position}" if self._takes_more else None

    def missing(self, given: Iterable[str]) -> list[str]:
        """The arguments that have to be given too. With none given, there is always one to ask for."""
        roots = self._roots([*self.options, *given])
        missing = [name for name in self.required if name not in roots.values()]
        if not given and not self.required:
            return [name for name in self.names if name not in roots][:1] or ["x"] * self._takes_more
        return missing

    def check(self, given: Iterable[str]) -> None:
        """Refuse the names that the method doesn't take."""
        roots = self._roots(given := [*self.options, *given])
        for name in (name for name in given if name not in self._switches):
            root = roots[name.partition(".")[0]]
            if (
                root not in self.names
                and not self._takes_more
                and not (self._takes_any_name and not self.names)
            ):
                hint = did_you_mean(root, self.names) or f"its arguments are: {listed(self.names) or 'none'}"
                if not self._takes_any_name or hint.startswith("did"):
                    raise NoSuchName(f"{self.label} has no argument {quote(root)}; {hint}", "inputs", name)

    def _roots(self, given: Iterable[str]) -> dict[str, str]:
        """The argument for each name. Nobody knows that `Sequential` calls its own `input`, so any will do."""
        roots = {root: root for root in (name.partition(".")[0] for name in given)}
        if self._is_pytorchs and len(roots) == len(self.required) == 1:
            return dict.fromkeys(roots, self.required[0])
        return roots

    def arguments(self, tensors: Mapping[str, torch.Tensor]) -> tuple[list[Any], dict[str, Any]]:
        """`batch.image` goes into a dict called `batch`, and `state.0` into a tuple, to any depth."""
        parts = {name: with_parts(value, name, tensors) for name, value in self.options.items()}
        inside = tuple(f"{name}." for name in self.options)
        parts |= {name: tensor for name, tensor in tensors.items() if not name.startswith(inside)}
        roots = self._roots(parts)
        named = {roots[root]: value for root, value in _gathered(parts).items()}
        ordered: list[Any] = []
        for name in self._ordered:  # by position while that is possible, as hooks expect
            if name not in named or not (name in self.required or self._takes_more):
                break
            ordered.append(named.pop(name))
        if isinstance(named.get(self._starred or ""), tuple):  # `parts.0` and `parts.1` for `*parts`
            ordered += named.pop(self._starred or "")
        elif self._takes_more and not (self._takes_any_name and self.names):
            ordered += [named.pop(name) for name in list(named) if name not in self.names]
        return ordered, named


class _Fields(dict[str, Any]):
    """Nothing says whether the model reads `data["x"]` or `data.x`, so both work."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the input has no {quote(name)}; it was given {listed(self)}")
        return self[name]

    def __setattr__(self, name: str, value: object) -> None:
        self[name] = value

    def to(self, *args: object, **kwargs: object) -> _Fields:
        return self


def _gathered(parts: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted names as a nest."""
    by_key: dict[str, dict[str, Any]] = {}
    for name, part in parts.items():
        key, _, rest = name.partition(".")
        by_key.setdefault(key, {})[rest] = part
    return {key: inner[""] if "" in inner else _container(_gathered(inner)) for key, inner in by_key.items()}


def _container(items: dict[str, Any]) -> Any:
    is_numbered = all(map(str.isdecimal, items))
    return tuple(items[key] for key in sorted(items, key=int)) if is_numbered else _Fields(items)


def _definition(method: Any) -> Location | None:
    code = getattr(inspect.unwrap(method), "__code__", None)
    if code is None or not source_lines.is_users(code.co_filename):
        return None
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :]
    decorators = next((count for count, line in enumerate(lines) if "def " in line), 0)
    return Location(code.co_filename, code.co_firstlineno + decorators)


def returned(result: Any, name: str | None = None) -> Iterator[tuple[str | None, torch.Tensor]]:
    """The tensors in `result`, in order and without caches, each with its key if it has one."""
    if isinstance(result, torch.Tensor):
        yield name, result
        return
    items: Any = ()
    if isinstance(result, Mapping):
        items = result.items()
    elif dataclasses.is_dataclass(result):
        items = ((field.name, getattr(result, field.name)) for field in dataclasses.fields(result))
    elif isinstance(result, torch.distributions.Distribution):
        items = vars(result).items()
    elif isinstance(result, tuple | list):
        items = zip(getattr(result, "_fields", range(len(result))), result)
    for key, item in items:
        if key not in other_libraries.CACHES:
            yield from returned(item, f"{name}.{key}" if name else key if isinstance(key, str) else None)
