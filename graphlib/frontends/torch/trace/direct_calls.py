"""Sees `self.block.forward(x)`, which goes around `__call__`."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from torch import nn

from modelviz.graphlib.guard.patches import Patches


class Forward:
    """Stands in a class for its `forward`. Unlike a wrapper, it adds no frame to a usual call."""

    def __init__(self, function: FunctionType, is_direct: Callable[[Any], bool], call: Callable[..., Any]):
        self.function, self.is_direct, self.call = function, is_direct, call

    def __get__(self, module: object, owner: type | None = None) -> Any:
        method = self.function.__get__(module, owner)
        return _Direct(self, method) if module is not None and self.is_direct(module) else method


class _Direct:
    """It has the attributes and the signature of the method, for code that inspects that."""

    def __init__(self, forward: Forward, method: MethodType) -> None:
        self._forward, self.__wrapped__ = forward, method

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)

    def __getattribute__(self, name: str) -> Any:
        return MethodType if name == "__class__" else object.__getattribute__(self, name)  # for `isinstance`

    def __eq__(self, other: object) -> bool:
        return other == self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        forward, method = self._forward, self.__wrapped__
        if not forward.is_direct(method.__self__):  # it was kept for later, or handed to another thread
            return method(*args, **kwargs)
        return forward.call(method.__self__, args, kwargs, forward.function)


def see_direct_calls(
    patches: Patches, root: nn.Module, is_direct: Callable[[Any], bool], call: Callable[..., Any]
) -> None:
    """`call` takes the module, the arguments and the function to run."""
    kinds = {base for kind in set(map(type, root.modules())) for base in kind.__mro__} - {nn.Module}
    for kind in kinds:
        if isinstance(function := vars(kind).get("forward"), FunctionType):
            stand_in = Forward(function, lambda module: patches.applies() and is_direct(module), call)
            patches.replace(kind, "forward", stand_in)
