"""What a caller changes about a model as it is loaded."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from modelviz.graphlib.tensor import Tensor


class Request(NamedTuple):
    inputs: Mapping[str, Tensor] = {}
    """From `--input`: templates in place of the model's own."""
    vars: Mapping[str, object] = {}
    """From `--set`, as text; from Python, any value."""
