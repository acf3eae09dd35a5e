"""Changes that a run can be made with, to see whether they cure a fault. The module stays as it is."""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from torch import nn

from modelviz.graphlib.base.code_owners import home_of
from modelviz.graphlib.engine.check import Check, Run
from modelviz.graphlib.frontends.torch.dialect import DIALECT
from modelviz.graphlib.frontends.torch.tensors import META
from modelviz.graphlib.ir.model import Model, Node
from modelviz.graphlib.shapes.tensor import Tensor

_RECURRENT_OPTIONS = ("input_size", "hidden_size", "num_layers", "batch_first", "bidirectional")


class RefusedOption(Exception):
    """A layer's constructor doesn't take the option that was tried."""


def options_of(layer: Any) -> Sequence[str]:
    """The arguments of its constructor, if it is one of `torch.nn`."""
    if not home_of(type(layer)).startswith("torch.nn.modules"):
        return ()
    return (
        _RECURRENT_OPTIONS
        if isinstance(layer, nn.RNNBase)
        else list(inspect.signature(type(layer)).parameters)
    )


class Rebuilding(NamedTuple):
    """Other arguments for the constructor of each of `layers`."""

    layers: Sequence[Any]
    options: Mapping[str, object]

    def rebuilt(self, layer: Any) -> nn.Module:
        options = {name: vars(layer)[name] for name in options_of(layer) if name in vars(layer)}
        if isinstance(layer, nn.MultiheadAttention) and layer.kdim == layer.vdim == layer.embed_dim:
            options |= {"kdim": None, "vdim": None}  # they follow `embed_dim`
        if (weight := next(layer.parameters(), None)) is not None:
            options |= {"device": META, "dtype": weight.dtype}
        try:
            new: nn.Module = type(layer)(**{**options, **self.options})
        except (AssertionError, TypeError, ValueError) as error:  # from PyTorch's own checks
            raise RefusedOption from error
        return new.train(layer.training)


class Inserting(NamedTuple):
    """One more step on the way to the call at `place`, for its tensor number `slot`."""

    place: Hashable
    slot: int
    op: Any

    def result_for(self, x: Tensor) -> Tensor:
        model = Model("", dialect=DIALECT)
        node = Node("step", self.op, has_error=True)  # so that it reports nothing
        result: Tensor = self.op.infer(Check(Run(model, {}), node, [x]), x)
        return result


Change: TypeAlias = Rebuilding | Inserting
