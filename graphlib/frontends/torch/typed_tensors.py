"""Stands in for `torch.FloatTensor` and its kin while `forward` runs.

PyTorch shows their calls to no mode, they refuse a meta tensor, and those of `torch.cuda` need a GPU.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

import torch

from modelviz.graphlib.frontends.torch.compat import DisableTorchFunction
from modelviz.graphlib.frontends.torch.tensors import call_pytorch
from modelviz.graphlib.guard.patches import Patches

_NAMES = [f"{each}Tensor" for each in ("Float", "Double", "Half", "Long", "Int", "Short", "Byte", "Bool")]


class _TypedTensor(type):
    """Its instances are classes, as the real ones are, so `torch.FloatTensor | None` works."""

    _real: Any
    _on_the_cpu: Any

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls._real.is_cuda:
            kwargs.pop("device", None)
        if len(args) == 1 and not kwargs and isinstance(x := args[0], torch.Tensor):
            dtype = x.dtype
            with DisableTorchFunction():
                call_pytorch(cls._on_the_cpu, torch.empty(0, dtype=dtype))  # it refuses another dtype
            return x.view_as(x)
        made = call_pytorch(cls._on_the_cpu, *args, **kwargs)
        return made.cuda() if cls._real.is_cuda else made

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls._real, name)

    def __instancecheck__(cls, x: object) -> bool:
        """A meta tensor stands for one on the CPU."""
        return isinstance(x, torch.Tensor) and not cls._real.is_cuda and x.dtype == cls._real.dtype

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls._real

    def __hash__(cls) -> int:
        return hash(cls._real)


def _stand_in(holder: ModuleType, name: str) -> _TypedTensor:
    real, on_the_cpu = getattr(holder, name), getattr(torch, name)
    return _TypedTensor(name, (), {"__module__": holder.__name__, "_real": real, "_on_the_cpu": on_the_cpu})


_STAND_INS = [(holder, name, _stand_in(holder, name)) for holder in (torch, torch.cuda) for name in _NAMES]


def with_typed_tensors(patches: Patches) -> None:
    for holder, name, stand_in in _STAND_INS:
        patches.replace(holder, name, stand_in)
