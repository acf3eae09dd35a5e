"""Reads from a stack of frames who made a call, and what they called."""

from __future__ import annotations

import os
import re
import sys
import traceback
from collections.abc import Iterable, Sequence
from functools import cache
from types import CodeType
from typing import TypeAlias

from modelviz.graphlib.base import code_owners
from modelviz.graphlib.base.diagnostics import Location

Frames: TypeAlias = Sequence[tuple[CodeType, int]]
"""Each with the offset of its instruction, from the inside out."""

_FRAMEWORKS = (
    "jax",
    "jaxlib",
    "flax",
    "equinox",
    "optax",
    "chex",
    "einops",
    "opt_einsum",
    "jaxtyping",
    "numpy",
)
_HAS_THE_FUNCTIONS = re.compile(
    r"jax/_src/(nn|numpy|lax|ops|scipy|image|random)|optax/|einops/|flax/\w+/(nn/)?(pool|att)"
)
_SAYS_NOTHING = re.compile(r"op|meth|prop|wrap\w*|\w*__call__|__get\w*|<\w+>|\w*jax_array\w*|\w*defer\w*")


@cache
def is_authors(file: str) -> bool:
    """The user's code, or a model's from an installed package."""
    inside = code_owners.within_library(file)
    if not inside:
        return code_owners.is_users(file)
    return inside.partition(os.sep)[0] not in _FRAMEWORKS and not code_owners.is_ours(file)


def lines_in(frames: Iterable[tuple[CodeType, int]]) -> tuple[Location, ...]:
    return tuple(
        code_owners.location_of(code.co_filename, code, offset)
        for code, offset in frames
        if code_owners.is_users(code.co_filename)
    )


def running(top: CodeType) -> Frames:
    """Those above the innermost call of `top`."""
    frames = []
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code is top:
            break
        frames.append((frame.f_code, frame.f_lasti))
    return frames


def raising(error: BaseException) -> Frames:
    frames, at = [], error.__traceback__
    while at:
        frames.append((at.tb_frame.f_code, at.tb_lasti))
        at = at.tb_next
    return frames[::-1]


def called_in(frames: Frames) -> str | None:
    """The outermost function of a framework in `frames`. One that is compiled and inlined leaves no frame."""
    return next(filter(None, (_function_name(code) for code, _ in reversed(frames))), None)


@cache
def _function_name(code: CodeType) -> str | None:
    file = (code_owners.within_library(code.co_filename) or "").replace(os.sep, "/")
    if not _HAS_THE_FUNCTIONS.match(file) or _SAYS_NOTHING.fullmatch(code.co_name):
        return None
    return re.sub(
        r"^_operator_(r(?=add|sub|mul|truediv|matmul|pow|and|or))?|^_+|_property$", "", code.co_name
    )
