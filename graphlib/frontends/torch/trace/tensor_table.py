"""Keeps what is known of each tensor that the traced code holds.

The code only ever computes on meta tensors. A real tensor, such as a live module's weight, gets a meta twin,
so nothing that `forward` does can change it.
"""

from __future__ import annotations

import gc
import sys
import weakref
from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import torch
from torch import nn

from modelviz.graphlib.frontends.torch.compat import storage_of
from modelviz.graphlib.frontends.torch.tensors import SMALL, blank_like, dtype_name
from modelviz.graphlib.frontends.torch.trace.data import Axis, Call, Value
from modelviz.graphlib.frontends.torch.triangles import triangle_of

_KNOWN_ELEMENTS = 2**24
"""In all the constants of one trace."""
_RECENT = 64


class Values:
    def __init__(self, escaped: Sequence[Axis], registered: Container[int]) -> None:
        self._registered = registered
        """The identities of the module's parameters and buffers."""
        self._table: dict[int, tuple[torch.Tensor, Value]] = {}
        self._stale: dict[int, Any] = {}
        """The storage of constants that unknown elements have since been written into."""
        self._escaped = escaped
        self._room = _KNOWN_ELEMENTS
        self._modules_imported = len(sys.modules)
        self._all: list[Value] = []
        self.wrapped_for_gradients: set[Value] = set()
        """As by `Variable(x, requires_grad=True)`, whose result shares the value of `x`."""
        self.elements_adopted = 0
        """In real tensors, such as those that the traced code made with NumPy."""
        self.made_up: list[weakref.ref[torch.Tensor]] = []
        """Every meta tensor that the traced code was given."""

    def note_made_up(self, tensor: torch.Tensor) -> None:
        self.made_up.append(weakref.ref(tensor))

    def release_tensors(self, notes_storages: bool) -> None:
        """A tensor that lives on after this is held by the traced code, so its call counts as used."""
        makers = {key: value.source for key, (_, value) in self._table.items()}
        for value in self._all:
            if notes_storages and value.meta is not None:
                value.storage, value.strides = storage_of(value.meta), value.meta.stride()
            value.meta = value.base = None
        self._table.clear()
        if len(sys.modules) != self._modules_imported:
            gc.collect()  # an import during the run leaves cycles that hold its frames
        for ref in self.made_up:
            if maker := makers.get(id(ref())):
                maker.is_kept = True

    def is_constant(self, tensor: torch.Tensor) -> bool:
        """Whether its elements are known."""
        is_new = tensor.is_meta and id(tensor) not in self._table
        return not is_new and self.of(tensor).known is not None

    def of(self, tensor: torch.Tensor) -> Value:
        entry = self._table.get(id(tensor))
        value = entry[1] if entry else self.bind(tensor, self._adopt(tensor))
        if value.known is not None and self._stale and storage_of(value.known) in self._stale:
            value.known = None
        return value

    def maker_of(self, anything: object) -> Call | None:
        """None unless it is a tensor that a node gave."""
        entry = self._table.get(id(anything))
        return entry[1].source if entry else None

    def bind(self, tensor: torch.Tensor, value: Value) -> Value:
        self._table[id(tensor)] = tensor, value
        self._all.append(value)
        return value

    def add(
        self, meta: torch.Tensor, axes: Sequence[Axis], node: Call, inputs: Sequence[Value], known: Any = None
    ) -> Value:
        """A new value that `node` made of `inputs`."""
        for axis in axes:
            axis.origin = axis.origin or node
        if known is not None:
            self._room -= known.numel()
        value = Value(meta, dtype_name(meta.dtype), tuple(axes), node, known if self._room > 0 else None)
        value.dtype_origin = value.rank_origin = node
        dtypes_of_weights = [each.dtype for each in inputs if each.weight is not None]
        for each in reversed(inputs):
            if each.dtype == value.dtype and not dtypes_of_weights:
                value.dtype_origin = each.dtype_origin or value.dtype_origin
            if each.weight is None and len(each.axes) == len(axes):
                value.rank_origin = each.rank_origin or value.rank_origin
            value.rank_guessed |= each.rank_guessed
            value.dtype_guessed |= each.dtype_guessed and value.dtype not in dtypes_of_weights
        self.note_made_up(meta)
        return self.bind(meta, value)

    def alias(self, tensor: torch.Tensor, node: Call) -> torch.Tensor:
        """The same value under another identity, as `node`'s own."""
        meta = self.of(tensor).meta.detach()
        given = self.of(tensor)
        self.bind(
            meta,
            replace(given, meta=meta, source=node, weight=None, trains_as=None, base=tensor, same_as=given),
        )
        self.note_made_up(meta)
        alias: torch.Tensor = meta
        return alias

    def overwrite(
        self, tensor: torch.Tensor, node: Call, is_known: bool, before: Callable[..., None]
    ) -> None:
        """Note that `node` wrote into `tensor`, and so into whatever that is a view of."""
        target: torch.Tensor | None = tensor
        while target is not None:
            old = self.of(target)
            if old.known is not None and not is_known:
                self._stale[storage_of(old.known)] = old.known
            if old.weight is None:
                before([old])
                self.bind(target, replace(old, source=node, same_as=None, recipe=None, triangle=None))
            target = old.base

    def _adopt(self, tensor: torch.Tensor) -> Value:
        """A tensor that no traced call made: a weight, a buffer, or a constant from NumPy."""
        is_weight = isinstance(tensor, nn.Parameter)
        wrapped = self._wrapped_by(tensor) if tensor.is_meta and id(tensor) not in self._registered else None
        if wrapped and not is_weight:
            if tensor.requires_grad:
                self.wrapped_for_gradients.add(wrapped)
            return wrapped
        self.elements_adopted += 0 if is_weight or tensor.is_meta else tensor.numel()
        axes = tuple(map(Axis, tensor.shape))
        value = Value(blank_like(tensor), dtype_name(tensor.dtype), axes)
        value.identity, value.trains_as = id(tensor), id(tensor) if tensor.requires_grad else None
        value.triangle = None if is_weight else triangle_of(tensor)
        if is_weight:
            value.weight, value.made_in_forward = tensor, wrapped.source if wrapped else None
            value.is_filled = bool(
                wrapped and wrapped.known is not None and wrapped.known.unique().numel() > 1
            )
            for axis in axes:
                axis.is_weight = True
        elif self._escaped and not tensor.is_meta:
            value.axes = self.from_numpy(tensor.shape)
        elif not tensor.is_meta and tensor.numel() <= SMALL and tensor.layout == torch.strided:
            value.known = tensor.detach().to("cpu", copy=True)
        return value

    def _wrapped_by(self, tensor: torch.Tensor) -> Value | None:
        """`Parameter`, `Variable` and autograd functions wrap a tensor anew, unseen."""
        storage = storage_of(tensor)
        recent = (value for _, value in islice(reversed(self._table.values()), _RECENT))
        return next(
            (value for value in recent if value.shape == tensor.shape and storage_of(value.meta) == storage),
            None,
        )

    def from_numpy(self, shape: Sequence[int]) -> tuple[Axis, ...]:
        """NumPy worked on made-up elements, so a size that didn't go in may depend on them."""
        sizes = {axis.size: axis for axis in self._escaped}
        return tuple(sizes.get(size) or Axis(size, doubtful=True) for size in shape)
