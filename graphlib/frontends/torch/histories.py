"""Remembers how a constructor made each large tensor. Such a tensor has no elements, but a witness may need them.

A causal mask of 1,024 by 1,024 is made again from its history, and a weight's history tells how it starts.
"""

from __future__ import annotations

from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch

from modelviz.graphlib.frontends.torch import fills
from modelviz.graphlib.frontends.torch.fills import Fill
from modelviz.graphlib.frontends.torch.tensors import (
    CPU,
    MOVES,
    RANDOM_FACTORIES,
    RANDOM_FILLS,
    is_in_place,
    leaves,
    mapped,
    names,
    tensors_in,
)

_RANDOM = RANDOM_FACTORIES | RANDOM_FILLS | names("rand_like randn_like randint_like empty_like bernoulli")
_COPIES = MOVES | names("clone deepcopy")
_LONGEST = 256
_LARGEST = 2**26


class _Call(NamedTuple):
    function: Callable[..., Any]
    arguments: Any
    """With a `_View` in place of each meta tensor."""
    output: int = 0


class _History(NamedTuple):
    """Of one storage: the call that made it, and then those that wrote into it."""

    calls: tuple[_Call, ...]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    is_zero: bool
    length: int
    """With those of the storages that it was made from."""


class _View:
    def __init__(self, x: torch.Tensor, history: _History | None) -> None:
        self.layout = x.shape, x.stride(), x.storage_offset()
        self.history = history
        """None for the storage that is being written into."""


_fills: WeakKeyDictionary[Any, Fill] = WeakKeyDictionary()
"""For each storage whose last write was a fill."""
_zeroed: WeakKeyDictionary[Any, tuple[int, int]] = WeakKeyDictionary()
"""For each storage whose last write put zeros in a part of it: where that starts, and its length."""
_histories: WeakKeyDictionary[Any, _History | None] = WeakKeyDictionary()
"""None stands for elements that are random or lost. A real tensor is listed only then."""


def follow(
    func: Callable[..., Any], name: str, args: Any, kwargs: dict[str, Any], result: Any, caller: FrameType
) -> None:
    """Notes a call that a constructor has just made."""
    if name == "setitem" and type(args[1]) is int and isinstance(args[2], int | float) and args[0].dim() > 1:
        args = args[0][args[1]], ..., args[2]
    if name == "setitem" and _takes_all(args[1]) and isinstance(args[2], int | float | torch.Tensor):
        name = "copy_" if isinstance(args[2], torch.Tensor) else "fill_"
        func, args = getattr(torch.Tensor, name), (args[0], args[2])
    given = tensors_in((args, kwargs))
    is_a_write = is_in_place(name) and bool(given) and name != "requires_grad_"
    drawn = fills.being_made_in(caller, given[0]) if is_a_write or name == "is_meta" else None
    is_a_write |= bool(drawn)
    targets = given[:1] if is_a_write else tensors_in(result)
    given = [x for x in given if x is not kwargs.get("out")]  # it is made anew, as by `nn.init.eye_`
    if not targets or any(
        x.layout != torch.strided or torch.nn.parameter.is_lazy(x) for x in given + targets
    ):
        return
    for output, target in enumerate(targets):
        storage = target.untyped_storage()
        if not is_a_write and any(x.untyped_storage() is storage for x in given):
            continue
        is_whole = target.numel() * target.element_size() == storage.nbytes()
        read = given[1:] if is_whole and name == "copy_" else given
        is_left_unknown = kwargs.get("out") is not None and (target.is_meta or not is_whole)
        fill = drawn or fills.made_by(name, args, kwargs)
        if not fill and target.is_floating_point():
            fill = fills.passed_on(func, name, args, kwargs, fill_of)
        if fill and is_whole:
            _fills[storage] = fill
        else:
            _fills.pop(storage, None)
        _zeroed.pop(storage, None)
        if fill == Fill(0) and not is_whole and target.is_contiguous():
            _zeroed[storage] = int(target.storage_offset()), target.numel()
        if fill and not fill.spread and is_whole:
            call = _Call(torch.full, ((tuple(target.shape), fill.mean), {"dtype": target.dtype}))
            _histories[storage] = _history(target, (call,), fill.mean == 0, 1)
            if not target.is_meta:
                del _histories[storage]
        elif drawn or name in _RANDOM or is_left_unknown or not all(map(_is_known, read)):
            _histories[storage] = None
        elif target.is_meta:
            copy = (lambda x, dtype=target.dtype: x.to(dtype, copy=True)) if name in _COPIES else None
            call = _Call(copy, (given[:1], {})) if copy else _Call(func, (args, kwargs), output)
            is_zero = bool(copy) and starts_at_zero(given[0])
            _histories[storage] = _extended(target, call, is_a_write, is_zero)
        elif any(x.is_meta for x in given):
            _histories[storage] = None
        else:
            _histories.pop(storage, None)


def _takes_all(index: object) -> bool:
    """As `[:]` and `[...]` do."""
    parts = index if isinstance(index, tuple) else (index,)
    return all(
        each is ... or (isinstance(each, slice) and all(end is None for end in leaves(each)))
        for each in parts
    )


def _history(x: torch.Tensor, calls: tuple[_Call, ...], is_zero: bool, length: int) -> _History:
    return _History(calls, tuple(x.shape), x.stride(), x.dtype, is_zero, length)


def _is_known(x: torch.Tensor) -> bool:
    storage = x.untyped_storage()
    return bool(_histories[storage]) if storage in _histories else not x.is_meta


def _extended(target: torch.Tensor, call: _Call, is_a_write: bool, is_zero: bool) -> _History | None:
    def view(x: torch.Tensor) -> object:
        if not x.is_meta:
            return x.detach().clone()
        is_own = is_a_write and x.untyped_storage() is target.untyped_storage()
        return _View(x, None if is_own else _histories[x.untyped_storage()])

    call = call._replace(arguments=mapped(call.arguments, view))
    views = [each for each in leaves(call.arguments) if isinstance(each, _View)]
    length = 1 + sum(each.history.length for each in views if each.history)
    if is_a_write and (old := _histories[target.untyped_storage()]):
        new = old._replace(calls=(*old.calls, call), is_zero=False, length=old.length + length)
    else:
        new = _history(target, (call,), is_zero, length)
    return new if new.length <= _LONGEST else None


def starts_at_zero(x: torch.Tensor) -> bool:
    if not _is_known(x):
        return False
    history = _histories.get(x.untyped_storage())
    return history.is_zero if history else not x.any()


def row_starts_at_zero(x: torch.Tensor, row: int) -> bool:
    """As the `padding_idx` row of an embedding does, unless the table is filled again."""
    if not (x.is_meta or is_lost(x)):
        return not x[row].any()
    return _zeroed.get(x.untyped_storage()) == (x[row].storage_offset(), x[row].numel())


def fill_of(x: torch.Tensor) -> Fill | None:
    return _fills.get(x.untyped_storage()) if x.layout == torch.strided else None


def is_lost(x: torch.Tensor) -> bool:
    """Whether its elements are random, or were never worked out."""
    return x.layout == torch.strided and not _is_known(x)


def elements_of(x: torch.Tensor) -> torch.Tensor | None:
    """A real copy of `x` on the CPU. None if that can't be had."""
    if not x.is_meta:
        return x.detach().to(CPU, copy=True)
    history = _histories.get(x.untyped_storage()) if x.layout == torch.strided else None
    if history is None or x.untyped_storage().nbytes() > _LARGEST * x.element_size():
        return None
    try:
        return _replayed(history).as_strided(x.shape, x.stride(), x.storage_offset())
    except (IndexError, RuntimeError):  # meta tensors accept some arguments that real ones refuse
        return None


def _replayed(history: _History) -> torch.Tensor:
    whole = torch.empty_strided(history.shape, history.strides, dtype=history.dtype)

    def real(view: _View) -> torch.Tensor:
        return (_replayed(view.history) if view.history else whole).as_strided(*view.layout)

    for at, call in enumerate(history.calls):
        args, kwargs = mapped(call.arguments, real, _View)
        kwargs = {key: item for key, item in kwargs.items() if key not in ("device", "requires_grad")}
        result = call.function(*args, **kwargs)
        if at == 0:
            whole.copy_(tensors_in(result)[call.output])
    return whole
