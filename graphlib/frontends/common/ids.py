"""Gives the nodes and groups of an imported model ids that no other has."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterable


def _numbered(clashes: int) -> str:
    return f"#{clashes + 1}"


class Ids:
    """Hands out each id once.

    >>> ids = Ids()
    >>> ids.fresh("x"), ids.fresh("x"), ids.fresh("x", lambda clashes: f"_{clashes}")
    ('x', 'x#2', 'x_2')
    """

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._clashes: Counter[str] = Counter()

    def fresh(self, wanted: str, suffix: Callable[[int], str] = _numbered, avoid: Container[str] = ()) -> str:
        """`wanted` if it is free. If not, `suffix` is told how often it has clashed, and gives what to append."""
        id = wanted
        while id in self._taken or id in avoid:
            self._clashes[wanted] += 1
            id = wanted + suffix(self._clashes[wanted])
        self._taken.add(id)
        return id
