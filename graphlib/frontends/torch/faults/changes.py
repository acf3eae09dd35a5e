"""Changes to a module that might cure a fault. A run can be made with one, and the module stays as it is."""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

from torch import nn

from modelviz.graphlib.frontends.torch.tensors import META

_RECURRENT_OPTIONS = ("input_size", "hidden_size", "num_layers", "batch_first", "bidirectional")


class RefusedOption(Exception):
    """A layer's constructor doesn't take the option that was tried."""


class Setting(NamedTuple):
    """Another argument for the constructor of a layer of `torch.nn`."""

    layer: Any
    option: str
    value: Any
    """A number, an `Axis`, or a list of those."""
    twins: Sequence[Any] = ()
    """The other layers that an edit of the same line would change."""

    def rebuilt(self, layer: Any) -> nn.Module:
        kind = type(layer)
        options = {name: vars(layer)[name] for name in self.names if name in vars(layer)}
        sizes = [getattr(each, "size", each) for each in self.parts]
        options[self.option] = sizes if isinstance(self.value, list) else sizes[0]
        weight = next(layer.parameters(), None)
        try:
            new: nn.Module = kind(**options, device=META, dtype=None if weight is None else weight.dtype)
        except (AssertionError, TypeError, ValueError) as error:  # from PyTorch's own checks
            raise RefusedOption from error
        return new.train(layer.training)

    @property
    def names(self) -> Sequence[str]:
        """Those of the constructor's arguments."""
        is_recurrent = isinstance(self.layer, nn.RNNBase)
        return _RECURRENT_OPTIONS if is_recurrent else list(inspect.signature(type(self.layer)).parameters)

    @property
    def parts(self) -> Sequence[Any]:
        return self.value if isinstance(self.value, list) else [self.value]


class Adapter(NamedTuple):
    """A method to call on one of the tensors that go into the call at `place`."""

    place: Hashable
    slot: int
    method: str
    arguments: tuple[int, ...]
    why: str
    """The words that lead up to it, such as "flatten it first"."""


Change: TypeAlias = Setting | Adapter
