"""Notes which of a module's constants are triangular, as a causal mask is. A large one has no elements to read."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from modelviz.graphlib.frontends.torch.tensors import CASTS, MOVES, mapped, names, tensors_in

_CORNER = 4
_corners: Any = WeakIdKeyDictionary()
"""For a square meta tensor that was made from constants alone, its first rows and columns."""
_FILLS = names("ones zeros full")
_ON_EACH_ENTRY = CASTS | names(
    "tril triu t T eq ne gt lt invert logical_not masked_fill mul rsub sub neg log where"
)
_KEEP_THE_MATRIX = MOVES | names("view reshape unsqueeze clone contiguous detach expand")


def follow(func: Callable[..., Any], name: str, args: Any, kwargs: dict[str, Any], result: Any) -> None:
    """Does to the corners what a constructor has just done to the tensors."""
    if not (isinstance(result, torch.Tensor) and result.is_meta and is_square(result)):
        return
    with suppress(KeyError, RuntimeError):  # an argument has no corner
        if name in _FILLS:
            fill = (*args[1:], kwargs.get("fill_value", 0))[0] if name == "full" else name == "ones"
            _corners[result] = torch.full((_CORNER, _CORNER), fill, dtype=result.dtype)
        elif name in _KEEP_THE_MATRIX:
            _corners[result] = _corners[args[0]].to(result.dtype)
        elif name.removesuffix("_") in _ON_EACH_ENTRY and tensors_in(args):
            args, kwargs = mapped((args, kwargs), _corners.__getitem__)
            _corners[result] = func(*args, **kwargs)


def is_square(x: torch.Tensor) -> bool:
    return x.dim() > 1 and x.shape[-1] == x.shape[-2] > 2 and x.numel() == x.shape[-1] ** 2


def triangle_of(x: torch.Tensor) -> tuple[float, float, float] | None:
    """Its entries below the diagonal, on it and above it, to judge by a corner."""
    if not is_square(x) or x.layout != torch.strided or x.is_complex():
        return None
    corner = _corners.get(x) if x.is_meta else x[(0,) * (x.dim() - 2)][:_CORNER, :_CORNER]
    if corner is None:
        return None
    rows = corner.tolist()
    entries = rows[1][0], rows[0][0], rows[0][1]
    fits = all(n == entries[(j >= i) + (j > i)] for i, row in enumerate(rows) for j, n in enumerate(row))
    return entries if fits and entries[0] != entries[2] else None
