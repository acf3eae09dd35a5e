"""What a name holds when it can't be worked out: a package that isn't installed, or data that isn't there."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

from modelviz.graphlib.base.errors import Unavailable

SOME_LENGTH = 11


class Doubts:
    def __init__(self) -> None:
        self.count = 0
        """How often a guess has been handed out. If it rises during some work, the result hangs on a guess."""
        self.last: str | None = None
        """The reason of the stand-in that was last touched."""


class StandIn:
    """Whatever is asked of it is a stand-in too, so code can go on until it needs a tensor or a number."""

    def __init__(self, reason: str, doubts: Doubts) -> None:
        vars(self).update(_reason=reason, _doubts=doubts)

    def _touched(self, *args: object) -> StandIn:
        self._doubts.last = self._reason
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__version__":
            raise AttributeError(name)
        return self._touched()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs and (inspect.isfunction(args[0]) or inspect.isclass(args[0])):
            return args[0]  # it is a decorator
        if any(hasattr(type(each), "requires_grad") for each in (*args, *kwargs.values())):
            raise Unavailable(self._reason)
        return self._touched()

    def __len__(self) -> int:
        self._doubts.count += 1
        return SOME_LENGTH

    def __bool__(self) -> bool:
        self._doubts.count += 1
        return False

    def __iter__(self) -> Iterator[Any]:
        raise Unavailable(self._reason)

    def __mro_entries__(self, bases: object) -> tuple[type, ...]:
        raise Unavailable(self._reason)

    def __repr__(self) -> str:
        return "<unknown>"

    __getitem__ = __setitem__ = __or__ = __ror__ = __add__ = __radd__ = __sub__ = __mul__ = __rmul__ = (
        _touched
    )
    __floordiv__ = __truediv__ = _touched


def holds_a_stand_in(value: object) -> bool:
    if isinstance(value, dict):
        return any(map(holds_a_stand_in, value.values()))
    return (
        any(map(holds_a_stand_in, value)) if isinstance(value, list | tuple) else isinstance(value, StandIn)
    )


def reason_of(error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"it needs the package {(error.name or '').partition('.')[0]}, which is not installed"
    if isinstance(error, Unavailable):
        return str(error)
    words = " ".join(str(error).split())
    return f"{type(error).__name__}: {words if len(words) < 200 else words[:197] + '...'}"
