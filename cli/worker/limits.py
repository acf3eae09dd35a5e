"""How much time and memory one Python model may take."""

from __future__ import annotations

import os

SECONDS = 300.0
SECONDS_FOR_A_RUN = 1800.0
SECONDS_WHEN_WATCHING = 60.0
SHARE_OF_MEMORY = 0.75


def most_memory() -> int:
    """In bytes. Only for Linux."""
    return int(SHARE_OF_MEMORY * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))


def memory_of(process: int) -> int:
    """What it holds, less the files that it has mapped. Only for Linux."""
    with open(f"/proc/{process}/statm", "rb") as file:
        _, resident, shared, *_ = map(int, file.read().split())
    return (resident - shared) * os.sysconf("SC_PAGE_SIZE")
