"""Lets a module be built with no weights allocated, no GPU, and no mark on the random state."""

from __future__ import annotations

import ast
import random
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

import numpy
import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.statements import statements_at
from modelviz.graphlib.frontends.torch import source_lines, triangles
from modelviz.graphlib.frontends.torch.tensors import (
    CPU,
    FACTORIES,
    META,
    MOVES,
    RANDOM_FACTORIES,
    RANDOM_FILLS,
    SMALL,
    blank_like,
    is_in_place,
    mapped,
    moved_dtype,
    name_of,
    names,
    names_a_device,
    tensors_in,
)
from modelviz.graphlib.guard.guard import let_values_loose

_PLACE = "_modelviz_made_at"
_SMALL_IF_RANDOM = 1024
_LONG_RANGE = 2**24
"""A shorter range is always real, since ranges are slow to start on meta."""
_READS = names("item tolist numpy array __bool__ __int__ __float__ __index__")

_made_at: WeakKeyDictionary[nn.Module, Location] = WeakKeyDictionary()
"""Where each module was made. It locates the layers of a bare `Sequential`, which has no `forward` to point at."""


_moved_at: Any = WeakIdKeyDictionary()
"""Where the user's code called `.to(device)` on a parameter. Here that gives the same one, but on a GPU it doesn't."""


def moved_at(weight: nn.Parameter) -> Location | None:
    at: Location | None = _moved_at.get(weight)
    return at


def is_hashed_by_identity(module: nn.Module) -> bool:
    """False for a dataclass, whose fields may not be set yet."""
    return not any("__hash__" in vars(base) for base in type(module).__mro__[:-1])


def place_of(module: nn.Module | None) -> Location | None:
    return _made_at.get(module) if module is not None and is_hashed_by_identity(module) else None


@contextmanager
def replaced(holder: object, name: str, value: object) -> Iterator[None]:
    original = getattr(holder, name)
    setattr(holder, name, value)
    try:
        yield
    finally:
        setattr(holder, name, original)


@contextmanager
def unnoticed() -> Iterator[None]:
    """Puts every random state back, and keeps warnings about meta tensors from the user."""
    states = random.getstate(), numpy.random.get_state(), torch.get_rng_state()
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # what runs on the CPU is so small that more threads only wait for each other
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        torch.set_num_threads(threads)
        random.setstate(states[0])
        numpy.random.set_state(states[1])
        torch.set_rng_state(states[2])


@contextmanager
def weightless() -> Iterator[None]:
    mode = _Weightless()
    with (
        unnoticed(),
        noting_places(sys._getframe(2), partial(setattr, mode, "has_made_a_module", True)),
        mode,
    ):
        yield


@contextmanager
def noting_places(top: FrameType | None = None, on_each: Callable[[], None] | None = None) -> Iterator[None]:
    """While this lasts, `place_of` learns where each module is made by the code below the frame `top`."""
    initialise = nn.Module.__init__
    state_of: Any = nn.Module.__getstate__
    restore: Any = nn.Module.__setstate__
    thread = threading.get_ident()

    def noting_the_place(module: nn.Module, *args: Any, **kwargs: Any) -> None:
        initialise(module, *args, **kwargs)
        if threading.get_ident() != thread:
            return
        if on_each:
            on_each()
        outside = (place for place in source_lines.stack(top) if place[0].f_locals.get("self") is not module)
        if is_hashed_by_identity(module) and (location := source_lines.locate(outside)):
            _made_at[module] = location

    def restore_with_the_place(module: nn.Module, state: dict[str, Any]) -> None:
        if location := state.pop(_PLACE, None):
            _made_at[module] = location
        restore(module, state)

    def state_with_the_place(module: nn.Module) -> dict[str, Any]:
        """So a deep copy, such as a layer of a `TransformerEncoder`, knows where its original was made."""
        return {**state_of(module), _PLACE: place_of(module)}

    with (
        replaced(nn.Module, "__init__", noting_the_place),
        replaced(nn.Module, "__getstate__", state_with_the_place),
        replaced(nn.Module, "__setstate__", restore_with_the_place),
    ):
        yield


class _Weightless(TorchFunctionMode):
    """Large tensors are made on the meta device. Small ones stay real, so that code can read them."""

    has_made_a_module = False

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = name_of(func)
        result = self._call(func, name, args, dict(kwargs or {}))
        triangles.follow(func, name, args, kwargs or {}, result)
        return result

    def _call(self, func: Callable[..., Any], name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        tensors = tensors_in((args, kwargs))
        any_meta = any(x.is_meta for x in tensors)
        if kwargs.get("device") is not None:
            kwargs["device"] = META if any_meta else CPU
        if name in MOVES and (name != "type" or len(args) > 1):
            if isinstance(args[0], nn.Parameter) and name != "cpu" and names_a_device(name, args, kwargs):
                _note_the_move(args[0])
            return args[0].to(moved_dtype(name, args, kwargs))
        if name in FACTORIES and not any_meta:
            return _make(func, name, args, kwargs)
        if name in RANDOM_FILLS and (any_meta or tensors[0].numel() > SMALL):
            return tensors[0]
        if name in _READS and self.has_made_a_module and (any_meta or not _is_constructing()):
            let_values_loose()
        if not any_meta:
            return func(*args, **kwargs)
        if name in _READS:
            return func(torch.ones((), dtype=args[0].dtype).expand(args[0].shape), *args[1:], **kwargs)
        if name in ("allclose", "equal"):
            return True
        if name == "data=":
            return func(args[0], _on_device_of(*args))
        if is_in_place(name) and not tensors[0].is_meta:
            return tensors[0]
        if name not in ("getitem", "setitem", "has_compatible_shallow_copy_type"):
            args, kwargs = mapped((args, kwargs), lambda x: x if x.is_meta else blank_like(x))
        try:
            return func(*args, **kwargs)
        except RuntimeError as error:
            if is_in_place(name):  # only an initialiser's values are lost
                return tensors[0]
            if not isinstance(error, NotImplementedError):
                raise
        args, kwargs = mapped((args, kwargs), lambda x: torch.ones(x.shape, dtype=x.dtype))
        return mapped(func(*args, **kwargs), blank_like)


def _note_the_move(weight: nn.Parameter) -> None:
    """Only for `nn.Parameter(...).to(device)`, which leaves no other name for the parameter."""
    _, at = source_lines.innermost(source_lines.stack(None))
    statements = statements_at(at.file, at.line) if source_lines.is_users(at.file) else []
    if any("Parameter(" in ast.unparse(statement) for statement in statements[-1:]):
        _moved_at[weight] = at


def _is_constructing() -> bool:
    """A constructor reads small constants, such as a list of drop rates. Those are not weights."""
    return any(
        frame.f_code.co_name == "__init__" and isinstance(frame.f_locals.get("self"), nn.Module)
        for frame, _ in source_lines.stack(None)
    )


def _make(func: Callable[..., Any], name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    kwargs.pop("pin_memory", None)
    if name in ("tensor", "as_tensor", "asarray") or "out" in kwargs or tensors_in(args):
        return func(*args, **kwargs)
    numbers = (abs(n) for n in (*args, *kwargs.values()) if isinstance(n, int | float))
    if name not in ("arange", "linspace") or max(numbers, default=0) > _LONG_RANGE:
        meta = func(*args, **{**kwargs, "device": META})
        if meta.numel() > (_SMALL_IF_RANDOM if name in RANDOM_FACTORIES else SMALL):
            return meta
    made = func(*args, **{**kwargs, "device": CPU})
    return made.detach().zero_().requires_grad_(made.requires_grad) if name == "empty" else made


def _on_device_of(target: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return blank_like(x) if target.is_meta else torch.empty(x.shape, dtype=x.dtype)
