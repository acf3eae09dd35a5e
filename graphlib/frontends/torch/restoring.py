"""Undoes what a traced `forward` leaves behind in a program that goes on to use the module for real."""

from __future__ import annotations

import gc
import sys
import weakref
from collections import OrderedDict, deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import repeat
from operator import is_not
from types import CellType, CodeType, FrameType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy
import torch
from torch import nn

from modelviz.graphlib.base.code_owners import home_of, is_users
from modelviz.graphlib.frontends.torch.tensors import META

_LAZY = nn.UninitializedParameter, nn.UninitializedBuffer
_PLAIN = frozenset({int, float, str, bool, bytes, type(None), torch.Tensor, nn.Parameter})
_HOLDERS = dict, set, list, tuple
_TABLES = frozenset({dict, OrderedDict, set})
_CODE = FunctionType, MethodType, type
_LARGEST_ARRAY = 2**28
_LONGEST_WALK = 10_000
"""The items of one container that are looked into. A longer one is restored, but not what its items hold."""
_LEVELS = 4
_MISSING = object()


class Original:
    """A module as it was before its first run. Each run leaves it so, and so one snapshot serves them all."""

    def __init__(self, root: nn.Module) -> None:
        self.root = root

    @cached_property
    def _own(self) -> _Snapshot:
        return _Snapshot([self.root])

    @cached_property
    def _classes(self) -> list[tuple[nn.Module, type]]:
        return [(module, type(module)) for module in self.root.modules()]

    @cached_property
    def _lazy(self) -> list[tuple[Any, str, Any]]:
        holders = (holder for module, _ in self._classes for holder in (module._parameters, module._buffers))
        return [(holder, name, x) for holder in holders for name, x in holder.items() if isinstance(x, _LAZY)]

    @contextmanager
    def restored(self, made_up: list[weakref.ref[torch.Tensor]]) -> Iterator[None]:
        """On exit, the modules are as they were, and none of the `made_up` tensors is left in any cache.

        What the modules own is always put back. What they share with the program, such as a global variable, is put
        back only if a made-up tensor has got into it, since another thread may have changed it too.
        """
        own = self._own
        shared = _Snapshot(own.functions, own.seen)
        for holder, name, array in self._lazy:
            holder[name] = type(array)(array.requires_grad, META, array.dtype)
        try:
            yield
        finally:
            for module, kind in self._classes:
                if type(module) is not kind:
                    object.__setattr__(module, "__class__", kind)
            for table in filter(None, own.empty):
                table.clear()
            for key in own.saved:
                own.put_back(key)
            _remove_leftovers(made_up, shared)


class _Snapshot:
    """The contents of every container that can be reached from `roots`."""

    def __init__(self, roots: Iterable[object], outside: Collection[int] | None = None) -> None:
        self.saved: dict[int, tuple[Any, Any]] = {}
        self.seen: set[int] = set()
        self.empty: list[Any] = []
        """Without `outside`, the empty dicts and sets are only listed here. Each module has a dozen, for its hooks."""
        self.functions: list[object] = []
        """The functions and the user's classes that were met. Without `outside`, they are not looked into."""
        self._names: dict[int, set[str]] = {}
        """For a namespace, the names that the model's code uses. The rest are none of our business."""
        self._classes: dict[type, tuple[list[str], list[type]]] = {}
        """For each class that was met, the names of its slots, and those of its bases that are the user's."""
        self._follows_code = outside is not None
        waiting = list(roots)
        while waiting:
            item = waiting.pop()
            if type(item) in _PLAIN:
                continue
            if type(item) in _TABLES and not item and outside is None:
                self.empty.append(item)
            elif (key := id(item)) not in self.seen and key not in (outside or ()):
                is_code = not isinstance(item, _HOLDERS) and (
                    isinstance(item, _CODE) or _is_cached_function(item)
                )
                if is_code and not self._follows_code:
                    self.functions.append(item)
                else:
                    self.seen.add(key)
                    waiting += self._save_code(item) if is_code else self._save(item)

    def put_back(self, key: int) -> None:
        holder, saved = self.saved[key]
        if key in self._names:
            for name in self._names[key]:
                _set(holder, name, saved.get(name, _MISSING))
        elif isinstance(holder, numpy.ndarray):
            if holder.shape == saved.shape and holder.tobytes() != saved.tobytes():
                holder[...] = saved
        elif isinstance(holder, dict):
            now = map(dict.get, repeat(holder), saved, repeat(_MISSING))
            if len(holder) != len(saved) or any(map(is_not, now, saved.values())):
                with suppress(Exception):  # some dicts refuse all change, and so had none
                    holder.clear()
                    holder.update(saved)
        elif len(holder) != len(saved) or any(map(is_not, holder, saved)):
            holder.clear()
            (holder.update if isinstance(holder, set) else holder.extend)(saved)

    def _save(self, item: Any) -> Iterable[object]:
        """Gives what to look into next."""
        if isinstance(item, dict):
            self.saved[id(item)] = item, dict(item)
            return item.values() if len(item) <= _LONGEST_WALK else ()
        if isinstance(item, list | set | deque):
            self.saved[id(item)] = item, list(item)
        if isinstance(item, list | set | deque | tuple):
            return item if len(item) <= _LONGEST_WALK else ()
        if type(item) is numpy.ndarray and item.flags.writeable and item.nbytes <= _LARGEST_ARRAY:
            self.saved[id(item)] = item, item.copy()
        if isinstance(item, nn.Module | SimpleNamespace) or _is_users_class(type(item)):
            if type(item) not in self._classes:
                bases = type(item).__mro__
                names = [name for base in bases for name in _slots(base)]
                self._classes[type(item)] = names, list(filter(_is_users_class, bases))
            slots, users_classes = self._classes[type(item)]
            held = self._save_names(item, slots, {name: getattr(item, name, _MISSING) for name in slots})
            return [*held, getattr(item, "__dict__", None), *users_classes]
        return ()

    def _save_code(self, item: Any) -> Iterable[object]:
        if isinstance(item, type):
            names = [name for name in vars(item) if name == "__call__" or not name.startswith("__")]
            return self._save_names(item, names, vars(item)) if _is_users_class(item) else ()
        if not isinstance(item, FunctionType):
            return [getattr(item, "__wrapped__", None), getattr(item, "__func__", None)]
        found: list[object] = [getattr(item, "__wrapped__", None)]
        if is_users(item.__code__.co_filename):
            found += [
                item.__defaults__,
                *self._save_names(item.__globals__, _names_in(item.__code__), item.__globals__),
            ]
            for cell in item.__closure__ or ():
                with suppress(ValueError):  # it is empty
                    found += self._save_names(cell, ["cell_contents"], {"cell_contents": cell.cell_contents})
        return found

    def _save_names(self, holder: object, names: Collection[str], members: Any) -> list[object]:
        if not names:
            return []
        values = {name: members[name] for name in names if name in members}
        self._names.setdefault(id(holder), set()).update(names)
        self.saved.setdefault(id(holder), (holder, {}))[1].update(values)
        return list(values.values())


def _remove_leftovers(made_up: list[weakref.ref[torch.Tensor]], shared: _Snapshot) -> None:
    """Ask the garbage collector what still holds a made-up tensor, and what holds that, up to a known cache."""

    def left() -> list[Any]:
        return [tensor for ref in made_up if (tensor := ref()) is not None]

    if left():
        gc.collect()
    held = left()
    for _ in range(_LEVELS):
        if held and left():
            held = [holder for holder in _holders_of(held) if not _is_reset(holder, shared)]
    held.clear()
    held = left()  # by a holder that we know nothing of, such as a library's, so its old value is lost
    while held:
        ids = set(map(id, held))
        held = [holder for holder in _holders_of(held) if not _is_emptied(holder, ids)]


def _holders_of(held: list[Any]) -> list[Any]:
    return [holder for holder in gc.get_referrers(*held) if holder is not held]


def _is_reset(holder: Any, shared: _Snapshot) -> bool:
    """Reset `holder` if it is a cache that we know. False if the search goes on to what holds it."""
    if id(holder) in shared.saved:
        shared.put_back(id(holder))
    elif _is_cached_function(holder):
        holder.cache_clear()
    else:
        return isinstance(holder, FrameType) or (isinstance(holder, dict) and "__name__" in holder)
    return True


def _is_emptied(holder: Any, ids: set[int]) -> bool:
    """Take the objects with `ids` out of `holder`. False for a tuple, which has to go as a whole."""
    if isinstance(holder, list):
        holder[:] = [item for item in holder if id(item) not in ids]
    elif isinstance(holder, CellType):
        holder.cell_contents = None
    elif isinstance(
        members := holder if isinstance(holder, dict) else getattr(holder, "__dict__", None), dict
    ):
        is_variable = members is not holder or "__name__" in members
        for key in [key for key, value in members.items() if id(value) in ids]:
            _set(members, key, None if is_variable else _MISSING)
    return not isinstance(holder, tuple)


def _is_cached_function(item: object) -> bool:
    return type(item).__name__ == "_lru_cache_wrapper"


def _is_users_class(kind: type) -> bool:
    module = sys.modules.get(home_of(kind))
    return home_of(kind) == "__main__" or is_users(getattr(module, "__dict__", {}).get("__file__"))


def _slots(kind: type) -> list[str]:
    return [name for name, member in vars(kind).items() if type(member).__name__ == "member_descriptor"]


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)


def _set(holder: Any, name: Any, value: object) -> None:
    members = holder if isinstance(holder, dict) else vars(holder) if isinstance(holder, type) else None
    if (getattr(holder, name, _MISSING) if members is None else members.get(name, _MISSING)) is value:
        return
    if isinstance(holder, dict):
        holder.pop(name) if value is _MISSING else holder.update({name: value})
    else:
        delattr(holder, name) if value is _MISSING else setattr(holder, name, value)
