"""A short name for a value, which changes when the value does."""

from __future__ import annotations

import hashlib


def digest(value: object) -> str:
    return hashlib.sha256(value if isinstance(value, bytes) else ascii(value).encode()).hexdigest()[:32]
