"""Says how a constructor's call fills a tensor, so that a witness can draw a weight in the same way."""

from __future__ import annotations

from collections.abc import Callable
from math import prod, sqrt
from types import FrameType
from typing import Any, NamedTuple

import torch

from modelviz.graphlib.frontends.torch.tensors import CASTS, MOVES, names

_ZEROS = names("zeros zeros_like new_zeros zero_")
_CONSTANTS = names("full full_like fill_ constant_")
_COPIES = MOVES | CASTS | names("clone deepcopy contiguous")


class Fill(NamedTuple):
    """How an initialiser filled a whole tensor: around `mean`, by a standard deviation or up to a half-width."""

    mean: float
    spread: float = 0
    is_uniform: bool = False

    def drawn(self, shape: torch.Size, generator: torch.Generator) -> torch.Tensor:
        if self.is_uniform:
            return self.mean + self.spread * (2 * torch.rand(shape, generator=generator) - 1)
        return self.mean + self.spread * torch.randn(shape, generator=generator)

    def times(self, factor: float) -> Fill:
        return self._replace(mean=self.mean * factor, spread=self.spread * abs(factor))


def _between(low: float, high: float) -> Fill:
    return Fill((low + high) / 2, (high - low) / 2, True)


def made_by(name: str, args: Any, kwargs: dict[str, Any]) -> Fill | None:
    """For factories, methods and the functions of `nn.init`."""

    def number(at: int, keys: str, default: float | None = None) -> float | None:
        given = (*args[at : at + 1], *map(kwargs.get, keys.split()))
        found = next((each for each in given if each is not None), default)
        return found if isinstance(found, int | float) else None

    if name in _ZEROS:
        return Fill(0)
    if name in _CONSTANTS:
        return None if (value := number(1, "fill_value value val")) is None else Fill(value)
    if name in ("randn", "randn_like", "rand", "rand_like"):
        return Fill(0, 1) if name.startswith("randn") else _between(0, 1)
    if name in ("normal_", "uniform_"):
        first, second = number(1, "mean from a", 0), number(2, "std to b", 1)
        if first is not None and second is not None:
            return Fill(first, second) if name == "normal_" else _between(first, second)
    if name == "kaiming_uniform_" and (x := kwargs["tensor"]).dim() > 1 and x.numel():
        fan = x.shape[0 if kwargs["mode"] == "fan_out" else 1] * prod(x.shape[2:])
        gain = torch.nn.init.calculate_gain(kwargs["nonlinearity"], kwargs["a"])
        return Fill(0, gain * sqrt(3 / fan), True)
    return None


def passed_on(
    func: Callable[..., Any],
    name: str,
    args: Any,
    kwargs: dict[str, Any],
    fill_of: Callable[[torch.Tensor], Fill | None],
) -> Fill | None:
    """A draw that is copied, scaled or shifted, as in `0.02 * torch.randn(n)`, is still a draw."""
    source, *rest = (args[1:] if name == "copy_" else args) or [None]
    fill = fill_of(source) if isinstance(source, torch.Tensor) else None
    if fill is None or not fill.spread:  # the elements of a constant are known
        return None
    if name == "copy_" or name in _COPIES:
        return fill
    if kwargs or len(rest) != 1 or not isinstance(number := rest[0], int | float):
        return None
    if func.__name__ in ("__rsub__", "__rdiv__", "__rtruediv__"):
        return None
    match name.rstrip("_"):
        case "mul":
            return fill.times(number)
        case "div" if number:
            return fill.times(1 / number)
        case "add":
            return fill._replace(mean=fill.mean + number)
        case "sub":
            return fill._replace(mean=fill.mean - number)
    return None


def being_made_in(frame: FrameType, x: torch.Tensor) -> Fill | None:
    """Two functions of `nn.init` take many calls to fill `x`. If it is on meta, they only ask `is_meta`."""
    if frame.f_globals is not vars(torch.nn.init) or (given := frame.f_locals).get("tensor") is not x:
        return None
    if frame.f_code.co_name == "orthogonal_" and x.numel():
        return Fill(0, abs(float(given["gain"])) / sqrt(max(x.shape[0], prod(x.shape[1:]))))
    if frame.f_code.co_name == "_no_grad_trunc_normal_":
        mean, std, low, high = (float(given[key]) for key in ("mean", "std", "a", "b"))
        middle, reach = min(max(mean, low), high), sqrt(3) * std
        return _between(max(low, middle - reach), min(high, middle + reach))
    return None
