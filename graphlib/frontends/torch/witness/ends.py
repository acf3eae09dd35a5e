"""A real run of which only the outputs, and what the losses judge, are asked for."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import torch

from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.frontends.torch.compat import storage_of
from modelviz.graphlib.frontends.torch.tensors import is_in_place, tensors_in
from modelviz.graphlib.frontends.torch.witness import roles
from modelviz.graphlib.frontends.torch.witness.recording import Recording
from modelviz.graphlib.ir.tape import Array

_UNDESCRIBED = Array((), False)
"""Stands for a tensor's array until something asks for that."""
_ANY_INPUT = frozenset({"?"})


class EndsRecording(Recording):
    """It makes the same calls, but puts only losses and writes on the tape, and lets the other results go."""

    def users_lines(self) -> tuple[Location, ...]:
        return ()

    def array_of(self, x: torch.Tensor) -> Array:
        if self._arrays[id(x)][1] is _UNDESCRIBED:
            shape = () if x.is_nested else tuple(x.shape)
            return self.add(x, Array(shape, x.is_floating_point() or x.is_complex(), inputs=_ANY_INPUT))
        return super().array_of(x)

    def _call(self, func: Callable[..., Any], name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        may_write = is_in_place(name) or name == "data=" or kwargs.get("inplace") or "out" in kwargs
        if may_write or (role := roles.role_of(name, args, kwargs)) == "loss":
            return super()._call(func, name, args, kwargs)
        result = self._compute(func, name, args, kwargs)
        results = tensors_in(result)
        if results or role == "read":
            self._count_call()
        for x in results:
            self._count_elements(role, x)
            self._sharing.setdefault(storage_of(x), [])
            self.made.append(weakref.ref(x))
            self._arrays[id(x)] = self.made[-1], _UNDESCRIBED, 0
        return result
