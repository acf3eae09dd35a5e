"""Tells when `vmap` or another transform of `torch.func` is at work. What they run is not recorded."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager

import torch
from torch._C import _functorch
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack


def is_wrapped(x: torch.Tensor) -> bool:
    return _functorch.is_functorch_wrapped_tensor(x)


def is_active() -> bool:
    return bool(_functorch.get_interpreter_stack())


def _is_differentiating() -> bool:
    """`grad`, `jvp` and the like wrap every tensor that is made while they run. `vmap` wraps only its own."""
    return any(
        each.key() != _functorch.TransformType.Vmap for each in _functorch.get_interpreter_stack() or ()
    )


def is_transformed(tensors: Iterable[torch.Tensor]) -> bool:
    """Whether a call on `tensors` belongs to a transform."""
    return any(map(is_wrapped, tensors)) or _is_differentiating()


def suspended() -> AbstractContextManager[object]:
    """For making a tensor that outlives the transform."""
    return temporarily_clear_interpreter_stack()
