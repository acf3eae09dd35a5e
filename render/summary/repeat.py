"""What one row of the summary stands for."""

from __future__ import annotations

from typing import Generic, NamedTuple, TypeVar

Member = TypeVar("Member")


class Repeat(NamedTuple, Generic[Member]):
    members: list[Member]
    copies: int = 1
    period: int = 1
    """How many of the members make the first copy."""
    note: str = ""
    """How the copies differ."""
    times: str | None = None
    """The named size that counts the turns of a loop, of which `copies` is only the value that was tried."""
