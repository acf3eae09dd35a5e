"""Lets a module be built with no weights allocated, no GPU, and no mark on the random state."""

from __future__ import annotations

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

from modelviz.graphlib.base.code_owners import users_line
from modelviz.graphlib.base.diagnostics import Diagnostic, Location
from modelviz.graphlib.frontends.torch import histories, source_lines, triangles
from modelviz.graphlib.frontends.torch.tensors import (
    CPU,
    FACTORIES,
    META,
    MOVES,
    RANDOM_FACTORIES,
    RANDOM_FILLS,
    READS,
    SMALL,
    blank_like,
    is_in_place,
    mapped,
    moved_dtype,
    name_of,
    tensors_in,
)
from modelviz.graphlib.frontends.torch.trace.data_guesses import answer_that_passes
from modelviz.graphlib.guard.patches import Patches

_PLACE = "_modelviz_made_at"
_SMALL_IF_RANDOM = 1024
_MOST_DATA = 2**22
"""Outside a constructor a tensor is data, which the script may read. It stays real up to this many elements."""
_LONG_RANGE = 2**24
"""A shorter range is always real, since ranges are slow to start on meta."""

_made_at: WeakKeyDictionary[nn.Module, Location] = WeakKeyDictionary()
"""Where each module was made. It locates the layers of a bare `Sequential`, which has no `forward` to point at."""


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


def without_a_gpu(patches: Patches) -> None:
    """The user's code hears that there is no GPU, as it does from `x.is_cuda`. A library might remember that."""

    def answer(said: object, real: Callable[..., Any]) -> Any:
        return (
            said
            if source_lines.is_users(source_lines.innermost(source_lines.stack(None))[1].file)
            else real()
        )

    for holder in torch.cuda, torch.backends.mps, torch.xpu, torch.accelerator:
        patches.wrap(holder, "is_available", partial(answer, False))
        patches.wrap(holder, "device_count", partial(answer, 0))


@contextmanager
def weightless(top: FrameType | None = None, notes: list[Diagnostic] | None = None) -> Iterator[Weightless]:
    """`top` is the frame that runs the user's code. `notes` is told of a made-up number that may decide a size."""
    mode = Weightless([] if notes is None else notes)
    with unnoticed(), noting_places(top or sys._getframe(2)), mode:
        yield mode


@contextmanager
def noting_places(top: FrameType | None = None) -> Iterator[None]:
    """While this lasts, `place_of` learns where each module is made by the code below the frame `top`."""
    initialise = nn.Module.__init__
    state_of: Any = nn.Module.__getstate__
    restore: Any = nn.Module.__setstate__
    thread = threading.get_ident()

    def noting_the_place(module: nn.Module, *args: Any, **kwargs: Any) -> None:
        initialise(module, *args, **kwargs)
        if threading.get_ident() != thread:
            return
        outside = (place for place in source_lines.stack(top) if place[0].f_locals.get("self") is not module)
        if is_hashed_by_identity(module) and (location := source_lines.locate(outside)):
            _made_at[module] = location

    def restore_with_the_place(module: nn.Module, state: dict[str, Any]) -> None:
        if location := state.pop(_PLACE, None):
            _made_at[module] = Location(*location)
        restore(module, state)

    def state_with_the_place(module: nn.Module) -> dict[str, Any]:
        """So a deep copy, such as a layer of a `TransformerEncoder`, knows where its original was made."""
        return {**state_of(module), _PLACE: tuple(place_of(module) or ())}  # torch.load refuses our classes

    with (
        replaced(nn.Module, "__init__", noting_the_place),
        replaced(nn.Module, "__getstate__", state_with_the_place),
        replaced(nn.Module, "__setstate__", restore_with_the_place),
    ):
        yield


class Weightless(TorchFunctionMode):
    """Large tensors are made on the meta device. Small ones stay real, so that code can read them."""

    def __init__(self, notes: list[Diagnostic]) -> None:
        super().__init__()
        self.is_on = True
        self._notes = notes
        self._made_up_at: Location | None = None
        """Where the user's code last got a whole number that we made up."""

    @contextmanager
    def switched_off(self) -> Iterator[None]:
        self.__exit__(None, None, None)  # type: ignore[no-untyped-call]
        self.is_on = False
        try:
            yield
        finally:
            self.is_on = True
            self.__enter__()  # type: ignore[no-untyped-call]

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        if "keras" in sys.modules and _is_keras_calling():
            return func(*args, **kwargs or {})
        name = name_of(func)
        result = self._call(func, name, args, dict(kwargs or {}))
        histories.follow(func, name, args, kwargs or {}, result, sys._getframe(1))
        triangles.follow(func, name, args, kwargs or {}, result)
        return result

    def _call(self, func: Callable[..., Any], name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        tensors = tensors_in((args, kwargs))
        any_meta = any(x.is_meta for x in tensors)
        if (
            name == "tensor"
            and kwargs.get("device") == META
            and args
            and type(args[0]) is list
            and not args[0]
        ):
            return func(*args, **kwargs)  # so `from_pretrained` learns that it must fill its buffers later
        if kwargs.get("device") is not None:
            kwargs["device"] = META if any_meta else CPU
        if name in MOVES and (name != "type" or len(args) > 1):
            return args[0].to(moved_dtype(name, args, kwargs))
        if name in FACTORIES and not any_meta:
            self._note_what_was_made_up()
            return _make(func, name, args, kwargs)
        if name in RANDOM_FILLS and (any_meta or (tensors[0].numel() > SMALL and _is_constructing())):
            return tensors[0]
        if not any_meta:
            return func(*args, **kwargs)
        return self._on_meta(func, name, args, kwargs, tensors[0])

    def _on_meta(
        self, func: Callable[..., Any], name: str, args: Any, kwargs: dict[str, Any], first: torch.Tensor
    ) -> Any:
        """A call in which some tensor has no elements."""
        if name in READS:
            return self._read(func, name, args, kwargs)
        if name in ("allclose", "equal"):
            return True
        if name == "data=":
            return func(args[0], _on_device_of(*args))
        if is_in_place(name) and not first.is_meta:
            return first
        if name not in ("getitem", "setitem", "has_compatible_shallow_copy_type"):
            args, kwargs = mapped((args, kwargs), lambda x: x if x.is_meta else blank_like(x))
        try:
            return func(*args, **kwargs)
        except RuntimeError as error:
            if is_in_place(name):  # only an initialiser's values are lost
                return first
            if not isinstance(error, NotImplementedError):
                raise
        args, kwargs = mapped((args, kwargs), lambda x: torch.ones(x.shape, dtype=x.dtype))
        self._made_up_at = (
            _users_call() or self._made_up_at
        )  # as for `unique`, the shape follows the elements
        return mapped(func(*args, **kwargs), blank_like)

    def _read(self, func: Callable[..., Any], name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        x = args[0]
        if (
            x.dtype == torch.bool
            and x.numel() == 1
            and name in ("__bool__", "item")
            and (at := _users_call())
        ):
            return answer_that_passes(at) is not False
        if name in ("__int__", "__index__") or not x.is_floating_point():
            self._made_up_at = _users_call() or self._made_up_at
        return func(torch.ones((), dtype=x.dtype).expand(x.shape), *args[1:], **kwargs)

    def _note_what_was_made_up(self) -> None:
        if self._made_up_at and _is_constructing():
            message = (
                "a number was made up here, so the sizes of the layers that are made after it may be wrong"
            )
            help = "a check has no weights and no large data: write the size as a number"
            self._notes.append(Diagnostic("note", "data-dependent", message, None, help, self._made_up_at))
            self._made_up_at = None


def _users_call() -> Location | None:
    """The line that called PyTorch, if it is the user's and not a library's."""
    return users_line() if source_lines.is_users(source_lines.caller().f_code.co_filename) else None


def _is_keras_calling() -> bool:
    """Keras on PyTorch reads its weights as it builds a model, so they must be real."""
    return any(
        frame.f_globals.get("__name__", "").startswith("keras.") for frame, _ in source_lines.stack(None)
    )


def _is_constructing() -> bool:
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
        is_large = meta.numel() > (_SMALL_IF_RANDOM if name in RANDOM_FACTORIES else SMALL)
        if is_large and (meta.numel() > _MOST_DATA or name == "empty" or _is_constructing()):
            return meta
    made = func(*args, **{**kwargs, "device": CPU})
    return made.detach().zero_().requires_grad_(made.requires_grad) if name == "empty" else made


def _on_device_of(target: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return blank_like(x) if target.is_meta else torch.empty(x.shape, dtype=x.dtype)
