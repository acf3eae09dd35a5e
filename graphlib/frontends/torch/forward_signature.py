"""Matches the given templates with the arguments of `forward`, and finds the tensors in what it returns."""

from __future__ import annotations

import dataclasses
import inspect
import linecache
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn

from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.errors import ModelvizError, NoSuchName
from modelviz.graphlib.base.wording import did_you_mean, listed, quote
from modelviz.graphlib.frontends.torch.tensors import names
from modelviz.graphlib.frontends.torch.trace import source_lines

_CACHES = names("past_key_values cache_params mems past_buckets_states")
_PARAMETER = inspect.Parameter


class Signature:
    def __init__(self, module: nn.Module, options: Mapping[str, object] | None = None) -> None:
        self.label = f"{type(module).__name__}.forward"
        self.options = options or {}
        """Arguments that are not tensors."""
        try:
            parameters = list(inspect.signature(module.forward).parameters.values())
        except ValueError:  # TorchScript
            parameters = [_PARAMETER("inputs", _PARAMETER.VAR_POSITIONAL)]
        kinds = {parameter.kind for parameter in parameters}
        named = [p for p in parameters if p.kind not in (_PARAMETER.VAR_POSITIONAL, _PARAMETER.VAR_KEYWORD)]
        self.names = [parameter.name for parameter in named]
        self.required = [parameter.name for parameter in named if parameter.default is _PARAMETER.empty]
        self._ordered = [p.name for p in named if p.kind != _PARAMETER.KEYWORD_ONLY]
        self._takes_more = _PARAMETER.VAR_POSITIONAL in kinds
        is_pretrained = type(module).__module__.startswith("transformers.")  # its **kwargs are not tensors
        self._takes_any_name = _PARAMETER.VAR_KEYWORD in kinds and not is_pretrained
        self._is_pytorchs = type(module).__module__.startswith("torch.")
        self.location = _definition(module)
        self._module = module

    def check(self, given: Mapping[str, object]) -> None:
        """Refuse names that `forward` doesn't take, and ask for those that it needs."""
        roots = self._roots(given)
        for name in given:
            root = roots[name.partition(".")[0]]
            if (
                root not in self.names
                and not self._takes_more
                and not (self._takes_any_name and not self.names)
            ):
                hint = did_you_mean(root, self.names) or f"its arguments are: {listed(self.names) or 'none'}"
                if not self._takes_any_name or hint.startswith("did"):
                    raise NoSuchName(f"{self.label} has no argument {quote(root)}; {hint}", "inputs", name)
        missing = [name for name in self.required if name not in roots.values()]
        if not given and not missing:
            missing = self.names[:1] or ["x"] * self._takes_more
        if missing:
            flags = " ".join(f'--input "{name}={_likely_input(self._module)}"' for name in missing)
            raise ModelvizError(
                f"{self.label} takes {listed(self.names, most=8) or 'inputs'}; give the dtype and shape of "
                f"{listed(missing)}, as in {flags} (from Python, inputs={{...}})"
            )

    def _roots(self, given: Mapping[str, object]) -> dict[str, str]:
        """The argument for each name. Nobody knows that `Sequential` calls its own `input`, so any will do."""
        roots = {root: root for root in (name.partition(".")[0] for name in given)}
        if self._is_pytorchs and len(roots) == len(self.required) == 1:
            return dict.fromkeys(roots, self.required[0])
        return roots

    def arguments(self, tensors: Mapping[str, torch.Tensor]) -> tuple[list[Any], dict[str, Any]]:
        """`batch.image` goes into a dict called `batch`, and `state.0` into a tuple."""
        roots = self._roots(tensors)
        parts: dict[str, dict[str, torch.Tensor]] = {}
        for name, tensor in tensors.items():
            root, _, key = name.partition(".")
            parts.setdefault(roots[root], {})[key] = tensor
        named = {root: _gathered(items) for root, items in parts.items()}
        ordered: list[Any] = []
        for name in self._ordered:  # by position while that is possible, as hooks expect
            if name not in named or not (name in self.required or self._takes_more):
                break
            ordered.append(named.pop(name))
        if self._takes_more and not (self._takes_any_name and self.names):
            ordered += [named.pop(name) for name in list(named) if name not in self.names]
        return ordered, {**self.options, **named}


def _gathered(items: dict[str, torch.Tensor]) -> Any:
    if "" in items:
        return items[""]
    return tuple(items[key] for key in sorted(items, key=int)) if all(map(str.isdecimal, items)) else items


def _likely_input(module: nn.Module) -> str:
    """What the first layer with weights would take."""
    for layer in module.modules():
        if isinstance(layer, nn.Embedding):
            return "i64[batch, seq]"
        if isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Conv3d):
            return f"f32[batch, {layer.in_channels or 3}{', 32' * len(layer.kernel_size)}]"
        if isinstance(layer, nn.Linear):
            return f"f32[batch, {layer.in_features or 8}]"
    return "f32[batch, 8]"


def _definition(module: nn.Module) -> Location | None:
    code = getattr(inspect.unwrap(module.forward), "__code__", None)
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
        if key not in _CACHES:
            yield from returned(item, f"{name}.{key}" if name else key if isinstance(key, str) else None)
