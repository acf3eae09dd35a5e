"""The tensors that stand in for a module's own during a real run. The module's are never read for long, or written.

A large weight is a view, with every stride 1, of a short random pool that repeats. So it needs no memory, and a
product with it comes down to one with a small matrix.
"""

from __future__ import annotations

from math import prod
from typing import NamedTuple
from zlib import crc32

import torch
from torch import nn

from modelviz.graphlib.frontends.torch import histories
from modelviz.graphlib.frontends.torch.compat import Convolution, storage_of
from modelviz.graphlib.frontends.torch.fills import Fill
from modelviz.graphlib.frontends.torch.triangles import is_square, triangle_of
from modelviz.graphlib.ir.tape import HUGE

LARGE = 2**15
_MOST_REPLAYED = 2**22
PERIODS = (127, 131, 137, 139, 149, 151, 157)
"""Neighbouring layers get different periods, so that one's repeats don't add up in the next."""
_SMALLEST_SCALE = 0.05
"""A layer scale of 1e-6 would hide its branch."""


class StandIn(NamedTuple):
    tensor: torch.Tensor
    """Its elements; or, with a `period`, one period of its pool."""
    name: str | None = None
    trains: bool = False
    period: int = 0
    is_invented: bool = False
    is_a_mask: bool = False


class Weights:
    def __init__(self, root: nn.Module) -> None:
        self.may_overlap = True
        """False once the model has been seen to write into a large weight."""
        self.owners: dict[int, tuple[nn.Module, str, str]] = {}
        """By a tensor's identity: its module, its name there, and its whole name."""
        self._made: dict[int | str, StandIn] = {}
        self._met: list[torch.Tensor] = []
        """They are kept, so that no other tensor takes the identity of one."""
        self.meet(root)

    def meet(self, root: nn.Module) -> None:
        """A lazy layer makes its weights anew in each run."""
        for path, module in root.named_modules():
            for name, array in (*module._parameters.items(), *module._buffers.items(), *vars(module).items()):
                if isinstance(array, torch.Tensor) and id(array) not in self.owners:
                    self.owners[id(array)] = module, name, f"{path}.{name}".lstrip(".")
                    self._met.append(array)

    def stop_overlapping(self) -> None:
        self.may_overlap = False
        self._made.clear()

    def stand_in_for(self, x: torch.Tensor) -> StandIn:
        """The same in every run. The caller copies it."""
        key = self._key(x)
        if key not in self._made:
            self._met.append(x)
            self._made[key] = self._make(x)
        return self._made[key]

    def keep_a_copy(self, x: torch.Tensor) -> None:
        """A run is about to change the stand-in for `x`."""
        stand_in = self.stand_in_for(x)
        self._made[self._key(x)] = stand_in._replace(tensor=stand_in.tensor.clone())

    def _key(self, x: torch.Tensor) -> int | str:
        return f"{self.owners[id(x)][2]} {x.shape}" if id(x) in self.owners else id(x)

    def _make(self, x: torch.Tensor) -> StandIn:
        module, name, path = self.owners.get(id(x), (None, "", None))
        generator = torch.Generator().manual_seed(crc32((path or "").encode()))
        is_a_weight = isinstance(x, nn.Parameter) and x.layout == torch.strided
        is_a_weight = is_a_weight and (x.is_floating_point() or x.is_complex())
        if is_a_weight and (mask := _as_a_mask(x)) is not None:
            return StandIn(mask, path, x.requires_grad, is_a_mask=True)
        if is_a_weight and (x.requires_grad or histories.is_lost(x) or _is_frozen_layer(module, x)):
            return self._random(x, module, name, generator)._replace(name=path, trains=x.requires_grad)
        if histories.is_lost(x) and not x.is_meta and x.is_floating_point():
            return StandIn(_positive(x, generator), path, is_invented=True)
        if (elements := histories.elements_of(x)) is not None:
            return StandIn(elements, path, x.requires_grad and x.is_leaf)
        if not x.is_floating_point():
            return StandIn(torch.full(x.shape, x.dtype == torch.bool, dtype=x.dtype), path, is_invented=True)
        if x.numel() > LARGE * LARGE // 64:
            return self._random(x, module, name, generator)._replace(name=path, is_invented=True)
        mean = 0.6 if "mean" in name else 0
        return StandIn(_positive(x, generator) - mean, path, is_invented=True)

    def _random(self, x: torch.Tensor, module: object, name: str, generator: torch.Generator) -> StandIn:
        known = x.detach().cpu() if not (x.is_meta or x.is_complex()) and 0 < x.numel() <= LARGE else None
        is_constant = known is not None and not histories.is_lost(x) and bool(known.min() == known.max())
        if known is not None and is_constant and _SMALLEST_SCALE <= known.abs().max() < torch.inf:
            return StandIn(known.clone())
        if sum(size > 1 for size in x.shape) < 2 and not isinstance(module, nn.Linear | Convolution):
            if "bias" not in name:  # it may be a variance or a temperature
                return StandIn(_positive(x, generator))
            scale = 0.1
        elif x.dim() < 2:
            scale = 0.1
        else:
            gain = 1.2 if isinstance(module, Convolution) else 1
            scale = 1 if isinstance(module, nn.Embedding) else gain / max(prod(x.shape[1:]), 1) ** 0.5
        if x.numel() > LARGE and x.dim() > 1 and self.may_overlap:
            period = PERIODS[len(self._made) % len(PERIODS)]
            pool = torch.randn(period, generator=generator)
            return StandIn(((pool - pool.mean()) * scale).to(x.dtype), period=period)
        values = torch.randn(x.shape, generator=generator) * scale
        is_positive = known is not None and known.numel() >= 16 and bool(known.min() > 0)
        return StandIn((values.abs() if is_positive else values).to(x.dtype))


def as_initialised(x: torch.Tensor, ours: StandIn) -> StandIn:
    """The weight `x` as its constructor left it, or drawn in the same way. `ours`, where that is not known."""
    is_affordable, fill = x.numel() <= _MOST_REPLAYED, histories.fill_of(x)
    if not (fill or is_affordable or x.is_meta or x.is_complex() or histories.is_lost(x)):
        sample = x.detach().flatten()[:: x.numel() // LARGE | 1].float()
        fill = Fill(float(sample.mean()), float(sample.std()))
    if fill:
        generator = torch.Generator().manual_seed(crc32((ours.name or "").encode()))
        drawn = fill.drawn(ours.tensor.shape, generator)
        if ours.period and fill.spread:  # it repeats, so a small bias would add up
            drawn += fill.mean - drawn.mean()
        return ours._replace(tensor=drawn.to(x.dtype))
    if is_affordable and not histories.is_lost(x) and (elements := histories.elements_of(x)) is not None:
        return ours._replace(tensor=elements, period=0)
    return ours


def _as_a_mask(x: torch.Tensor) -> torch.Tensor | None:
    """The elements of a parameter that holds a mask, or the number that a mask fills in."""
    if histories.is_lost(x) or x.is_complex() or not x.numel():
        return None
    if x.is_meta and is_square(x) and not histories.fill_of(x):
        elements = histories.elements_of(x)
        return elements if elements is not None and triangle_of(elements) else None
    is_small = not x.is_meta and x.numel() <= LARGE
    is_a_mask = triangle_of(x) or (is_small and x.detach().abs().max() >= HUGE)
    return histories.elements_of(x) if is_a_mask else None


def _is_frozen_layer(module: object, x: torch.Tensor) -> bool:
    """Its trained weights matter no more than any others. A small frozen weight may be a filter or a mask."""
    return x.numel() > LARGE and isinstance(
        module, nn.Linear | nn.Embedding | Convolution | nn.MultiheadAttention
    )


def _positive(x: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    return (0.3 + 0.6 * torch.rand(x.shape, generator=generator)).to(x.dtype)


class Pools:
    """The overlapping weights of one run."""

    def __init__(self) -> None:
        self._by_storage: dict[int, tuple[torch.Tensor, int]] = {}

    def view(self, period: torch.Tensor, shape: torch.Size) -> torch.Tensor:
        pool = torch.cat([period] * (sum(shape) // len(period) + 4))
        self._by_storage[storage_of(pool)] = pool, len(period)
        return pool.as_strided(shape, [1] * len(shape))

    def hold(self, x: object) -> bool:
        return isinstance(x, torch.Tensor) and storage_of(x) in self._by_storage

    def is_a_matrix(self, x: object) -> bool:
        return isinstance(x, torch.Tensor) and self.hold(x) and x.stride() == (1, 1)

    def product(self, x: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
        """`x @ matrix`, whose entry `[i, j]` depends only on `(i + j) % period`."""
        pool, period = self._by_storage[storage_of(matrix)]
        rows, columns = matrix.shape
        if x.shape[-1] != rows:
            return x @ matrix  # PyTorch refuses it
        folded = torch.unflatten(nn.functional.pad(x, (0, -rows % period)), -1, (-1, period)).sum(-2)
        start = int(matrix.storage_offset()) % period
        small = pool.as_strided((period, period), (1, 1), start).contiguous()
        result = folded @ small
        return torch.cat([*[result] * (columns // period), result[..., : columns % period]], -1)
