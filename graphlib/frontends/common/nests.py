"""Walks a nested batch: dicts, lists, tuples and plain objects. Each part has a dotted path, as in `data.0.x`."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from types import ModuleType
from typing import Any

_DEEPEST = 12


def is_array(value: object) -> bool:
    return hasattr(type(value), "shape") and hasattr(type(value), "dtype")


def parts_of(value: object, path: str, is_wanted: Callable[[object], bool]) -> dict[str, object]:
    """
    >>> parts_of([{"a": 1, "b": "x"}, 2], "batch", lambda part: isinstance(part, int))
    {'batch.0.a': 1, 'batch.1': 2}
    """
    found: dict[str, object] = {}
    waiting: list[tuple[object, str, tuple[int, ...]]] = [(value, path, ())]
    while waiting:  # a closure that called itself would keep the parts alive until the collector runs
        item, at, around = waiting.pop()
        if is_wanted(item):
            found[at] = item
        elif id(item) not in around and len(around) < _DEEPEST:
            waiting += reversed([(part, f"{at}.{key}", (*around, id(item))) for key, part in _items(item)])
    return found


def with_parts(value: Any, path: str, parts: Mapping[str, object]) -> Any:
    """A copy of `value`, of the same types, that holds `parts` at their paths. `value` is left as it was."""
    if path in parts:
        return parts[path]
    if not any(name.startswith(f"{path}.") for name in parts):
        return copy.copy(value) if type(value) in (list, dict, set) else value
    items = {key: with_parts(part, f"{path}.{key}", parts) for key, part in _items(value)}
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))(items.values())
    if isinstance(value, Mapping) and not isinstance(value, MutableMapping):
        return items
    twin = copy.copy(value)
    for key, part in items.items():
        if isinstance(twin, MutableMapping):
            twin[key] = part
        else:
            object.__setattr__(twin, key, part)
    return twin


def _items(value: object) -> Iterable[tuple[Any, object]]:
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, list | tuple):
        return enumerate(value)
    if callable(value) or isinstance(value, ModuleType):
        return ()
    names = (*getattr(value, "__dict__", ()), *getattr(type(value), "__dataclass_fields__", ()))
    return {name: getattr(value, name, None) for name in names}.items()
