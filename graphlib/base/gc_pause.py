"""Keeps Python's cycle collector out of the way while many small, long-lived objects are made."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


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
def importing_a_framework() -> Iterator[None]:
    """Imports make a million objects that all live on, so they are counted as old without being scanned."""
    modules = len(sys.modules)
    with collector_paused():
        yield
        if len(sys.modules) > modules and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()  # this puts them in the oldest generation
