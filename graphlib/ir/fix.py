"""A change to a model, as data."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

from modelviz.graphlib.base.wording import listed
from modelviz.graphlib.ir.model import Argument, Node
from modelviz.graphlib.ir.op import Op, spell_option

Arguments: TypeAlias = tuple[Argument, ...]


class Fix(NamedTuple):
    """A change that might cure a fault. `text` becomes the help only if inferring again shows that it does."""

    text: str
    node: str
    options: Mapping[str, object] = {}
    insert: tuple[int, Op] | None = None
    """A layer to put before one of `node`'s inputs."""
    rewire: Callable[[Arguments], Arguments] | None = None

    @classmethod
    def setting(cls, node: Node, why: str = "", /, **options: object) -> Fix:
        """A proposal to give `node` other `options`."""
        changes = listed(f"{key}: {spell_option(value)}" for key, value in options.items())
        return cls(f"{why}set {changes} on {node.id}", node.id, options)
