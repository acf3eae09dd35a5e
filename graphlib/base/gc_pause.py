"""Keeps Python's cycle collector out of the way while many small, long-lived objects are made."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_MANY = 200_000


@contextmanager
def collector_paused() -> Iterator[None]:
    """The collector rescans everything that lives on, which makes a large model cost more than its size."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextmanager
def making_what_lasts() -> Iterator[None]:
    """For a framework's imports or a large model. What they make is counted as old, without being scanned."""
    with collector_paused():
        yield
        if gc.get_count()[0] > _MANY and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()  # this puts every object in the oldest generation
