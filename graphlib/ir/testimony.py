"""What real runs of a model have shown."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from modelviz.graphlib.base.diagnostics import Diagnostic


class Testimony(NamedTuple):
    """What the witnesses saw. It is plain data."""

    diagnostics: Sequence[Diagnostic] = ()
    cleared: frozenset[str] = frozenset()
    """The codes whose probes ran and showed nothing wrong."""
    is_possible: bool = False
    """The model is code, though it may not have been run."""
    was_heard: bool = False
    """The probes were run."""
    observed: Sequence[Diagnostic] = ()
    """What a probe saw, and couldn't tell to be a fault. It is evidence where an analysis finds that fault."""
