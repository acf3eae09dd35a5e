"""Every op that a model can name, by that name."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

OPS: dict[str, type[Any]] = {}
"""`ops/__init__.py` fills it with the classes in its `__all__`."""


def register(classes: Iterable[type[Any]]) -> None:
    OPS.update((cls.kind, cls) for cls in classes)


ADDED_LATER = frozenset(
    {
        "binary_cross_entropy", "cosine_similarity", "drop_path", "glu", "index", "kl_divergence", "l1_loss",
        "nll_loss", "normalize", "pixel_shuffle", "pixel_unshuffle", "positional_encoding", "prelu", "quick_gelu",
        "random_normal", "random_uniform", "rnn", "roll", "square",
    }
)  # fmt: skip
"""Ops that the first release lacked. A stored file may use such a name for a var or a block, which then wins."""
