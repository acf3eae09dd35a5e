"""What a check changes while a PyTorch script runs: no weights, no GPU, and a stop where it trains or exports."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any

import torch
from torch import nn

from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.frontends.torch.tensors import mapped
from modelviz.graphlib.frontends.torch.weightless import Weightless, weightless, without_a_gpu
from modelviz.graphlib.frontends.torch.weights.loads import explained_loads
from modelviz.graphlib.guard.patches import Patches

_Function = Callable[..., Any]
_EXPORTS = ("torch.onnx", "export"), ("torch.export", "export"), ("torch.jit", "trace")


@contextmanager
def building(findings: list[Diagnostic], may_stop: Callable[[str], None], top: FrameType) -> Iterator[None]:
    """`may_stop` is told why the script should end here. `top` is the frame that runs the script."""
    thread, optimisers = threading.get_ident(), []

    def make_optimiser(real: _Function, /, *args: Any, **kwargs: Any) -> None:
        optimisers.append(real(*args, **kwargs))

    def train(needs_an_optimiser: bool, real: _Function, /, *args: Any, **kwargs: Any) -> Any:
        if optimisers or not needs_an_optimiser:
            may_stop("it starts to train")
        return real(*args, **kwargs)

    def export(real: _Function, /, *args: Any, **kwargs: Any) -> Any:
        may_stop("it exports a model")
        return _on_zeros(mode, real, args, kwargs)

    with (
        weightless(top, findings) as mode,
        explained_loads(findings),
        Patches(lambda: threading.get_ident() == thread) as patches,
    ):
        without_a_gpu(patches)
        patches.wrap(torch.optim.Optimizer, "__init__", make_optimiser)
        patches.wrap(nn.Module, "__call__", partial(train, True))
        patches.wrap(torch.utils.data.DataLoader, "__iter__", partial(train, True))
        patches.wrap(torch.Tensor, "backward", partial(train, False))
        patches.wrap(torch.distributed, "init_process_group", _group_of_one)
        for module, name in _EXPORTS:
            patches.on_import(module, partial(patches.wrap, name=name, stand_in=export))
        yield


def _group_of_one(real: _Function, *args: Any, **kwargs: Any) -> None:
    """There are no other processes to wait for, and the wall would refuse the connection."""
    real("gloo", store=vars(torch.distributed)["HashStore"](), rank=0, world_size=1)


def _on_zeros(mode: Weightless, real: _Function, args: Any, kwargs: dict[str, Any]) -> Any:
    """The script goes on to use what it exports, and an exporter needs tensors that have elements."""
    if not mode.is_on:
        return real(*args, **kwargs)

    def with_elements(x: torch.Tensor) -> torch.Tensor:
        return torch.zeros(x.shape, dtype=x.dtype) if x.is_meta else x

    with mode.switched_off():
        mapped((args, kwargs), lambda module: module._apply(with_elements), nn.Module)
        args, kwargs = mapped((args, kwargs), with_elements)
        return real(*args, **kwargs)
