"""Stands in for `torch.FloatTensor` and its kin while `forward` runs.

PyTorch shows their calls to no mode, they refuse a meta tensor, and those of `torch.cuda` need a GPU.
"""

from __future__ import annotations

from typing import Any

import torch

from modelviz.graphlib.frontends.torch.compat import DisableTorchFunction
from modelviz.graphlib.frontends.torch.tensors import call_pytorch
from modelviz.graphlib.guard.patches import Patches

_NAMES = [f"{each}Tensor" for each in ("Float", "Double", "Half", "Long", "Int", "Short", "Byte", "Bool")]


class _TypedTensor:
    def __init__(self, real: Any, on_the_cpu: Any) -> None:
        self._real, self._on_the_cpu = real, on_the_cpu

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._real.is_cuda:
            kwargs.pop("device", None)
        if len(args) == 1 and not kwargs and isinstance(x := args[0], torch.Tensor):
            dtype = x.dtype
            with DisableTorchFunction():
                call_pytorch(self._on_the_cpu, torch.empty(0, dtype=dtype))  # it refuses another dtype
            return x.view_as(x)
        made = call_pytorch(self._on_the_cpu, *args, **kwargs)
        return made.cuda() if self._real.is_cuda else made

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_real"), name)  # a copy has none at first

    def __instancecheck__(self, x: object) -> bool:
        return isinstance(x, self._real)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._real

    def __hash__(self) -> int:
        return hash(self._real)


_STAND_INS = [
    (holder, name, _TypedTensor(getattr(holder, name), getattr(torch, name)))
    for holder in (torch, torch.cuda)
    for name in _NAMES
]


def with_typed_tensors(patches: Patches) -> None:
    for holder, name, stand_in in _STAND_INS:
        patches.replace(holder, name, stand_in)
