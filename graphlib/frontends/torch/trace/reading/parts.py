"""The attributes, items and shapes of what the reader has seen."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from types import FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import nn

from modelviz.graphlib.frontends.torch.trace.direct_calls import Forward
from modelviz.graphlib.frontends.torch.trace.reading.plain_numbers import Numbers
from modelviz.graphlib.frontends.torch.trace.reading.seen import ITEMS, TEXT, UNREAD, Seen, lengths_of

CACHED: Any = type(cache(len))
"""The class of a function under `lru_cache`."""


def shape_of(numbers: Numbers, node: ast.expr, x: Seen) -> Seen:
    return Seen(numbers.shape_of(x.value, node)) if isinstance(x.value, torch.Tensor) else Seen()


def items_of(numbers: Numbers, node: ast.expr, seen: Seen) -> Seen:
    """What a loop over `seen` goes through."""
    if isinstance(seen.value, torch.Tensor):
        return numbers.range_of(node, [item_of(numbers, node, shape_of(numbers, node, seen), Seen(0))])
    return seen if seen.value is ITEMS else Seen()


def item_of(numbers: Numbers, node: ast.expr, owner: Seen, index: Seen) -> Seen:
    if isinstance(owner.value, dict | nn.ModuleDict):
        table = owner.value if isinstance(owner.value, dict) else owner.value._modules
        numbers.compare_with_members(node, index, Seen(table))
        is_named = isinstance(index.value, str)
        return owner._replace(value=dict.get(table, index.value, UNREAD)) if is_named else Seen()
    if isinstance(index.value, slice) and (lengths := lengths_of(owner.value)):
        numbers.cut(
            node, lengths[:1], [index._replace(value=end) for end in (index.value.start, index.value.stop)]
        )
    if isinstance(owner.value, tuple | list) and isinstance(index.value, int):
        with suppress(IndexError):
            return owner._replace(value=owner.value[index.value])
    if isinstance(owner.value, tuple | list) and owner.sources:
        return owner._replace(value=UNREAD)
    return owner if owner.value is TEXT or owner.is_unread else Seen()


def attribute_of(numbers: Numbers, node: ast.expr, owner: Seen, name: str) -> Seen:
    if isinstance(owner.value, torch.Tensor):
        return shape_of(numbers, node, owner) if name == "shape" else Seen()
    return Seen(look_up(owner.value, name))


def look_up(owner: Any, name: str) -> Any:
    """Without running a property."""
    if owner is UNREAD:
        return UNREAD
    own: Mapping[str, Any] = {}
    with suppress(AttributeError):
        own = object.__getattribute__(owner, "__dict__")
    layers = own.get("_modules", {}) if isinstance(owner, nn.Module) else {}
    stores = layers, own, *map(vars, type(owner).__mro__)
    found = next((store[name] for store in stores if name in store), UNREAD)
    found = found.function if isinstance(found, Forward) else found
    if isinstance(found, staticmethod):
        return found.__func__
    if isinstance(found, classmethod):
        return MethodType(found.__func__, owner)
    is_a_method = (
        isinstance(found, FunctionType | CACHED) and name not in own and not isinstance(owner, ModuleType)
    )
    return MethodType(found, owner) if is_a_method else UNREAD if isinstance(found, property) else found
