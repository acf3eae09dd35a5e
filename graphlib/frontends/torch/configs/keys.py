"""What the configs of all three libraries share: `--set`, the limits, and what building one gives."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from modelviz.graphlib.base.diagnostics import Diagnostic, Location
from modelviz.graphlib.base.errors import Malformed, NoSuchName
from modelviz.graphlib.base.wording import did_you_mean, quote
from modelviz.graphlib.frontends.common.user_code import literal
from modelviz.graphlib.frontends.torch.tensors import leaves

_MOST = {r"(?!max_).*(layers?|depths?|blocks?)": 4096, "num_labels": 1_000_000}
"""By key, the limits on what a library makes one at a time."""


class Built(NamedTuple):
    module: Any
    warnings: Sequence[Diagnostic] = ()


def read_settings(settings: Mapping[str, object], known: Collection[str], path: str) -> dict[str, Any]:
    for key in settings:
        if key not in known:
            hint = did_you_mean(key, known) or "--set takes the keys of the config"
            raise NoSuchName(f"{path} has no key {quote(key)}; {hint}", "vars", key)
    return {key: literal(value) for key, value in settings.items()}


def require_within_limits(keys: Mapping[str, Any], path: str) -> None:
    for key, value in keys.items():
        if isinstance(value, dict):
            require_within_limits(value, path)
        elif most := next((most for pattern, most in _MOST.items() if re.fullmatch(pattern, key)), None):
            for count in leaves(value):
                if isinstance(count, int) and count > most:
                    raise Malformed("limit", f"{key} has {count:,}; the limit is {most:,}", Location(path))
