"""Every op that a model can name, by that name."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

OPS: dict[str, type[Any]] = {}
"""`ops/__init__.py` fills it with the classes in its `__all__`."""


def register(classes: Iterable[type[Any]]) -> None:
    OPS.update((cls.kind, cls) for cls in classes)
