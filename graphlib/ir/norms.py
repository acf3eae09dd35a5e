"""Tells an RMS norm by what it computes, since its class is often called a layer norm."""

from __future__ import annotations

from collections.abc import Sequence

ROOT_MEAN_SQUARE = "root mean square"
"""The description of a layer that is one."""


def is_an_rms_norm(steps: Sequence[str]) -> bool:
    """Whether the functions of a norm take a root and just one mean, and none could centre its input."""
    could_centre = {"sub", "subtract", "var", "std", "sum"}.intersection(steps)
    return steps.count("mean") == 1 and ("sqrt" in steps or "rsqrt" in steps) and not could_centre
