"""Tells an RMS norm by what it computes, since its class is often called a layer norm."""

from __future__ import annotations

from collections.abc import Set

ROOT_MEAN_SQUARE = "root mean square"
"""The description of a layer that is one."""


def is_an_rms_norm(steps: Set[str]) -> bool:
    """Whether the functions of a norm divide by a root of a mean, with nothing taken away first."""
    return "mean" in steps and not steps.isdisjoint({"sqrt", "rsqrt"}) and steps.isdisjoint({"sub", "var"})
