"""Lowerings of the tensors that no traced call made: weights, buffers and other constants."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import torch
from torch import nn

from modelviz.graphlib import ops
from modelviz.graphlib.frontends.torch.histories import elements_of, is_lost
from modelviz.graphlib.frontends.torch.lower.table import step
from modelviz.graphlib.frontends.torch.trace.data import Value
from modelviz.graphlib.ir.lowering import Step
from modelviz.graphlib.ops.unnamed import Triangular
from modelviz.graphlib.shapes.dtypes import REAL
from modelviz.graphlib.shapes.sizes import Size

_MOST_ELEMENTS = 256
"""In a constant that a lowering holds with its elements."""


def stored(value: Value, shape: Sequence[Size]) -> Step:
    options = {"shape": tuple(shape), "dtype": value.dtype}
    if value.weight is not None:
        return step(ops.Param, **options)
    if value.known is not None and _is_plain(value, shape) and prod(value.shape) <= _MOST_ELEMENTS:
        options["value"] = value.known.tolist()
    if value.triangle:
        return step(Triangular, entries=value.triangle, **options)
    return step(ops.Constant, **options)


def _is_plain(value: Value, shape: Sequence[Size]) -> bool:
    return 0 not in value.shape and tuple(shape) == value.shape and value.dtype in REAL


class Tables:
    """Reads a module's large constants whole, which only an export needs."""

    def __init__(self, root: nn.Module) -> None:
        self._tensors = {
            id(x): (name, x)
            for module in root.modules()
            for name, x in (*module.named_buffers(recurse=False), *vars(module).items())
            if isinstance(x, torch.Tensor) and x.layout == torch.strided and x.numel() > _MOST_ELEMENTS
        }
        self._rules: dict[int, Step | None] = {}

    def stored(self, value: Value, shape: Sequence[Size]) -> Step:
        """A table that follows a rule is written as that rule. Any other gets its attribute's name."""
        if value.identity not in self._tensors or value.weight is not None or not _is_plain(value, shape):
            return stored(value, shape)
        name, x = self._tensors[value.identity]
        if id(x) not in self._rules:
            elements = None if is_lost(x) else elements_of(x)
            self._rules[id(x)] = None if elements is None else _by_rule(elements, value)
        return self._rules[id(x)] or step(ops.Constant, shape=value.shape, dtype=value.dtype, name=name)


def _by_rule(x: torch.Tensor, value: Value) -> Step | None:
    """One number throughout, positions that count up from 0, or a triangle of one number."""
    options = {"shape": value.shape, "dtype": value.dtype}
    flat = x.flatten()
    if (flat == flat[0]).all():
        return step(ops.Constant, value=flat[0].item(), **options)
    if torch.equal(flat.double(), torch.arange(len(flat), dtype=torch.float64)):
        return step(ops.Iota, **options)
    fill = flat[flat != 0][0].item()
    for kind, k in ((ops.Tril, 0), (ops.Tril, -1), (ops.Triu, 0), (ops.Triu, 1)) if x.dim() > 1 else ():
        if torch.equal(x, getattr(torch.full_like(x, fill), kind.kind)(k)):
            return step(kind, step(ops.Constant, value=fill, **options), k=k)
    return None
