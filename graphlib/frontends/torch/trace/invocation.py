"""One call of a PyTorch function, with a `Value` in place of each tensor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from modelviz.graphlib.frontends.torch.tensors import CPU, FACTORIES, META, call_pytorch, mapped
from modelviz.graphlib.frontends.torch.trace.data import Value
from modelviz.graphlib.ir.lowering import Step


@dataclass(eq=False, slots=True)
class Invocation:
    function: Callable[..., Any]
    name: str
    args: Sequence[Any]
    kwargs: dict[str, Any]
    values: list[Value]
    module: Any = None
    """The layer that makes the call, if it is one that is taken whole."""
    place: Any = None
    node: Any = None
    outputs: list[Value] = field(default_factory=list)
    has_failed: bool = False
    plain_arguments: list[Any] | None = field(default=None, init=False)
    """Kept for `symbolic/derive.py`, which reads them again after each new run."""
    expected: list[Step] = field(default_factory=list, init=False)
    """What the function asks of its arguments beyond what our op asks. Lowering a failed call fills it."""
    refused_for: str | None = None
    """The code of PyTorch's complaint, or "form" if that was about the number or the types of the arguments."""

    @property
    def is_malformed(self) -> bool:
        """Whether it failed in a way that leaves a lowering nothing to read."""
        return self.refused_for in ("form", "axis", "rank", "trace")

    @property
    def stem(self) -> str:
        """The name, the same for the in-place form."""
        return self.name.removesuffix("_")

    def get(self, position: int, *keywords: str, default: Any = None) -> Any:
        if position < len(self.args):
            return self.args[position]
        return next((self.kwargs[key] for key in keywords if key in self.kwargs), default)

    def run(self, tensor_for: Callable[[Value], Any], real: bool = False) -> Any:
        args, kwargs = mapped((self.args, self.kwargs), tensor_for, Value)
        if "device" in kwargs or (self.name in FACTORIES and not (self.name == "normal" and self.values)):
            kwargs["device"] = CPU if real else META
            kwargs.pop("pin_memory", None)
        return call_pytorch(self.function, *args, **kwargs)

    def swapped(self, old: int, new: int) -> Invocation:
        """The same call, with the number `new` wherever it had `old`."""
        args, kwargs = mapped((self.args, self.kwargs), lambda n: new if n == old else n, int)
        return replace(self, args=args, kwargs=kwargs)
